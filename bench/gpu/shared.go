package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// touchPTX stands for a rank's own work. It takes no time, and so shows the cost
// of the GPU's switches between processes.
const touchPTX = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry touch(.param .u64 at)
{
	.reg .u64 %at;
	ld.param.u64 %at, [at];
	red.add.u32 [%at], 1;
	ret;
}`

// timeShared times the cases of others/shared.py, in place and each waited for.
func timeShared(ctx context.Context, g *allsum.Group, dev *allsum.Device) error {
	touch, err := gpu.LoadKernel(dev, touchPTX, "touch")
	if err != nil {
		return err
	}
	scratch, err := allsum.Alloc[uint32](g, 1)
	if err != nil {
		return err
	}
	compute := func() error {
		return touch.Launch(gpu.Grid{Blocks: gpu.Dim{X: 1}, Threads: gpu.Dim{X: 1}}, gpu.Pointer(scratch))
	}
	for _, c := range []struct {
		name string
		size int
	}{{"all-reduce", 8}, {"all-reduce", 64 << 20}, {"broadcast", 44_859_392}} {
		data, err := allsum.Alloc[float32](g, c.size/4)
		if err != nil {
			return err
		}
		call, want := allsum.Broadcast(data, 0), values(0, data.Len())
		if c.name == "all-reduce" {
			call = allsum.AllReduce(data, allsum.Sum)
			for rank := 1; rank < g.Size(); rank++ {
				for i, value := range values(rank, data.Len()) {
					want[i] += value
				}
			}
		}
		mine, got := values(g.Rank(), data.Len()), make([]float32, data.Len())
		if err := errors.Join(data.CopyFrom(mine), g.Do(ctx, call), data.CopyTo(got)); err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("wrong data in the %s of %d bytes", c.name, c.size)
		}
		reset := func() error { return data.CopyFrom(mine) }
		alone, err1 := micros(ctx, g, call, reset, func() error { return nil })
		computing, err2 := micros(ctx, g, call, reset, compute)
		if err := errors.Join(err1, err2, data.Free()); err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Printf("allsum %d ranks %-10s %9d B %10.1f µs %10.1f µs with kernels\n", g.Size(), c.name, c.size, alone, computing)
		}
	}
	return nil
}

func values(rank, n int) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(rank), 0)), make([]float32, n)
	for i := range values {
		values[i] = random.Float32()
	}
	return values
}

// micros returns the median over batches of the slowest rank's time for each call.
func micros(ctx context.Context, g *allsum.Group, call allsum.Call, reset, between func() error) (float64, error) {
	const calls = 40 // more would take the sums of 8 ranks to infinity
	times := make([]float64, 1+batches)
	for batch := range times {
		if err := errors.Join(reset(), g.Do(ctx, allsum.Barrier())); err != nil {
			return 0, err
		}
		began := time.Now()
		for range calls {
			if err := errors.Join(between(), g.Do(ctx, call)); err != nil {
				return 0, err
			}
		}
		times[batch] = time.Since(began).Seconds() * 1e6 / calls
	}
	err := g.Do(ctx, allsum.AllReduce(times, allsum.Max))
	return median(times[1:]), err
}
