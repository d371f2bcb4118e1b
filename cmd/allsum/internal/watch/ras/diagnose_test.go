package ras

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/blame"
)

func mustParse(t *testing.T, answer string) *Status {
	t.Helper()
	status, err := parse([]byte(answer))
	if err != nil {
		t.Fatal(err)
	}
	return status
}

// world returns a status with one communicator, and two ranks on each host. A rank without counts is unresponsive.
func world(ranks ...*counts) *Status {
	c := communicator{Hash: "0xabc", Size: len(ranks)}
	for rank, launched := range ranks {
		m := member{Rank: rank, process: process{Host: fmt.Sprint("10.0.0.", 1+rank/2), PID: 100 + rank}}
		if launched == nil {
			m.State.Unresponsive = true
			c.Missing = append(c.Missing, m)
		} else {
			m.Counts = *launched
			c.Ranks = append(c.Ranks, m)
		}
	}
	return &Status{comms: []communicator{c}}
}

func launched(allReduces, broadcasts uint64) *counts { return &counts{0: allReduces, 3: broadcasts} }

func TestCountsThatStandStill(t *testing.T) {
	for name, c := range map[string]struct {
		status   *Status
		id       string // of the first finding
		culprits []int
		phrase   string
	}{
		"a stuck rank":        {mustParse(t, sample(t, "stuck.json")), "job.stuck-rank", []int{2}, "all_reduce #6"},
		"through a subgroup":  {mustParse(t, sample(t, "subgroup.json")), "job.stuck-rank", []int{2}, "communicator 6ccec18a24c35b45"},
		"an extra broadcast":  {mustParse(t, sample(t, "extra.json")), "job.mismatch", nil, "rank 1 launched 1 broadcast more than ranks 0,2"},
		"after a timeout":     {mustParse(t, sample(t, "after-timeout.json")), "", nil, "ranks 0,1: left a communicator"},
		"equal counts":        {world(launched(5, 1), launched(5, 1)), "", nil, "numbered as"},
		"late to a broadcast": {world(launched(5, 1), launched(5, 0), launched(5, 1)), "job.stuck-rank", []int{1}, "broadcast #6"},
		"a lost host":         {world(launched(6, 0), launched(6, 0), nil, nil), "job.network", []int{2, 3}, "ranks 2,3: no answer"},
		"a stopped rank":      {world(launched(6, 0), launched(6, 0), launched(6, 0), nil), "job.stuck-rank", []int{3}, "rank 3: no answer"},
		"another kind": {
			world(launched(6, 0), launched(5, 1), launched(6, 0), launched(5, 0)), "job.mismatch", []int{1}, "rank 1 launched 5 all_reduce, 1 broadcast",
		},
		"another kind, in a tie": {world(launched(6, 0), launched(5, 1)), "job.mismatch", nil, "no majority"},
	} {
		t.Run(name, func(t *testing.T) {
			r := diagnose(c.status, c.status)
			id, text := "", strings.Join(r.Notes, "\n")
			if findings := r.Findings; len(findings) > 0 {
				id, text = findings[0].ID, findings[0].Lines()+"\n"+text
			}
			t.Log("\n" + text)
			if id != c.id || !slices.Equal(r.Graph.Culprits, c.culprits) || !strings.Contains(text, c.phrase) {
				t.Errorf("got %q with culprits %v, want %q with %v, and %q", id, r.Graph.Culprits, c.id, c.culprits, c.phrase)
			}
		})
	}
}

func TestRankThatLeftAllCommunicatorsIsGone(t *testing.T) {
	status := mustParse(t, sample(t, "after-timeout.json"))
	if ranks := diagnose(status, status).Graph.Ranks; ranks[0].State != blame.Gone || ranks[1].State == blame.Gone {
		t.Errorf("got %+v", ranks)
	}
}

func TestCountsThatMoveAreNoFinding(t *testing.T) {
	first := world(launched(6, 0), launched(5, 0), launched(6, 0))
	for _, second := range []*Status{
		world(launched(9, 0), launched(8, 0), launched(9, 0)),
		world(launched(9, 0), launched(8, 1), launched(9, 0)),
		world(launched(6, 0), launched(5, 0), launched(7, 0)),
	} {
		if r := diagnose(first, second); !r.Moving || len(r.Findings) > 0 {
			t.Errorf("got %+v", r)
		}
	}
}

func TestRanksOutsideTheLargestCommunicatorComeLast(t *testing.T) {
	pair := func(first, second process) communicator {
		return communicator{Size: 2, Ranks: []member{{Rank: 0, process: first}, {Rank: 1, process: second}}}
	}
	a, b, secondGPU := process{PID: 7}, process{PID: 8}, process{PID: 7, GPU: 1}
	rankOf, ranks := numberRanks([]communicator{pair(b, a), pair(secondGPU, b), pair(a, process{PID: -1})})
	if len(ranks) != 3 || rankOf[b] != 0 || rankOf[a] != 1 || rankOf[secondGPU] != 2 {
		t.Errorf("got %v for %+v", rankOf, ranks)
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"stuck.json", "subgroup.json", "extra.json", "after-timeout.json"} {
		f.Add(strings.Join(strings.Fields(sample(f, name)), " "))
	}
	f.Add(`{"communicators":[{"size":2,"ranks":[{"pid":-1},{"rank":1,"collective_counts":{"Reduce":1}}],"missing_ranks":[{}]},{"size":1}]}`)
	f.Fuzz(func(t *testing.T, answer string) {
		status, err := parse([]byte(answer))
		if err != nil || len(status.PIDs()) == 0 {
			return
		}
		r := diagnose(status, status)
		for _, rank := range r.Graph.Culprits {
			if rank < 0 || rank >= len(r.Ranks) {
				t.Errorf("it blames rank %d of %d", rank, len(r.Ranks))
			}
		}
	})
}
