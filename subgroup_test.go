package allsum_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// Ranks 3 and 1 make a group of their own. Ranks 0 and 2 need not know of it.
func ExampleGroup_Subgroup() {
	ranks(4, func(ctx context.Context, g *allsum.Group) {
		members := []int{3, 1}
		if !slices.Contains(members, g.Rank()) {
			return
		}
		sub, err := g.Subgroup(ctx, members)
		if err != nil {
			log.Fatal(err)
		}
		defer sub.Close()
		sum := []int{g.Rank()}
		err = sub.Do(ctx, allsum.AllReduce(sum, allsum.Sum))
		fmt.Println("rank", g.Rank(), "is rank", sub.Rank(), "of", sub.Size(), sum, err)
	})
	// Unordered output:
	// rank 3 is rank 0 of 2 [4] <nil>
	// rank 1 is rank 1 of 2 [4] <nil>
}

// randomSubgroups makes overlapping, nested and repeated subgroups, and uses each. Then each
// rank closes some of its own, in an order of its own, and leaves the rest to the joined group.
func randomSubgroups(ctx context.Context, g *allsum.Group, _ []string) error {
	type group struct {
		*allsum.Group       // nil on a rank that is no member
		members       []int // in the job's numbering
	}
	shared := rand.New(rand.NewPCG(1, 2))
	groups := []group{{g, []int{0, 1, 2, 3, 4}}}
	for range 60 {
		parent := groups[shared.IntN(2)*shared.IntN(len(groups))]
		list := shared.Perm(len(parent.members))[:1+shared.IntN(len(parent.members))]
		var sub group
		for _, rank := range list {
			sub.members = append(sub.members, parent.members[rank])
		}
		if slices.Contains(sub.members, g.Rank()) {
			var err error
			if sub.Group, err = parent.Subgroup(ctx, list); err != nil {
				return err
			}
			got := make([]int, len(list))
			err = sub.Do(ctx, allsum.AllGather(got, []int{g.Rank()}), allsum.Broadcast([]int{0}, 0))
			if err = cmp.Or(err, expect(got, sub.members...)); err != nil {
				return err
			}
		}
		groups = append(groups, sub)
	}
	if err := g.Do(ctx, allsum.Barrier()); err != nil { // the ranks have made different numbers of subgroups
		return err
	}
	for _, i := range rand.New(rand.NewPCG(uint64(g.Rank()), 0)).Perm(len(groups) - 1)[:40] {
		if err := groups[1+i].Close(); err != nil {
			return err
		}
	}
	return nil
}

func TestRandomSubgroups(t *testing.T) {
	onRealLinks(t, 5, func(t *testing.T, g *allsum.Group) error { return randomSubgroups(t.Context(), g, nil) })
	synctest.Test(t, func(t *testing.T) {
		allsumtest.Run(t, 5, func(g *allsum.Group) error { return randomSubgroups(t.Context(), g, nil) })
	})
	t.Run("three hosts", func(t *testing.T) {
		job := &jobtest.Job{Program: "subgroups", Size: 5, Hosts: jobtest.PlaceRanks(t, 0, 1, 0, 2, 1)}
		job.Run(t)
	})
}

func TestSubgroupPassesOtherCalls(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		ctx, long, word := t.Context(), make([]byte, 4<<20), []uint64{7}
		var works []allsum.Work
		switch g.Rank() {
		case 0: // neither can finish before the subgroup is made
			works = append(works, g.Start(ctx, allsum.Barrier()), g.Post(ctx, allsum.Send(long, 1).Tagged(1)))
		case 1:
			works = append(works, g.Post(ctx, allsum.Recv(word, allsum.AnyRank)))
		case 2:
			return g.Do(ctx, allsum.Barrier())
		}
		_, err := g.Subgroup(ctx, []int{0, 1})
		if g.Rank() == 0 {
			works = append(works, g.Post(ctx, allsum.Send(word, 1)))
		} else {
			works = append(works, g.Start(ctx, allsum.Barrier(), allsum.Recv(long, 0).Tagged(1)))
		}
		for _, w := range works {
			err = cmp.Or(err, w.Wait())
		}
		return cmp.Or(err, expect(word, 7))
	})
}

