package hook

import (
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// A Request asks a [Node] about its ranks.
type Request struct {
	Serial int
	Depth  Depth
}

// A Depth says how much a Request asks for, and so what it costs.
type Depth int

// The depths. Each includes those before it.
const (
	Counters Depth = iota // whether each rank makes progress; it takes microseconds
	Calls                 // the flight records; each takes up to 50 ms of a thread that needs no GIL
	Stacks                // the Python stacks, also of a rank that holds the GIL
)

// A Reply answers a Request.
type Reply struct {
	Request
	Received, Sent time.Time // by the node's clock

	Idle    []time.Duration // by local rank, for how long it has made no progress
	Python  bool            // some rank has imported torch
	NotSeen []NotSeen       `json:",omitempty"`

	// From the depth Calls on.
	Ranks  []Snapshot             `json:",omitempty"`
	Groups map[string]judge.Group `json:",omitempty"` // those that no earlier Reply had
}

// NotSeen says what cannot be seen of a rank, and why.
type NotSeen struct {
	Rank int
	Why  string
}

// A Snapshot is one rank in a Reply.
type Snapshot struct {
	judge.Rank
	History       []History  `json:",omitempty"`
	Arrivals      []Arrivals `json:",omitempty"`
	TransferShare float64    `json:",omitempty"` // of its recent time, in waits for sends and receives
}

// Arrivals say when a rank began a group's latest collectives, under allsum's own backend.
// That compares the calls by itself, so they need no History.
type Arrivals struct {
	Group string
	Calls []Arrival
}

// An Arrival is for a collective that waits for all ranks.
type Arrival struct {
	Number uint64 `json:"n"`
	Time   int64  `json:"t"` // in microseconds since 1970
}

// A History is a rank's collectives in one group that are new, or had not ended at the last Reply.
type History struct {
	Group   string
	Calls   []judge.Call // each once
	Entries []Entry
}

// An Entry is one collective of a History.
type Entry struct {
	Number   uint64        `json:"n"`
	Call     int           `json:"c,omitempty"` // an index into Calls
	Enqueued int64         `json:"t,omitempty"` // in microseconds since 1970; zero if it has not ended
	OnGPU    time.Duration `json:"d,omitempty"`
}

func newHistory(group string, collectives []recorder.Collective) History {
	h := History{Group: group}
	indexes := map[judge.Call]int{}
	for _, c := range collectives {
		if _, known := indexes[c.Call]; !known {
			indexes[c.Call] = len(h.Calls)
			h.Calls = append(h.Calls, c.Call)
		}
		e := Entry{Number: c.Number, Call: indexes[c.Call], OnGPU: c.OnGPU}
		if c.Done {
			e.Enqueued = c.Created.UnixMicro()
		}
		h.Entries = append(h.Entries, e)
	}
	return h
}
