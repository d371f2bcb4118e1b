package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// judged returns a book that has the facts of ranks on the hosts a, b, ... with
// the numbers given. Change, unless nil, alters each rank's.
func judged(change func(rank int, f *greeting), hostOf ...int) *reportBuilder {
	all := make([]greeting, len(hostOf))
	var cards []rendezvous.RankInfo
	for rank, host := range hostOf {
		all[rank] = greeting{Options: Options{Backend: Auto, Elements: 8}}
		cards = append(cards, rendezvous.RankInfo{HostInfo: &rendezvous.HostInfo{Name: string(rune('a' + host)), Host: uint64(host)}})
		if change != nil {
			change(rank, &all[rank])
		}
	}
	b := newReportBuilder(all[0].Options, len(all))
	b.place(cards)
	b.hosts(all)
	return b
}

// wantReport checks an exit code, and findings written as "id[ranks][hosts]".
func wantReport(t *testing.T, r *report.Report, code int, findings ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprintf("%s%v%v", f.ID, f.Ranks, f.Hosts))
		if f.Message == "" || f.Fix == "" || r.Summary == "" {
			t.Errorf("%+v under %q lacks words", f, r.Summary)
		}
	}
	if r.ExitCode() != code || !slices.Equal(got, findings) {
		t.Errorf("got exit %d and %q, want %d and %q", r.ExitCode(), got, code, findings)
	}
}

func TestBackendChoice(t *testing.T) {
	for _, c := range []struct {
		asked, hardware string
		gpus            int
		want            string
	}{
		{Auto, "", 0, CPU}, {Auto, "1 GPU", 0, NCCL}, {Auto, "", 1, NCCL}, {CPU, "1 GPU", 0, CPU}, {NCCL, "", 0, NCCL},
	} {
		b := judged(func(rank int, f *greeting) {
			if f.Options.Backend = c.asked; rank == 1 {
				f.Hardware, f.Options.Require.GPUs = c.hardware, c.gpus
			}
		}, 0, 1)
		if b.Backend != c.want {
			t.Errorf("%+v gives %s", c, b.Backend)
		}
	}
}

func TestHostsOfOneNameStayApart(t *testing.T) {
	b := newReportBuilder(Options{}, 3)
	b.place([]rendezvous.RankInfo{{HostInfo: &rendezvous.HostInfo{Name: "pod", Host: 7}}, {HostInfo: &rendezvous.HostInfo{Name: "pod", Host: 3}}, {HostInfo: &rendezvous.HostInfo{Name: "pod", Host: 7}}})
	if got := fmt.Sprint(b.Hosts); got != "[{pod [0 2] <nil>} {pod#1 [1] <nil>}]" {
		t.Errorf("the hosts are %s", got)
	}
	wantReport(t, b.finish(0), 0)
}

func TestDifferentFlags(t *testing.T) {
	odd := func(rank int, f *greeting) {
		if rank == 0 {
			f.Options.Backend = CPU
		}
	}
	wantReport(t, judged(odd, 0, 1, 1).finish(0), 1, "job.different-flags[0][a]")
	wantReport(t, judged(odd, 0, 1).finish(0), 1, "job.different-flags[][]")
}

func TestWorstFindingLeads(t *testing.T) {
	b := judged(func(_ int, f *greeting) { f.Options.Require.Hosts = 2 }, 0)
	b.gpusOpened([]gpuState{{Trouble: "no driver"}})
	wantReport(t, b.finish(0), 2, "gpu.unavailable[0][a]", "require.hosts[][]", "job.single-rank[][]")
	b.data([]outcome{wrongFrom()}, "here")
	r := b.finish(0)
	wantReport(t, r, 3, "data.wrong[][]", "gpu.unavailable[0][a]", "require.hosts[][]", "job.single-rank[][]")
	if !strings.HasPrefix(r.Summary, "wrong data") {
		t.Errorf("the summary is %q", r.Summary)
	}
}

func TestOnlyStrictFailsOnAWarning(t *testing.T) {
	strict := func(_ int, f *greeting) { f.Options.Strict = true }
	wantReport(t, judged(nil, 0).finish(0), 0, "job.single-rank[][]")
	wantReport(t, judged(strict, 0).finish(0), 1, "job.single-rank[][]")
	wantReport(t, judged(strict, 0, 0).finish(0), 0)
}

func wrongFrom(senders ...int) outcome {
	return outcome{Result: conformance.Result{Elements: 1, Wrong: []conformance.Wrong{{Case: 9, Call: "later"}}, Senders: senders}}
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
			b, all := judged(nil, c.hostOf...), make([]outcome, len(c.hostOf))
			for rank, senders := range c.senders {
				all[rank] = wrongFrom(senders...)
			}
			b.data(all, "here")
			wantReport(t, b.finish(0), 3, "data.wrong"+c.want)
		})
	}
}

func TestEarliestWrongCallIsShown(t *testing.T) {
	b, all := judged(nil, 0, 0, 0), []outcome{wrongFrom(), {}, wrongFrom()}
	all[2].Wrong[0] = conformance.Wrong{Case: 4, Call: "gather", Buffer: "dst", Index: 7, Want: "1", Got: "2", Elements: 1}
	b.data(all, "here")
	const want = "on rank 2, here, gather: dst[7] is 2, expected 1 (1 wrong); 2 wrong elements in all, on ranks 0,2"
	if got := b.finish(0).Findings[0].Message; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFailuresBecomeFindings(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		code    int
		finding string
		alone   bool
	}{
		"a death":           {&fault.Fault{Reason: fault.Died, Culprits: []int{1}}, 1, "rank.died[1][b]", false},
		"rank 0's":          {fmt.Errorf("in a call: %w", &fault.Fault{Reason: fault.Died, Culprits: []int{0}}), 1, "rank.died[0][a]", true},
		"a timeout":         {&fault.Fault{Reason: fault.Timeout}, 1, "call.timeout[][]", false},
		"no master":         {&fault.Fault{Reason: fault.Refused, Alone: true}, 1, "join.refused[][]", true},
		"a damaged header":  {&fault.Fault{Reason: fault.Mismatch, Culprits: []int{1}, Text: "tag"}, 3, "data.wrong[][]", false},
		"a damaged message": {&fault.Fault{Reason: fault.Aborted, Culprits: []int{1}, Text: "by rank 1: " + errDamaged.Error()}, 3, "data.wrong[][]", false},
		"no verdict":        {errors.New("out of files"), 1, "rank.failed[][]", true},
	} {
		t.Run(name, func(t *testing.T) {
			b := judged(nil, 0, 1)
			b.failure(c.err)
			if wantReport(t, b.finish(0), c.code, c.finding); cutOff(c.err) != c.alone {
				t.Errorf("cutOff is %v", !c.alone)
			}
		})
	}
}

// Links between the GPUs of a host are not held to it.
func TestOneHostCannotMeetAFloor(t *testing.T) {
	b := judged(func(_ int, f *greeting) { f.Options.Backend, f.Options.Links = NCCL, Links{Measure: true, MinGbit: 10} }, 0, 0)
	wantReport(t, b.finish(0), 1, "require.hosts[][]")
}

func TestFailedJoinSpeaksOfNoCall(t *testing.T) {
	b := newReportBuilder(Options{}, 2)
	b.failure(&fault.Fault{Reason: fault.TokenMismatch, Text: "after 3s, waiting"})
	if got := b.Findings[0].Message; got != "could not join after 3s, waiting" {
		t.Errorf("got %q", got)
	}
}
