package judge

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/lists"
)

// A training simulates 8 ranks. In each step they compute, reduce within their half of the
// job, and then reduce with the rank at the same place in the other half.
type training struct {
	compute func(rank, step int) time.Duration
	onGPU   bool // the CPUs enqueue at once, and only the GPUs come late
	buckets int  // each reduction is so many asynchronous calls
}

func (tr training) straggler() (ranks []int, summary string) {
	j := newJob(8)
	var a Arrivals
	clocks := slices.Repeat([]time.Time{time.Unix(1e9, 0)}, 8)
	reduce := func(members []int, step int) {
		var end time.Time
		for _, rank := range members {
			end = slices.MaxFunc([]time.Time{end, clocks[rank].Add(time.Millisecond)}, time.Time.Compare)
		}
		for _, rank := range members {
			for bucket := range tr.buckets {
				arrival := Arrival{Enqueued: clocks[rank].Add(time.Duration(bucket-tr.buckets) * time.Millisecond)}
				if tr.onGPU {
					arrival = Arrival{Enqueued: end, OnGPU: end.Sub(clocks[rank])}
				}
				a.Add(lists.Fold(members), members, uint64(step*tr.buckets+bucket+1), rank, arrival)
			}
			clocks[rank] = end
		}
	}
	for step := range 200 {
		for rank := range clocks {
			clocks[rank] = clocks[rank].Add(tr.compute(rank, step))
		}
		for _, members := range [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}, {0, 4}, {1, 5}, {2, 6}, {3, 7}} {
			reduce(members, step)
		}
	}
	a.Measure()
	if f := j.Stragglers(&a); f != nil {
		return f.Ranks, f.Summary
	}
	return nil, ""
}

func TestStragglers(t *testing.T) {
	const step = 100 * time.Millisecond
	random := rand.New(rand.NewPCG(1, 13))
	slower := func(by time.Duration, when func(rank, step int) bool) func(int, int) time.Duration {
		return func(rank, n int) time.Duration {
			if when(rank, n) {
				return step + by
			}
			return step
		}
	}
	rank5 := func(rank, _ int) bool { return rank == 5 }
	for name, c := range map[string]struct {
		training
		want []int
	}{
		"30% slower, and not those that it makes late": {training{slower(step*3/10, rank5), false, 1}, []int{5}},
		"its kernels are slower":                       {training{slower(step*3/10, rank5), true, 1}, []int{5}},
		"buckets count once":                           {training{slower(step*3/10, rank5), false, 5}, []int{5}},
		"5% slower":                                    {training{slower(step/20, rank5), false, 1}, nil},
		"a checkpoint now and then": {
			training{slower(3*time.Second, func(rank, step int) bool { return rank == 0 && step%60 == 0 }), false, 1}, nil,
		},
		"noise": {training{func(int, int) time.Duration { return step + time.Duration(random.Int64N(int64(step))) }, false, 1}, nil},
	} {
		ranks, summary := c.straggler()
		if !slices.Equal(ranks, c.want) || c.want != nil && !strings.Contains(summary, "23%") {
			t.Errorf("%s: got %v (%s), want %v at 23%%", name, ranks, summary, c.want)
		}
	}
}
