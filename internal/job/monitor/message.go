package monitor

import (
	"encoding/json"
	"slices"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/shrink"
	"github.com/allsum-go/allsum/internal/wire"
)

// A message is one line of JSON on a control link. At most one of its fields is set, except that
// Shrink may come with Verdict. A message with none is a heartbeat.
type message struct {
	Request  *request     `json:",omitempty"`
	Response *response    `json:",omitempty"`
	Result   *result      `json:",omitempty"`
	Verdict  *fault.Fault `json:",omitempty"`
	Goodbye  *goodbye     `json:",omitempty"`
	Exited   []int        `json:",omitempty"` // these ranks have ended without Close, as Config.MayExit allows
	Lifeline bool         `json:",omitempty"` // the dialer's first message on a lifeline

	Shrink *shrink.State `json:",omitempty"`
}

// A request asks all ranks for their status, in one round of a query.
type request struct {
	Fatal     bool   // the query will end in a verdict
	Serial    uint64 // one more than that of the last request that the initiator saw
	Initiator int
}

// A response travels back along the path on which its request came.
type response struct {
	To     request
	Status json.RawMessage // a blame.Status, which only the initiator decodes
}

// A result ends a routine query that found no fault.
type result struct {
	Of        request
	DoneByAll map[uint64]uint64 `json:",omitempty"` // by group: how many collectives all ranks have finished
	Awaited   string            `json:",omitempty"` // who holds up the calls that have stalled
	Silent    []int             `json:",omitempty"` // who did not respond
}

// A goodbye is the last message of a rank that leaves in good order. It hands on what
// that rank knows of others that have left.
type goodbye struct {
	Gone, Exited, Refusing blame.Ranges // as in a blame.Status
	Closed                 []blame.ClosedGroup
}

// encode returns a value as a line of JSON.
func encode[T *message | *blame.Status | *Snapshot](value T) []byte {
	line, err := wire.EncodeLine(value)
	if err != nil {
		panic(err) // JSON can hold all that these types contain
	}
	return line
}

// flood sends a message on all links but one, and on lifelines only if this rank's part
// in the job is over. It encodes the message only once.
func (m *Monitor) flood(msg *message, except *link) {
	line := encode(msg)
	last := msg.Verdict != nil || msg.Goodbye != nil || msg.Shrink != nil
	for _, l := range m.peers.links {
		if l != except && (last || !l.lifeline) {
			l.send(line)
		}
	}
}

// onLine handles a line from a neighbor. It resets a link that brings anything but messages.
func (m *Monitor) onLine(from *link, line []byte) {
	msg, err := wire.DecodeLine[message](line)
	if err != nil || from.malformed {
		from.malformed = true
		from.reset()
		return
	}
	from.lifeline = from.lifeline || msg.Lifeline
	m.onHeard(from, &msg)
	switch {
	case msg.Goodbye != nil:
		m.onGoodbye(from, msg.Goodbye)
	case msg.Verdict != nil && m.verdict == nil: // also after a goodbye, so that Close returns it
		msg.Verdict.Culprits = slices.DeleteFunc(msg.Verdict.Culprits, func(rank int) bool { return !m.exists(rank) })
		m.adopt(msg.Verdict)
	case m.finished():
	case msg.Exited != nil:
		m.onExited(from, msg.Exited)
	case msg.Request != nil:
		m.onRequest(from, *msg.Request)
	case msg.Response != nil:
		m.onResponse(msg.Response)
	case msg.Result != nil:
		m.onResult(from, msg.Result)
	}
	if msg.Shrink != nil {
		m.onShrinkState(from.peer, msg.Shrink)
	}
	if !m.peers.isReady {
		m.dialNeighbors() // this may be the link that Start waits for
	}
}

func (m *Monitor) exists(rank int) bool { return rank >= 0 && rank < m.size }
