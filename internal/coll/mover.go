package coll

// A Location says where a buffer begins, on a GPU that ranks share.
type Location struct {
	Block  uint64 // a number that its owner gave it; 0 for an empty buffer
	Offset uint64 // in bytes
}

// An Locations is what a rank tells another so that it can do the work of a call.
type Locations struct{ Dst, Src Location }

// A Mover moves the data of calls on a GPU that all ranks of a group share. The
// host's backend hands the offers over, and tells the ranks when the work is done.
// So such calls are ordered, compared and timed just as the host's own are.
type Mover interface {
	// Locate describes this rank's buffers, which it leaves alone from then on.
	Locate(c *Call) Locations
	// Collective does the work of all ranks, on rank 0. For AllToAllV, counts has
	// their SrcCounts, end to end.
	Collective(w Watchdog, c *Call, offers []Locations, counts []int) error
	// Receive fetches the data of a Recv.
	Receive(w Watchdog, c *Call, sent Locations) error
}
