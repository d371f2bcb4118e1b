package monitor

import (
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Status is what one rank says of itself when asked. All ranks in it are in
// the job's numbering.
type Status struct {
	Rank      int
	Serial    uint64   // grows with each status of that rank
	Complaint *Symptom `json:",omitempty"`
	Groups    []GroupStatus
	Dead      []int `json:",omitempty"` // neighbours that ended without a goodbye
	Gone      runs  `json:",omitempty"` // ranks that said goodbye, or no longer listen
	Ends      []End `json:",omitempty"`

	Paused    time.Duration `json:",omitempty"` // how long it was frozen, until just now
	Unplugged string        `json:",omitempty"` // an interface of its own that has no link
}

// An End says after how many collectives some rank closed a group.
type End struct{ Group, Issued uint64 }

// A GroupStatus is a Ledger at one moment.
type GroupStatus struct {
	ID           uint64
	Members      runs `json:",omitempty"`
	Issued, Done uint64
	Recent       []Record
	Turn         uint64        // odd during a call
	Age          time.Duration // of that turn
	Pair         *Record       `json:",omitempty"` // the last Send or Recv, or one that is unfinished; Index counts the collectives before it
	Sends, Recvs []int         `json:",omitempty"` // whom unfinished ones wait for
	Naps         uint64        // grows each time the rank has tried those again
	Closing      bool          `json:",omitempty"`
	Settling     bool          `json:",omitempty"` // waits for the others to finish its collectives
	Drained      bool          `json:",omitempty"` // it is closing, and all that it sent has left
}

func (s *Status) group(id uint64) *GroupStatus {
	for i := range s.Groups {
		if s.Groups[i].ID == id {
			return &s.Groups[i]
		}
	}
	return nil
}

func (g *GroupStatus) busy() bool { return g.Turn%2 == 1 }

// spent reports whether a rank that closes has nothing more on its way to others,
// unless they take it first.
func (g *GroupStatus) spent() bool { return g.Drained || g.Closing && len(g.Sends) > 0 }

// record returns the collective with that index, if it is still on record.
func (g *GroupStatus) record(index uint64) *Record {
	if back := g.Issued - index; back < uint64(len(g.Recent)) {
		return &g.Recent[len(g.Recent)-1-int(back)]
	}
	return nil
}

// current names the call in progress.
func (g *GroupStatus) current() (seq uint64, call string) {
	if r := g.record(g.Done + 1); r != nil {
		return r.Seq, r.String()
	}
	if r := g.record(g.Issued); r != nil {
		seq = r.Seq
	}
	if g.Closing {
		return seq, "close"
	}
	if g.Pair == nil {
		return seq, "the wait for the GPU's stream"
	}
	return seq, g.Pair.String()
}

// A Symptom is one rank's reason to end the group. It is evidence, not yet a verdict.
type Symptom struct {
	// Reason is Aborted, Canceled, Failed or Unavailable if the rank blames
	// itself; Mismatch, LinkBroken or Silent if it has trouble with Peer; Timeout
	// if it waited too long; and Died or Left if that is in the ranks' statuses.
	Reason   fault.Reason
	Peer     int           `json:",omitempty"`
	Group    uint64        `json:",omitempty"`
	Text     string        `json:",omitempty"`
	Deadline bool          `json:",omitempty"` // see fault.Fault
	Waited   time.Duration `json:",omitempty"` // by a call that timed out; it may have ended since

	Cause error      `json:"-"`
	Code  fault.Code `json:",omitempty"` // the monitor derives it from Cause
}
