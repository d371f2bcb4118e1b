package allsumtest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

func TestBarrierNamesAbsentRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := allsumtest.Groups(t, 2) // rank 1 never calls
		err := groups[0].Do(t.Context(), allsum.Barrier())
		if e, ok := errors.AsType[*allsum.Error](err); !ok || !slices.Equal(e.Culprits, []int{1}) || !errors.Is(err, allsum.ErrTimeout) {
			t.Fatalf("Barrier = %v, want a timeout that names rank 1", err)
		}
	})
}

type recorder struct {
	*testing.T
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestRunFailsTheTestAndFreesTheOthers(t *testing.T) {
	r := &recorder{T: t}
	allsumtest.Run(r, 3, func(g *allsum.Group) error {
		if g.Rank() == 1 {
			return errors.New("out of coffee")
		}
		return g.Do(t.Context(), allsum.Barrier())
	})
	if len(r.failures) != 3 || slices.ContainsFunc(r.failures, func(s string) bool { return !strings.Contains(s, "out of coffee") }) {
		t.Errorf("the test heard %q", r.failures)
	}
}

func ExampleRun() {
	_ = func(t *testing.T) {
		allsumtest.Run(t, 4, func(g *allsum.Group) error {
			count := []int{1}
			err := g.Do(t.Context(), allsum.AllReduce(count, allsum.Sum))
			if count[0] != 4 {
				t.Errorf("counted %d ranks", count[0])
			}
			return err
		})
	}
}