func TestSubgroupArguments(t *testing.T) {
	allsumtest.Run(t, 3, func(g *allsum.Group) error {
		me := g.Rank()
		for text, list := range map[string][]int{
			"list []": nil, "not in the list": {(me + 1) % 3}, "twice": {me, me}, "no rank 3": {me, 3}, "no rank -1": {-1, me},
		} {
			if _, err := g.Subgroup(t.Context(), list); !errors.Is(err, allsum.ErrArgument) || !strings.Contains(err.Error(), text) {
				t.Errorf("%v: got %v, want a bad argument with %q", list, err, text)
			}
		}
		_, err := g.Subgroup(t.Context(), []int{2, 1, 0})
		return err
	})
}

func TestSubgroupFaults(t *testing.T) {
	type program = func(ctx context.Context, g *allsum.Group) error
	makes := func(lists ...[]int) program {
		return func(ctx context.Context, g *allsum.Group) (err error) {
			for _, list := range lists {
				if _, err = g.Subgroup(ctx, list); err != nil {
					break
				}
			}
			return err
		}
	}
	with := func(list ...int) program { return makes(list) }
	closes := func(_ context.Context, g *allsum.Group) error { return g.Close() }
	sums := func(n int) program { // in a subgroup of a subgroup
		return func(ctx context.Context, g *allsum.Group) error {
			outer, outerErr := g.Subgroup(ctx, []int{3, 2, 1})
			inner, innerErr := outer.Subgroup(ctx, []int{1, 0, 2})
			return cmp.Or(outerErr, innerErr, inner.Do(ctx, allsum.AllReduce(make([]int, n), allsum.Sum)))
		}
	}
	hurried := func(p program) program {
		return func(ctx context.Context, g *allsum.Group) error {
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			return p(ctx, g)
		}
	}
	three := with(0, 1, 2)
	for name, c := range map[string]struct {
		programs [4]program
		kind     error
		culprits []int
		says     string
		slow     bool // the verdict needs the timeout
	}{
		"order":     {[4]program{with(2, 1, 0), three, three}, allsum.ErrMismatch, []int{0}, "rank 0 gave [2 1 0]; ranks 1,2 gave [0 1 2]", false},
		"one fewer": {[4]program{with(0, 1, 2, 3), with(0, 1, 2, 3), with(1, 2, 3), with(0, 1, 2, 3)}, allsum.ErrMismatch, []int{2}, "gave [1 2 3]", false},
		// Ranks 1 and 2 may only differ in which of two subgroups they make first.
		"a tie of those in both lists": {[4]program{three, three, with(1, 2)}, allsum.ErrMismatch, nil, "gave [1 2]", false},
		"one more":                     {[4]program{three, three, with(0, 1, 2, 3)}, allsum.ErrMismatch, []int{2}, "gave [0 1 2 3]", false},
		"a tie":                        {[4]program{with(0, 1), with(1, 0), with(2, 3)}, allsum.ErrMismatch, nil, "gave [1 0]", false},
		"short deadline":               {[4]program{hurried(three), hurried(three), hurried(with(0, 2, 1))}, allsum.ErrMismatch, []int{2}, "gave [0 2 1]", false},
		"one absent":                   {[4]program{three, nil, three}, allsum.ErrTimeout, []int{1}, ": subgroup: timed out", true},
		"two absent":                   {[4]program{2: three}, allsum.ErrTimeout, []int{0, 1}, ": subgroup: timed out", true},
		"two absent, short deadline":   {[4]program{2: hurried(three)}, allsum.ErrTimeout, []int{0, 1}, ": subgroup: timed out", false},
		"a chain":                      {[4]program{with(0, 1), makes([]int{1, 2}, []int{0, 1})}, allsum.ErrTimeout, []int{2}, "rank 2 (alive", true},
		"a cycle":                      {[4]program{with(0, 1), with(1, 2), with(2, 0)}, allsum.ErrTimeout, []int{0, 1, 2}, "(in subgroup)", true},
		"the first left":               {[4]program{closes, three, three}, allsum.ErrPeerLost, []int{0}, "subgroup", false},
		"another left":                 {[4]program{three, three, closes}, allsum.ErrPeerLost, []int{2}, "subgroup", false},
		"job's numbers":                {[4]program{nil, sums(1), sums(1), sums(2)}, allsum.ErrMismatch, []int{3}, "call 1, allreduce", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				var all sync.WaitGroup
				for rank, g := range allsumtest.Groups(t, 4) {
					if c.programs[rank] == nil {
						continue
					}
					all.Go(func() {
						err := c.programs[rank](t.Context(), g)
						if err == nil && errors.Is(g.Err(), allsum.ErrClosed) {
							return
						}
						t.Log(err)
						e, _ := errors.AsType[*allsum.Error](err)
						if !errors.Is(err, c.kind) || !slices.Equal(e.Culprits, c.culprits) || !strings.Contains(err.Error(), c.says) {
							t.Errorf("want %v of ranks %v, with %q", c.kind, c.culprits, c.says)
						}
					})
				}
				all.Wait()
				if took := time.Since(began); took >= time.Minute != c.slow {
					t.Errorf("the verdict took %v", took)
				}
			})
		})
	}
}

