// Package blame finds the ranks at fault in a job that has failed or hangs. Its
// input is a [Status] from each rank that responds: the rank's flight record, and
// what it has seen of other ranks. An [Evidence] collects these, and gives the
// verdict or the wait graph.
//
// The package is pure: it uses no sockets, no clock and no goroutines. All ranks
// are in the job's numbering.
package blame

import (
	"fmt"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A GroupStatus is one rank's flight record in one group.
type GroupStatus struct {
	ID      uint64
	Members Ranges `json:",omitempty"` // nil means all ranks of the job

	Issued uint64   // how many collectives the rank has begun
	Done   uint64   // how many of them it has finished
	Recent []Record // the last of them, without gaps and ending with number Issued

	InCall   bool          `json:",omitempty"` // it is in a call that was not posted, or is closing the group
	Age      time.Duration // since a call last began or ended
	Progress uint64        // grows whenever a call begins or ends

	P2P        *Record    `json:",omitempty"` // an unfinished send or receive of the call in progress, or else the last one
	Transfers  []Transfer `json:",omitempty"` // the unfinished sends and receives
	Truncated  bool       `json:",omitempty"` // there are more of those
	Unexpected []Backlog  `json:",omitempty"` // messages that have come, and have no receive
	Unaccepted []Backlog  `json:",omitempty"` // while it is closing, the messages that it sent and that were not received
	Retries    uint64     // grows each time that the rank has tried all those again
	// ReceiptsInTransit is as in coll.MessageStatus.
	ReceiptsInTransit bool `json:",omitempty"`
	// QueuedMessages says that calls wait behind the one in progress, and that it or they are sends or receives.
	QueuedMessages bool `json:",omitempty"`

	Closing    bool `json:",omitempty"` // it will make no more calls
	Drained    bool `json:",omitempty"` // it is closing, and all that it sent has left its host
	Confirming bool `json:",omitempty"` // it is drained, and waits for the others to finish its collectives

	forPosted bool // it is from Waits, and stands for one posted call
}

// A Record is one call in a flight record.
type Record struct {
	// Index counts the group's collectives from 1. For a send or a receive, it is
	// the number of collectives that were issued before.
	Index uint64
	// Seq is the number that users see. It leaves out allsum's internal calls, and
	// is 0 for a send or a receive.
	Seq       uint64
	Signature coll.Signature
	PeerInJob *int          `json:",omitempty"` // of a send or a receive, if that differs from its number in the group
	Phase     string        `json:",omitempty"` // the operation that issued it internally, such as "split"
	Age       time.Duration // since it was issued
	Site      string        `json:",omitempty"` // where the program made the call
}

// String names the call as the user made it.
func (r *Record) String() string {
	if r.Phase != "" {
		return r.Phase
	}
	if r.PeerInJob != nil {
		return r.Signature.StringWithPeer(fmt.Sprintf("%d [rank %d]", r.Signature.Root, *r.PeerInJob))
	}
	return r.Signature.String()
}

// atSite returns " at file:line", or "" if there is no record or it has no site.
func (r *Record) atSite() string {
	if r == nil || r.Site == "" {
		return ""
	}
	return " at " + r.Site
}

// collective returns the record with that index, or nil if it is not among the recent ones.
func (g *GroupStatus) collective(index uint64) *Record {
	fromEnd := g.Issued - index // very large if the call is yet to be issued
	if fromEnd >= uint64(len(g.Recent)) {
		return nil
	}
	return &g.Recent[len(g.Recent)-1-int(fromEnd)]
}

// inProgress returns the record of the call in progress. Close has none, unless it waits for a posted call.
func (g *GroupStatus) inProgress() *Record {
	switch r := g.collective(g.Done + 1); {
	case r != nil:
		return r
	case !g.Closing:
		return g.P2P
	case len(g.Transfers) > 0:
		return &g.Transfers[0].Record
	}
	return nil
}

// lastCall returns the record of the last call of any kind, or nil.
func (g *GroupStatus) lastCall() *Record {
	if g.P2P != nil && g.P2P.Index == g.Issued {
		return g.P2P
	}
	return g.collective(g.Issued)
}

// Current names the call in progress. If that is no collective, seq is the number
// of the collective before it.
func (g *GroupStatus) Current() (seq uint64, call string) {
	if r := g.collective(g.Done + 1); r != nil {
		return r.Seq, r.String()
	}
	if r := g.collective(g.Issued); r != nil {
		seq = r.Seq
	}
	switch {
	case g.inProgress() != nil:
		return seq, g.inProgress().String()
	case g.Closing:
		return seq, "close"
	}
	return seq, "the wait for the GPU's stream"
}
