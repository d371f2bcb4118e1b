package coll

import "time"

// A Receipt is what the receiver of messages tells their sender. Each one replaces
// the one before, so sending it never has to wait. The counts wrap around.
type Receipt struct {
	Accepted uint32 // how many messages have been received in full
	Bytes    uint32 // what those took of the sender's window
	Wanted   uint32 // the offer whose body the receiver asks for, or 0
	OnNCCL   uint32 // how many messages whose data travels by NCCL have met their receive
}

// A Transfer is an unfinished send or receive, as the flight recorder is told of it.
type Transfer struct {
	Signature
	Peer    int  // in the group's numbering; AnyRank until such a receive has its message
	Matched bool // it is a receive, and its message has begun to arrive

	// The rest is only for calls of Post.
	Serial   uint64 // tells it from all other posted calls; 0 if it was not posted
	Site     string
	IssuedAt time.Duration // on the flight recorder's clock
	Awaited  Awaited
	Waited   time.Duration // for how long
	Expired  bool          // its timeout or its context's deadline has passed
}

// Posted reports whether it is a call of Post.
func (t *Transfer) Posted() bool { return t.Serial != 0 }

// Awaited says how a program waits for a posted call.
type Awaited uint8

// The ways, from the weakest sign that the program is blocked to the strongest.
const (
	NotAwaited Awaited = iota
	ByDone             // it has asked for the channel, and may only look at it now and then
	ByWait
)

// PostedWaits sums up the posted calls that a program waits for.
type PostedWaits struct {
	Waiting  bool
	Longest  time.Duration
	TimedOut bool
	Posts    uint64 // grows with each posted call
}

// A Backlog is the messages from one rank to another that no receive has taken yet.
type Backlog struct {
	Peer    int
	Count   int
	Example Signature // of the send of one of them
}

// MessageStatus is the state of one rank's sends and receives in one group.
type MessageStatus struct {
	Transfers  []Transfer // those that have been awaited longest come first
	Truncated  bool       // there are more Transfers than those
	Unexpected []Backlog  // have come to this rank
	Unaccepted []Backlog  // were sent by this rank, which is closing the group
	// ReceiptsInTransit says that it is closing, and that some peers may not yet know what it has received.
	ReceiptsInTransit bool
	LastPosted        *Transfer // it may have finished
	Retries           uint64    // grows each time that the transfers are tried again
}
