package allsum_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

// A group checks a repeated call only once. These tests are about what can change meanwhile.

// There are more calls than the caches hold, and many differ from another in only one argument.
func TestSimilarCallsAreToldApart(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		dst, src := make([]int32, 40), make([]int32, 40)
		for round := range 300 {
			n := 1 + round%2*round%39
			for _, c := range []struct {
				call allsum.Call
				in   []int32
				want int
			}{
				{allsum.AllReduceInto(dst[:n], src[:n], allsum.Sum), dst, 3*round + 3},
				{allsum.AllReduceInto(dst[:n], src[:n], allsum.Max), dst, round + 2},
				{allsum.AllReduceInto(dst[:n], src[:n], allsum.Avg), dst, round + 1},
				{allsum.AllReduceInto(src[:n], dst[:n], allsum.Sum), src, -3},
				{allsum.AllReduce(src[:n], allsum.Sum), src, 3*round + 3},
				{allsum.BroadcastInto(dst[:n], src[:n], 1), dst, round + 1},
				{allsum.BroadcastInto(dst[:n], src[:n], 2), dst, round + 2},
			} {
				for i := range src {
					dst[i], src[i] = -1, int32(round+g.Rank())
				}
				want := slices.Clone(c.in)
				copy(want, slices.Repeat([]int32{int32(c.want)}, n))
				if err := errors.Join(g.Do(t.Context(), c.call), expect(c.in, want...)); err != nil {
					return fmt.Errorf("round %d: %w", round, err)
				}
			}
		}
		return nil
	})
}

func TestRepeatedCallNoticesAFreedArray(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	a := alloc[int](t, g, 4)
	call := allsum.AllReduce(a, allsum.Sum)
	if err := errors.Join(g.Do(t.Context(), call), g.Do(t.Context(), call), a.Free()); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		wantError(t, g.Do(t.Context(), call), allsum.ErrArgument, "has been freed")
	}
}

func TestRepeatedCallNoticesAnotherArrayAtTheSameAddress(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	dst, src := alloc[int](t, g, 4), alloc[int](t, g, 4)
	call := allsum.AllGather(dst, src)
	if err := g.Do(t.Context(), call); err != nil {
		t.Fatal(err)
	}
	*dst = *dst.Slice(0, 2)
	wantError(t, g.Do(t.Context(), call), allsum.ErrArgument, "dst has 2 elements")
}

func TestRepeatedCallLetsGoOfItsSlices(t *testing.T) {
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		dst, src := new([100]int), new([100]int)
		buffers := []weak.Pointer[[100]int]{weak.Make(dst), weak.Make(src)}
		for range 2 {
			if err := g.Do(t.Context(), allsum.AllReduceInto(dst[:], src[:], allsum.Sum)); err != nil {
				return err
			}
		}
		runtime.GC()
		if buffers[0].Value() != nil || buffers[1].Value() != nil {
			return errors.New("the group keeps a buffer from being collected")
		}
		return nil
	})
}
