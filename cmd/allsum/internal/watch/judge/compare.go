package judge

// A Comparer compares the collectives of each group's ranks. Its zero value is ready.
type Comparer struct{}

// Add notes a rank's collective with that number, in a group of so many ranks.
func (c *Comparer) Add(group string, size int, number uint64, rank int, call Call) {}
