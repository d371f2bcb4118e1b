package blame

import (
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Status is what one rank says about itself at one moment.
type Status struct {
	Rank    int
	Serial  uint64   // is higher in each later status of that rank
	Symptom *Symptom `json:",omitempty"` // the first that it had
	Groups  []GroupStatus

	Dead     []int  `json:",omitempty"` // ranks that closed their link to it without a goodbye, and cannot be dialed
	Exited   Ranges `json:",omitempty"` // the same, in a job whose ranks may end without Close
	Gone     Ranges `json:",omitempty"` // ranks that said goodbye
	Refusing Ranges `json:",omitempty"` // ranks that refused their first dial: they have ended, or a firewall answers
	CutOff   []int  `json:",omitempty"` // ranks whose link to it has failed, and has not been replaced
	Stalled  []int  `json:",omitempty"` // ranks whose hosts do not acknowledge the data that it sends

	Closed []ClosedGroup `json:",omitempty"` // groups that were closed by it, or by a rank that is gone

	Paused        time.Duration `json:",omitempty"` // how long the process was frozen or starved, if that has only just ended
	DownInterface string        `json:",omitempty"` // a network interface that it uses, and that is down
}

// A ClosedGroup says that some rank closed a group after issuing so many collectives.
type ClosedGroup struct{ Group, Issued uint64 }

// JoinedGroup is the id of the group that has all ranks of the job.
const JoinedGroup = 0

// A Symptom is one rank's reason to end the job. It is evidence, not yet a verdict.
type Symptom struct {
	// Reason is one of:
	//   - Aborted, Canceled, Failed or Unavailable, if the rank itself is at fault;
	//   - Mismatch, LinkBroken or Silent, if it has a problem with Peer, which is the rank itself if unknown;
	//   - Timeout, if it waited too long;
	//   - Died or Left, if another rank has died or left. The statuses show which one.
	Reason   fault.Reason
	Peer     int           `json:",omitempty"`
	Group    uint64        `json:",omitempty"`
	Text     string        `json:",omitempty"`
	Deadline bool          `json:",omitempty"` // as in fault.Fault
	Waited   time.Duration `json:",omitempty"` // by a call that timed out, which may have ended since, or for a silent peer

	Cause error      `json:"-"`          // stays on its rank
	Code  fault.Code `json:",omitempty"` // of Cause; the monitor sets it
}
