package check

import (
	"errors"
	"fmt"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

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
		"a damaged header":  {&fault.Fault{Reason: fault.Mismatch, Culprits: []int{1}, Code: fault.CodeDigest, Text: "digest"}, 3, "data.wrong[][]", false},
		"a disagreement":    {&fault.Fault{Reason: fault.Mismatch, Culprits: []int{1}}, 1, "call.mismatch[1][b]", false},
		"a damaged message": {&fault.Fault{Reason: fault.Aborted, Culprits: []int{1}, Code: fault.CodeDamaged, Text: "by rank 1"}, 3, "data.wrong[][]", false},
		"no verdict":        {errors.New("out of files"), 1, "rank.failed[][]", true},
	} {
		t.Run(name, func(t *testing.T) {
			b := judged(nil, 0, 1)
			b.failure(c.err)
			wantReport(t, b.finish(0), c.code, c.finding)
			if unknownToRank0(c.err) != c.alone {
				t.Errorf("unknownToRank0 is %v", !c.alone)
			}
		})
	}
}

func TestMismatchWhileJoiningSaysCouldNotJoin(t *testing.T) {
	b := newReportBuilder(Options{}, 2)
	b.failure(&fault.Fault{Reason: fault.TokenMismatch, Text: "after 3s, waiting", Continues: true})
	if got := b.Findings[0].Message; got != "could not join after 3s, waiting" {
		t.Errorf("got %q", got)
	}
}

// The cause of an abort reaches the other ranks as a code and a text. Only the code may decide.
func TestAbortIsJudgedByItsCodeAndNotItsText(t *testing.T) {
	for name, c := range map[string]struct {
		cause         error
		code          int
		finding       string
		misconfigured bool
	}{
		"a damaged message":    {fmt.Errorf("%w: here", wire.ErrDamaged), 3, "data.wrong[][]", false},
		"only its words":       {errors.New(wire.ErrDamaged.Error()), 1, "rank.aborted[1][b]", false},
		"a bad configuration":  {fmt.Errorf("%w: here", allsum.ErrConfig), 1, "rank.aborted[1][b]", true},
		"only the words of it": {errors.New(allsum.ErrConfig.Error()), 1, "rank.aborted[1][b]", false},
	} {
		t.Run(name, func(t *testing.T) {
			groups := allsumtest.Groups(t, 2)
			groups[1].Abort(c.cause)
			verdict, ok := errors.AsType[*fault.Fault](groups[0].Do(t.Context(), allsum.Barrier()))
			if !ok {
				t.Fatal("rank 0 got no verdict")
			}
			b := judged(nil, 0, 1)
			b.failure(verdict)
			wantReport(t, b.finish(0), c.code, c.finding)
			if got := misconfigured(gpuResult{Verdict: verdict}); got != c.misconfigured {
				t.Errorf("misconfigured is %v for %+v", got, verdict)
			}
		})
	}
}

func TestCallsOfDifferentLengthsAreNotWrongData(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	groups[1].Start(t.Context(), allsum.AllReduce(make([]int, 2), allsum.Sum))
	b := judged(nil, 0, 1)
	b.failure(groups[0].Do(t.Context(), allsum.AllReduce(make([]int, 3), allsum.Sum)))
	wantReport(t, b.finish(0), 1, "call.mismatch[][]")
}

func TestFindingHasTheFaultsHostsAndFix(t *testing.T) {
	usualFix := faultTexts[fault.MissingRank].fix
	for name, c := range map[string]struct {
		fault                 fault.Fault
		finding, summary, fix string
	}{
		"hosts only":             {fault.Fault{Hosts: []string{"x"}, Fix: "start x"}, "[][x]", "x did not join", "start x"},
		"a rank of unknown host": {fault.Fault{Culprits: []int{2}, Hosts: []string{"x"}}, "[2][x]", "rank 2 did not join", usualFix},
		"a rank of known host":   {fault.Fault{Culprits: []int{1}, Hosts: []string{"x"}}, "[1][b]", "rank 1 did not join", usualFix},
	} {
		t.Run(name, func(t *testing.T) {
			c.fault.Reason = fault.MissingRank
			b := judged(nil, 0, 1)
			b.addFault(&c.fault, "why")
			wantReport(t, b.finish(0), 1, "join.missing-rank"+c.finding)
			if f := b.Findings[0]; f.Summary != c.summary || f.Message != "why" || f.Fix != c.fix {
				t.Errorf("got %+v", f)
			}
		})
	}
}
