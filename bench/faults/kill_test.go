package faults

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// elements is the number of float32 values in 64 KiB.
const elements = 16 << 10

// sumUntilVerdict repeats an all-reduce, and says when that failed.
func sumUntilVerdict(ctx context.Context, g *allsum.Group, _ []string) error {
	call := allsum.AllReduce(make([]float32, elements), allsum.Sum)
	for calls := 0; ; calls++ {
		if calls == 10 {
			jobtest.Notify("running")
		}
		if err := g.Do(ctx, call); err != nil {
			jobtest.Notify(fmt.Sprint("failed at ", time.Now().UnixNano()))
			return err
		}
	}
}

// BenchmarkKill times from SIGKILL until the last survivor's call has returned
// the verdict, on one host. The ranks take turns to be killed.
func BenchmarkKill(b *testing.B) {
	for _, transport := range []string{"auto", "tcp"} {
		for _, size := range []int{2, 4, 8} {
			b.Run(fmt.Sprintf("transport=%s/ranks=%d", transport, size), func(b *testing.B) {
				var times []time.Duration
				for b.Loop() {
					job := &jobtest.Job{Program: "kill", Size: size, Env: []string{"ALLSUM_TRANSPORT=" + transport}}
					times = append(times, timeKill(b, job, len(times)%size))
				}
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(times[len(times)/2].Seconds()*1e3, "median-ms")
				b.ReportMetric(times[len(times)-1].Seconds()*1e3, "worst-ms")
			})
		}
	}
}

func timeKill(b *testing.B, job *jobtest.Job, target int) (longest time.Duration) {
	all := job.StartAll(b)
	for _, r := range all {
		r.Await("running")
	}
	killedAt := time.Now()
	all[target].Signal(syscall.SIGKILL)
	for _, r := range slices.Delete(all, target, target+1) {
		nanos, err := strconv.ParseInt(r.Await("failed at "), 10, 64)
		if o := r.Wait(); err != nil || o.Reason != fault.Died || !slices.Equal(o.Culprits, []int{target}) {
			b.Fatalf("after killing rank %d: %s (%v)", target, o.Text, err)
		}
		longest = max(longest, time.Unix(0, nanos).Sub(killedAt))
	}
	return longest
}
