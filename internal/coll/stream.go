package coll

// A StreamBackend is a backend that puts calls on a GPU's stream as they are issued.
// Its Run only compares them with the peers', later and on any goroutine; given no
// calls, it waits for the stream. Abort is safe at the same time as Plan and Launch.
type StreamBackend interface {
	Backend
	// Plan takes prepared calls, or says why they make no sense on a stream. It
	// returns what Run is to compare, which is valid until the next Plan, and when.
	Plan(calls []Call) (compare []LaunchedCall, when CompareTime, err error)
	// Launch carries out the last Plan.
	Launch(w Watchdog) error
	// Alloc returns zeroed memory that is registered with the communicator.
	Alloc(size int) (*Block, error)
}

// A CompareTime says when the calls of a launch are compared. A comparison needs all ranks.
// So if one is told CompareFirst, no other is told CompareLater for the same collectives.
type CompareTime uint8

// The times of a comparison.
const (
	CompareLater CompareTime = iota // together with later calls
	CompareNow                      // during the launch, because peers may be waiting for it
	CompareFirst                    // before the launch
)

// A LaunchedCall is what remains of a launched call until it is compared. It refers to no
// buffer, and is a fifth of a Call's size, which shows in the cost of a launch.
type LaunchedCall struct {
	Signature
	Counts *[2][]int // AllToAllV's Counts and SrcCounts
}

// Load describes the call in a zero Call.
func (s *LaunchedCall) Load(c *Call) {
	c.Signature = s.Signature
	if s.Counts != nil {
		c.Counts, c.SrcCounts = s.Counts[0], s.Counts[1]
	}
}
