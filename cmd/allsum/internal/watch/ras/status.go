package ras

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// A Status is one answer of RAS.
type Status struct {
	// Text is the report of an NCCL that has no JSON. Nothing else is then known.
	Text  string
	comms []communicator // the largest first
}

type communicator struct {
	Hash          string   `json:"hash"`
	SecondaryHash string   `json:"secondary_hash"` // tells apart the communicators of one split
	Size          int      `json:"size"`
	Ranks         []member `json:"ranks"`
	Missing       []member `json:"missing_ranks"`
}

// A member is one rank of a communicator.
type member struct {
	Rank int `json:"rank"` // in that communicator
	process
	Counts counts `json:"collective_counts"`
	State  struct {
		InitError  int  `json:"init_state"`
		AsyncError int  `json:"async_error"`
		Aborted    bool `json:"abort_flag"`

		// A missing rank that is neither of these runs, and does not have the communicator.
		Unresponsive bool `json:"unresponsive"`
		Dead         bool `json:"considered_dead"`
	} `json:"status"`
}

// A process is a rank of the job. One that drives several GPUs counts once for each.
type process struct {
	Host string `json:"host"` // an IP address
	PID  int    `json:"pid"`  // -1 if RAS does not know the process
	GPU  int    `json:"cuda_dev"`
}

func (c *communicator) key() string { return c.Hash + ":" + c.SecondaryHash }

func (c *communicator) members() []member { return slices.Concat(c.Ranks, c.Missing) }

// maxValues bounds the memory that an answer takes to decode. A rank has 16 values in
// each of its communicators.
const maxValues = 2_000_000

var errTooLarge = errors.New("its answer is too large")

// missingComma matches where NCCL 2.28.7 and 2.28.9 leave out a comma, in a missing rank.
var missingComma = regexp.MustCompile(`("nvml_dev": -?\d+)(\s+"status")`)

func parse(answer []byte) (*Status, error) {
	if bytes.Count(answer, []byte(",")) > maxValues {
		return nil, errTooLarge
	}
	var decoded struct {
		Communicators []communicator `json:"communicators"`
	}
	if err := json.Unmarshal(missingComma.ReplaceAll(answer, []byte("$1,$2")), &decoded); err != nil {
		return nil, fmt.Errorf("its answer makes no sense: %w", err)
	}
	comms := decoded.Communicators
	for _, c := range comms {
		outside := func(m member) bool { return m.Rank < 0 || m.Rank >= c.Size }
		if c.Size < 1 || c.Size > rendezvous.MaxSize || slices.ContainsFunc(c.members(), outside) {
			return nil, fmt.Errorf("its answer has a communicator of %d ranks that allsum cannot follow", c.Size)
		}
	}
	slices.SortFunc(comms, func(a, b communicator) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.key(), b.key()))
	})
	return &Status{comms: comms}, nil
}

// PIDs returns the ids of the job's processes, on all hosts. It has none if the job has
// no communicator, or if there is only Text.
func (s *Status) PIDs() (pids []int) {
	for _, c := range s.comms {
		for _, m := range c.members() {
			pids = append(pids, m.PID)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// sameJob reports whether two answers share a communicator.
func (s *Status) sameJob(other *Status) bool {
	keys := map[string]bool{}
	for _, c := range s.comms {
		keys[c.key()] = true
	}
	return slices.ContainsFunc(other.comms, func(c communicator) bool { return keys[c.key()] })
}

// launchedSince reports whether any rank has launched a collective since an earlier answer.
func (s *Status) launchedSince(earlier *Status) bool {
	type place struct {
		comm string
		rank int
	}
	before := map[place]counts{}
	for _, c := range earlier.comms {
		for _, m := range c.Ranks {
			before[place{c.key(), m.Rank}] = m.Counts
		}
	}
	for _, c := range s.comms {
		for _, m := range c.Ranks {
			if m.Counts != before[place{c.key(), m.Rank}] {
				return true
			}
		}
	}
	return false
}
