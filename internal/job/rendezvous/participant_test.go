package rendezvous

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/store"
)

func TestFrozenStoreIsRankZerosFaultWhereverItFroze(t *testing.T) {
	p := &participant{Config: Config{Rank: 1, Listen: ":1"}, requested: true}
	for _, err := range []error{
		fmt.Errorf("%w: %w", store.ErrNotStore, context.DeadlineExceeded),
		fmt.Errorf("check: %w", context.Canceled),
	} {
		if f := p.unreachable(err); f.Reason != fault.Silent || !slices.Equal(f.Culprits, []int{0}) {
			t.Errorf("%v: got %+v", err, f)
		}
	}
}
