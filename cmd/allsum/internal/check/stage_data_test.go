package check

import (
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/conformance"
)

func wrongFrom(senders ...int) dataResult {
	return dataResult{Result: conformance.Result{Elements: 1, Wrong: []conformance.Wrong{{Case: 9, Call: "later"}}, Senders: senders}}
}

func TestSourceOfWrongData(t *testing.T) {
	for name, c := range map[string]struct {
		hostOf  []int
		senders map[int][]int // by the rank that got wrong data from them
		want    string
	}{
		"a rank's memory":             {[]int{0, 0, 1, 1}, map[int][]int{3: {0, 2}}, "[3][b]"},
		"one of a host's ranks":       {[]int{0, 0, 1, 1}, map[int][]int{3: {0, 1}}, "[3][b]"},
		"a host's input":              {[]int{0, 1, 2, 2}, map[int][]int{2: {0, 1}, 3: {0, 1}}, "[2 3][c]"},
		"a host's output":             {[]int{0, 0, 1, 2}, map[int][]int{2: {0, 1}, 3: {0, 1}}, "[0 1][a]"},
		"a host of one rank":          {[]int{0, 1, 2}, map[int][]int{0: {1}, 2: {1}}, "[1][b]"},
		"a pair of hosts":             {[]int{0, 0, 1, 1, 2}, map[int][]int{2: {0, 1}, 3: {0, 1}}, "[0 1 2 3][a b]"},
		"a pair, one with one rank":   {[]int{0, 1, 1}, map[int][]int{1: {0}, 2: {0}}, "[0 1 2][a b]"},
		"a pair of ranks on one host": {[]int{0, 0, 0}, map[int][]int{1: {2}}, "[1 2][a]"},
		"paths with nothing shared":   {[]int{0, 1, 2, 3}, map[int][]int{0: {1}, 2: {3}}, "[][]"},
		"only in reductions":          {[]int{0, 1}, map[int][]int{0: nil, 1: nil}, "[][]"},
	} {
		t.Run(name, func(t *testing.T) {
			b, all := judged(nil, c.hostOf...), make([]dataResult, len(c.hostOf))
			for rank, senders := range c.senders {
				all[rank] = wrongFrom(senders...)
			}
			b.judgeData(all, "here")
			wantReport(t, b.finish(0), 3, "data.wrong"+c.want)
		})
	}
}

func TestEarliestWrongCallIsShown(t *testing.T) {
	b, all := judged(nil, 0, 0, 0), []dataResult{wrongFrom(), {}, wrongFrom()}
	all[2].Wrong[0] = conformance.Wrong{Case: 4, Call: "gather", Buffer: "dst", Index: 7, Want: "1", Got: "2", Elements: 1}
	b.judgeData(all, "here")
	const want = "on rank 2, here, gather: dst[7] is 2, expected 1 (1 wrong); 2 wrong elements in all, on ranks 0,2"
	if got := b.finish(0).Findings[0].Message; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestRequirementThatTheJobCannotMeetSaysSo(t *testing.T) {
	for _, c := range []struct {
		backend, required string
		hosts             []int
		fix               string
	}{
		{CPU, "rdma", []int{0, 1}, "--backend nccl"},
		{NCCL, "rdma", []int{0, 0}, "two hosts"},
		{NCCL, "p2p", []int{0, 1}, "two ranks"},
		{NCCL, "rdma", []int{0, 1}, requireTransport.fix},
	} {
		b := judged(func(_ int, setup *rankSetup) {
			setup.Options.Backend = c.backend
			setup.Options.Require.Transports = []string{c.required}
		}, c.hosts...)
		b.judgeTransports()
		if len(b.Findings) != 1 || !strings.Contains(b.Findings[0].Fix, c.fix) {
			t.Errorf("%+v gives %+v", c, b.Findings)
		}
	}
}
