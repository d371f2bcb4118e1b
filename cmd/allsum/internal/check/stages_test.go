package check

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

func TestWhatStopsTheStages(t *testing.T) {
	problem := findingKind{id: "problem", fix: "none"}.finding("a problem", "found")
	for name, c := range map[string]struct {
		first func(*checker) error
		want  string
	}{
		"nothing": {
			func(*checker) error { return nil },
			"passed ran, skipped never, passed ran, passed ran",
		},
		"a finding": {
			func(c *checker) error {
				c.report.add(problem)
				return nil
			},
			"failed ran, skipped never, passed ran, passed ran",
		},
		"a stop": {
			func(c *checker) error {
				c.stop = true
				return nil
			},
			"passed ran, skipped never, skipped not reached, passed ran",
		},
		"an error": {
			func(*checker) error { return io.EOF },
			"failed did not finish, skipped never, skipped not reached, passed ran",
		},
		"an error that is reported": {
			func(*checker) error { return errReported },
			"failed ran, skipped never, skipped not reached, passed ran",
		},
	} {
		t.Run(name, func(t *testing.T) {
			pass := func(context.Context, *checker) (string, error) { return "ran", nil }
			table := []stage{ // a report has entries only for the names of real stages
				{name: stages[0].name, run: func(_ context.Context, ch *checker) (string, error) { return "ran", c.first(ch) }},
				{name: stages[1].name, run: pass, skip: func(*checker) string { return "never" }},
				{name: stages[2].name, run: pass},
				{name: stages[3].name, run: pass, afterFailure: true},
			}
			ch := &checker{log: newLogger(io.Discard, 0, false), report: newReportBuilder(Options{}, 1)}
			ch.runStages(t.Context(), table)
			var got []string
			for _, s := range ch.report.Stages[:len(table)] {
				got = append(got, fmt.Sprint(s.Status, " ", s.Detail))
			}
			if strings.Join(got, ", ") != c.want {
				t.Errorf("got %q\nwant %s", got, c.want)
			}
		})
	}
}

func TestStagesThatDidNotRunAreNotTested(t *testing.T) {
	got := judged(nil, 0, 0).finish(0).NotTested
	for _, want := range []string{"the network between hosts", "collectives", "GPUs", "RDMA", "the speed of links"} {
		if !slices.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
