package allsum_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// aborted returns the groups of a job that one rank has aborted. It needs synctest.
func aborted(t *testing.T, size, culprit int) []*allsum.Group {
	groups := allsumtest.Groups(t, size)
	groups[culprit].Abort(errors.New("as planned"))
	synctest.Wait()
	return groups
}

// useAndClose checks that a group from Shrink has some old ranks, and that it works.
func useAndClose(ctx context.Context, rest *allsum.Group, old int, want ...int) error {
	got := make([]int, rest.Size())
	err := rest.Do(ctx, allsum.AllGather(got, []int{old}))
	return errors.Join(err, expect(got, want...), expect(rest.OldRanks(), want...), rest.Close())
}

func shrinkTo(ctx context.Context, g *allsum.Group, want ...int) error {
	rest, err := g.Shrink(ctx)
	if err != nil {
		return err
	}
	return useAndClose(ctx, rest, g.Rank(), want...)
}

func blames(err, kind error, culprits ...int) bool {
	e, ok := errors.AsType[*allsum.Error](err)
	return ok && errors.Is(err, kind) && slices.Equal(e.Culprits, culprits)
}

func TestShrinkClosesTheOldJobAndKeepsItsArrays(t *testing.T) {
	addr := jobtest.FreeAddr(t)
	var all sync.WaitGroup
	for rank := range 4 {
		all.Go(func() {
			g, err := allsum.Join(t.Context(), allsum.Config{Rank: rank, Size: 4, Addr: addr, Token: "secret", Timeout: time.Minute})
			if err == nil {
				err = shrinkWithArray(t, g)
			}
			if rank == 1 && !blames(err, allsum.ErrAborted, 1) || rank != 1 && err != nil {
				t.Errorf("on rank %d: %v", rank, err)
			}
		})
	}
	all.Wait()
}

func shrinkWithArray(t *testing.T, g *allsum.Group) error {
	ctx := t.Context()
	data := alloc[int32](t, g, 100_000)
	defer func() { _ = data.Free() }() // no call uses it by then
	last := data.Host()[data.Len()-1:]
	last[0] = int32(g.Rank())
	sub, _ := g.Split(ctx, 0, 0) // the abort may come first
	posted := g.Post(ctx, allsum.Recv([]int{0}, allsum.AnyRank))
	if g.Rank() == 1 {
		g.Abort(errors.New("as planned"))
	}
	verdict := g.Do(ctx, allsum.Barrier())
	rest, err := g.Shrink(ctx)
	for _, old := range []error{verdict, posted.Wait(), g.Err(), g.Close()} {
		if !blames(old, allsum.ErrAborted, 1) {
			t.Errorf("the old group gives %v", old)
		}
	}
	if _, again := g.Shrink(ctx); !errors.Is(again, allsum.ErrClosed) || sub.Err() == nil {
		t.Errorf("a second Shrink = %v, and the subgroup's Err = %v", again, sub.Err())
	}
	if err != nil {
		return err
	}
	err = rest.Do(ctx, allsum.AllReduce(data, allsum.Sum))
	return errors.Join(err, expect(last, 5), expect([]int{rest.LocalRank()}, rest.Rank()), useAndClose(ctx, rest, g.Rank(), 0, 2, 3))
}

func TestShrinkRefusesBadCalls(t *testing.T) {
	allsumtest.Run(t, 2, func(g *allsum.Group) error {
		sub, err := g.Split(t.Context(), 0, 0)
		for name, group := range map[string]*allsum.Group{"a healthy job": g, "a subgroup": sub, "the nil group": nil} {
			if _, err := group.Shrink(t.Context()); !errors.Is(err, allsum.ErrArgument) {
				t.Errorf("Shrink of %s = %v", name, err)
			}
		}
		return errors.Join(err, g.Do(t.Context(), allsum.Barrier()))
	})
}

// Rank 0 is the culprit, and stays open. Silence is 20 s, and Timeout a minute.
func TestShrinkWaitsForALateRankUntilTheTimeout(t *testing.T) {
	for delay, want := range map[time.Duration][]int{50 * time.Second: {1, 2, 3}, 70 * time.Second: {2, 3}} {
		synctest.Test(t, func(t *testing.T) {
			var all sync.WaitGroup
			for _, g := range aborted(t, 4, 0)[1:] {
				all.Go(func() {
					if g.Rank() == 1 {
						time.Sleep(delay)
					}
					err := shrinkTo(t.Context(), g, want...)
					if included := slices.Contains(want, g.Rank()); included && err != nil || !included && !blames(err, allsum.ErrTimeout, 1) {
						t.Errorf("with a delay of %v, on rank %d: %v", delay, g.Rank(), err)
					}
				})
			}
			all.Wait()
		})
	}
}

// Neither a culprit that is alive nor a rank that has closed counts against the majority.
func TestShrinkToOneRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := aborted(t, 3, 0)
		_ = groups[1].Close() // it returns the verdict
		if err := shrinkTo(t.Context(), groups[2], 2); err != nil {
			t.Error(err)
		}
	})
}

func TestShrinkEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := aborted(t, 4, 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := groups[1].Shrink(ctx); !blames(err, context.DeadlineExceeded, 2, 3) {
			t.Errorf("at the deadline: %v", err)
		}
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if _, err := groups[2].Shrink(ctx); !blames(err, context.Canceled, 2) {
			t.Errorf("after cancel: %v", err)
		}
		if err := shrinkTo(t.Context(), groups[3], 3); err != nil {
			t.Error(err)
		}
	})
}
