package coll

// A Location says where a buffer begins, on a GPU that ranks share.
type Location struct {
	Block  uint64 // the number that its owner gave the allocation; 0 for an empty buffer
	Offset uint64 // in bytes
}

// Locations are those of a call's buffers on one rank. With them, another rank can
// do the work of the call.
type Locations struct{ Dst, Src Location }

// A Mover moves the data of collectives on a GPU that all ranks of a group share. The CPU
// backend sends the Locations to the rank that does the work, and tells the others
// when that is done. So such calls are ordered, compared and timed just as calls on
// host memory are.
type Mover interface {
	// Locate returns where a call's buffers are. This rank leaves them alone from then on.
	Locate(c *Call) Locations
	// Collective does the work of all ranks, on rank 0. For AllToAllV, counts has
	// their SrcCounts, end to end.
	Collective(w Watchdog, c *Call, byRank []Locations, counts []int) error
}

// A MessageMover does the same for sends and receives, at the same time as the Mover
// works. Its methods are safe from any goroutine.
type MessageMover interface {
	// AwaitKernels waits for this rank's kernels, which a receiver cannot wait for.
	AwaitKernels(w Watchdog) error
	// Locate returns where the buffer of a Send is.
	Locate(src *Buf) Location
	// Receive fills the buffer of a Recv from that of its Send.
	Receive(w Watchdog, dst *Buf, from int, src Location) error
}
