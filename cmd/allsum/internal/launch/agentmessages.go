package launch

import (
	"encoding/gob"
	"fmt"
	"io"
	"time"
)

// protocol numbers the messages between launcher, agents and hub.
const protocol = 1

// maxControl bounds one message between a launcher and an agent. The largest
// are a line of output, and the last words of a node's every rank.
const maxControl = 64 << 20

// An request goes from a launcher to an agent. An empty one is a heartbeat.
type request struct {
	Assign *assignment // first, and once
	Stop   *Failure    // end the job, for this reason
	Kill   bool        // and do not wait for the ranks
}

// An assignment is one node's part in a job.
type assignment struct {
	Job     Job      // with defaults filled in, and this node's rank and count
	Host    string   // the node's name in messages
	Masters []string // where the master may be, likeliest first; nil: Job.MasterAddr
	Quiet   bool     // the launcher hears the hub's notices through another node
	OneHost bool     // the job is known to stay on this host
	Remote  bool     // the launcher is behind ssh, and sends heartbeats
	Dir     string   // for Remote: the launcher's working directory
}

// A event goes from an agent to its launcher, with one field set.
type event struct {
	Protocol  int        // first, and once
	Listening *listening // from the master, once its port is open
	Groups    []int      // the process groups that the agent now answers for
	Output    *Output
	Notice    string
	Outcome   *Outcome // last
	Approach  *dialStatus
}

type listening struct {
	Addrs []string
	Port  int
}

// A controlReader decodes messages of type M. They travel as gob because
// arguments, variables and output need not be UTF-8.
type controlReader[M request | event] struct {
	limit   io.LimitedReader
	decoder *gob.Decoder
}

func newControlReader[M request | event](r io.Reader) *controlReader[M] {
	c := &controlReader[M]{limit: io.LimitedReader{R: r}}
	c.decoder = gob.NewDecoder(&c.limit)
	return c
}

func (c *controlReader[M]) next() (M, error) {
	var m M
	c.limit.N = maxControl
	err := c.decoder.Decode(&m) // which takes memory as the bytes come, whatever length is announced
	if err != nil && c.limit.N == 0 {
		err = fmt.Errorf("it sent a message of more than %d MiB", maxControl>>20)
	}
	return m, err
}

// heartbeatInterval is the time between heartbeats to a peer that tolerates this
// much silence.
func heartbeatInterval(silence time.Duration) time.Duration {
	return max(time.Millisecond, min(time.Second, silence/8))
}