func differentLists(ctx context.Context, g *allsum.Group, _ []string) error {
	list := []int{0, 1, 2}
	if g.Rank() == 1 {
		list = []int{1, 0, 2}
	}
	_, err := g.Subgroup(ctx, list)
	return err
}

func TestSubgroupListsDifferAcrossHosts(t *testing.T) {
	t.Parallel()
	job := &jobtest.Job{Program: "differentLists", Size: 3, Hosts: jobtest.PlaceRanks(t, 0, 0, 1), Env: []string{jobtest.CheckLeaks}}
	for _, r := range job.StartAll(t) {
		if o := r.Wait(); o.Kind != allsum.ErrMismatch.Error() || !slices.Equal(o.Culprits, []int{1}) || len(o.Leaks) > 0 {
			t.Errorf("got %+v", o)
		}
	}
}

// Ranks that wait for each other in subgroups of different parents may have other goroutines.
func TestSubgroupsOfTwoParentsAreNoMismatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		allsumtest.Run(t, 2, func(g *allsum.Group) error {
			other, err := g.Subgroup(t.Context(), []int{0, 1})
			errs := []error{nil, nil, err}
			var both sync.WaitGroup
			for i, parent := range []*allsum.Group{g, other} {
				both.Go(func() {
					time.Sleep(time.Duration(i^g.Rank()) * 10 * time.Second)
					_, errs[i] = parent.Subgroup(t.Context(), []int{i, 1 - i})
				})
			}
			both.Wait()
			return errors.Join(errs...)
		})
	})
}

func TestSubgroupIsNoCollectiveOfTheParent(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	if _, err := groups[0].Subgroup(t.Context(), []int{0}); err != nil {
		t.Fatal(err)
	}
	groups[1].Start(t.Context(), allsum.Barrier(), allsum.AllReduce([]int{1}, allsum.Sum))
	err := groups[0].Do(t.Context(), allsum.Barrier(), allsum.AllReduce([]int{1}, allsum.Max))
	if e, ok := errors.AsType[*allsum.Error](err); !ok || e.Seq != 2 {
		t.Errorf("got %v, want a mismatch in call 2", err)
	}
}

// timeSubgroups says the median and the 99th percentile of Subgroup's time, in seconds.
func timeSubgroups(ctx context.Context, g *allsum.Group, _ []string) error {
	times := make([]float64, 1000)
	for i := range times {
		list := rand.New(rand.NewPCG(uint64(i), 0)).Perm(g.Size())
		err := g.Do(ctx, allsum.Barrier())
		began := time.Now()
		sub, subErr := g.Subgroup(ctx, list)
		times[i] = time.Since(began).Seconds()
		if err = cmp.Or(err, subErr, expect([]int{sub.Rank()}, slices.Index(list, g.Rank())), sub.Close()); err != nil {
			return err
		}
	}
	err := g.Do(ctx, allsum.AllReduce(times, allsum.Max)) // of the slowest member
	slices.Sort(times)
	jobtest.Notify(fmt.Sprint("median ", times[len(times)/2]))
	jobtest.Notify(fmt.Sprint("p99 ", times[len(times)*99/100]))
	return err
}

func BenchmarkSubgroup(b *testing.B) {
	for _, size := range []int{2, 4, 8} {
		b.Run(fmt.Sprint(size, " ranks"), func(b *testing.B) {
			for b.Loop() {
				ranks := (&jobtest.Job{Program: "timeSubgroups", Size: size}).StartAll(b)
				b.ReportMetric(1000*said(b, ranks[0], "median"), "ms-median")
				b.ReportMetric(1000*said(b, ranks[0], "p99"), "ms-p99")
				for _, r := range ranks {
					r.Succeeds()
				}
			}
		})
	}
}
