package faults

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

// BenchmarkShrink kills one rank on one host. It times the longest call of Shrink, and
// from SIGKILL until the last survivor has the new group. The ranks take turns to be killed.
func BenchmarkShrink(b *testing.B) {
	for _, transport := range []string{"auto", "tcp"} {
		for _, size := range []int{8, 32} {
			b.Run(fmt.Sprintf("transport=%s/ranks=%d", transport, size), func(b *testing.B) {
				var calls, totals []time.Duration
				for b.Loop() {
					job := &jobtest.Job{Program: "shrink", Size: size, Env: []string{"ALLSUM_TRANSPORT=" + transport}}
					call, total := timeShrink(b, job, len(calls)%size)
					calls = append(calls, call)
					totals = append(totals, total)
				}
				b.ReportMetric(0, "ns/op")
				for name, times := range map[string][]time.Duration{"call": calls, "from-kill": totals} {
					slices.Sort(times)
					b.ReportMetric(times[len(times)/2].Seconds()*1e3, name+"-median-ms")
					b.ReportMetric(times[len(times)-1].Seconds()*1e3, name+"-worst-ms")
				}
			})
		}
	}
}

func timeShrink(b *testing.B, job *jobtest.Job, target int) (call, total time.Duration) {
	all := job.StartAll(b)
	for _, r := range all {
		r.Await(shrinktest.Running)
	}
	killedAt := time.Now()
	all[target].Signal(syscall.SIGKILL)
	survivors := slices.Delete(all, target, target+1)
	for _, r := range survivors {
		r.Signal(shrinktest.Finish)
	}
	for _, r := range survivors {
		r.Succeeds()
		records := shrinktest.Records(r)
		if len(records) != 1 || len(records[0].New) != len(survivors) {
			b.Fatalf("after killing rank %d: %v", target, records)
		}
		call = max(call, records[0].Ended.Sub(records[0].Began))
		total = max(total, records[0].Ended.Sub(killedAt))
	}
	return call, total
}
