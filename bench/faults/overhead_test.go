package faults

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// BenchmarkMonitorOverhead compares a 64 KiB all-reduce of two processes through
// Group.Do with the same on a bare backend, which checks no arguments, keeps no
// flight record and looks at no context or verdict. Each iteration is a new job,
// since the placement of its pages changes the times by more than the monitor does.
func BenchmarkMonitorOverhead(b *testing.B) {
	if runtime.GOOS != "linux" {
		need.Missing(b, "Linux, for shared memory")
	}
	var monitored, bare, costs []float64
	for b.Loop() {
		job := &jobtest.Job{Program: "overhead", Size: 2, Addr: jobtest.FreeAddr(b)}
		job.Args = []string{job.Addr}
		all := job.StartAll(b)
		var times [2]float64
		for i := range times {
			var err error
			if times[i], err = strconv.ParseFloat(all[0].Await("ns "), 64); err != nil {
				b.Fatal(err)
			}
		}
		all[0].Succeeds()
		all[1].Succeeds()
		monitored = append(monitored, times[0])
		bare = append(bare, times[1])
		costs = append(costs, 100*(times[0]/times[1]-1))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(monitored), "monitored-ns")
	b.ReportMetric(median(bare), "bare-ns")
	b.ReportMetric(median(costs), "%-cost")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

type noWatchdog struct{}

func (noWatchdog) Err() error  { return nil }
func (noWatchdog) Next(uint64) {}

// timeOverhead times the two ways in turns, and reports the median of each.
func timeOverhead(ctx context.Context, g *allsum.Group, args []string) error {
	heap, stopOffering, err := shm.HostHeap(ctx, auth.FromToken(args[0]))
	if err != nil {
		return err
	}
	defer stopOffering()
	region, regionErr := heap.Common(0, shm.RegionSize(2))
	endpoint, listenErr := mesh.Listen(true, mesh.Ports{}) // with one, the backend waits as a real group's does
	if err := cmp.Or(regionErr, listenErr); err != nil {
		return err
	}
	backend, err := cpu.New(cpu.Config{Rank: g.Rank(), Members: []int{0, 1}, Hosts: []int{0, 0}, Sharing: []int{0, 0}, Heap: heap, Region: region, Mesh: endpoint})
	if err != nil {
		return err
	}

	dst, src := make([]float32, elements), slices.Repeat([]float32{float32(g.Rank() + 1)}, elements)
	buf := func(s []float32) coll.Buf {
		return coll.Buf{Ptr: unsafe.Pointer(&s[0]), Len: len(s), Type: elem.Float32}
	}
	prepared := []coll.Call{{Signature: coll.Signature{Kind: coll.AllReduce, Op: elem.Sum}, Dst: buf(dst), Src: buf(src)}}
	if err := prepared[0].Prepare(g.Rank(), 2); err != nil {
		return err
	}
	call := allsum.AllReduceInto(dst, src, allsum.Sum)
	ways := [2]func() error{
		func() error { return g.Do(ctx, call) },
		func() error { return backend.Run(noWatchdog{}, prepared) },
	}

	const turns, calls = 100, 200
	var times [2][]float64
	for turn := range turns {
		way := turn % 2
		clear(dst)
		began := time.Now()
		for range calls {
			if err := ways[way](); err != nil {
				return err
			}
		}
		times[way] = append(times[way], float64(time.Since(began))/calls)
		if slices.Min(dst) != 3 || slices.Max(dst) != 3 {
			return fmt.Errorf("%s in turn %d", wrongData, turn)
		}
	}
	for _, each := range times {
		jobtest.Notify(fmt.Sprint("ns ", median(each)))
	}
	return nil
}
