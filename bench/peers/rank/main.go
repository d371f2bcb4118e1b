// Command rank is allsum's side of the comparison. Like mpi.c and gloo.py, it
// takes an operation and sizes in bytes, and prints "size microseconds" for each.
//
// A size is that of the larger buffer. A time is the median of 7 batches of
// about 25 ms, each timed by its slowest rank. Calls are out of place, and their
// results are verified. The time of a ping-pong is that of a round trip.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/allsum-go/allsum"
)

const batches, batchTime = 7, 25 * time.Millisecond

var (
	arrays = flag.Bool("arrays", false, "use Arrays, not slices")
	half   = flag.Bool("bfloat16", false, "use bfloat16, not float32")
)

func main() {
	flag.Parse()
	ctx, cancel := context.WithCancel(context.Background()) // real programs pay for a context that can end
	cfg, err := allsum.FromEnv()
	must(err)
	g, err := allsum.Join(ctx, cfg)
	must(err)
	for _, size := range flag.Args()[1:] {
		bytes, err := strconv.Atoi(size)
		must(err)
		var micros float64
		if *half {
			micros = measure(ctx, g, flag.Arg(0), bytes/2, allsum.ToBFloat16)
		} else {
			micros = measure(ctx, g, flag.Arg(0), bytes/4, func(f float32) float32 { return f })
		}
		if g.Rank() == 0 {
			fmt.Printf("%d %.4f\n", bytes, micros)
		}
	}
	must(g.Close())
	cancel()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func buffer[T allsum.Elem](g *allsum.Group, n int) (mem []T, raw allsum.Raw, free func()) {
	if !*arrays {
		mem = make([]T, n)
		return mem, allsum.RawOf(mem), func() {}
	}
	a, err := allsum.Alloc[T](g, n)
	must(err)
	return a.Host(), a.Raw(), func() { must(a.Free()) }
}

func measure[T allsum.Elem](ctx context.Context, g *allsum.Group, op string, n int, elem func(float32) T) float64 {
	p, me := g.Size(), g.Rank()
	part := max(n/p, 1)
	value := func(rank, i int) int { return rank + i%13 }
	sum := func(i int) int { return p*(p-1)/2 + p*(i%13) }
	fromPeer := func(i int) int { return value(1-me, i) }
	shape, ok := map[string]struct {
		srcLen, dstLen int
		want           func(i int) int
	}{
		"allreduce":      {n, n, sum},
		"broadcast":      {0, n, func(i int) int { return value(0, i) }}, // in place, as MPI has no other
		"allgather":      {part, part * p, func(i int) int { return value(i/part, i%part) }},
		"reducescatter":  {part * p, part, func(i int) int { return sum(me*part + i) }},
		"alltoall":       {part * p, part * p, func(i int) int { return value(i/part, me*part+i%part) }},
		"pingpong":       {n, n, fromPeer},
		"postedpingpong": {n, n, fromPeer},
	}[op]
	if !ok {
		log.Fatalf("there is no operation %q", op)
	}
	src, rawSrc, freeSrc := buffer[T](g, shape.srcLen)
	dst, rawDst, freeDst := buffer[T](g, shape.dstLen)
	defer freeSrc()
	defer freeDst()
	for _, mem := range [][]T{src, dst} {
		for i := range mem {
			mem[i] = elem(float32(value(me, i)))
		}
	}

	batch := func(calls int) float64 {
		must(g.Do(ctx, allsum.Barrier()))
		began := time.Now()
		repeat(ctx, g, op, rawDst, rawSrc, calls)
		seconds := []float64{time.Since(began).Seconds()}
		must(g.Do(ctx, allsum.AllReduce(seconds, allsum.Max)))
		return seconds[0] / float64(calls)
	}
	batch(1) // to warm up
	calls := 1
	each := batch(calls)
	for each*float64(calls) < batchTime.Seconds()/8 {
		calls *= 4
		each = batch(calls)
	}
	times := make([]float64, batches)
	for i := range times {
		times[i] = batch(max(1, int(batchTime.Seconds()/each)))
	}
	for i := range dst {
		if dst[i] != elem(float32(shape.want(i))) {
			log.Fatalf("wrong result at element %d", i)
		}
	}
	slices.Sort(times)
	return times[batches/2] * 1e6
}

func repeat(ctx context.Context, g *allsum.Group, op string, dst, src allsum.Raw, calls int) {
	for range calls {
		switch op {
		case "allreduce":
			must(g.Do(ctx, allsum.AllReduceInto(dst, src, allsum.Sum)))
		case "broadcast":
			must(g.Do(ctx, allsum.Broadcast(dst, 0)))
		case "allgather":
			must(g.Do(ctx, allsum.AllGather(dst, src)))
		case "reducescatter":
			must(g.Do(ctx, allsum.ReduceScatter(dst, src, allsum.Sum)))
		case "pingpong":
			pingPong(ctx, g, dst, src)
		case "postedpingpong":
			postedPingPong(ctx, g, dst, src)
		default:
			must(g.Do(ctx, allsum.AllToAll(dst, src)))
		}
	}
}

func pingPong(ctx context.Context, g *allsum.Group, dst, src allsum.Raw) {
	me := g.Rank()
	if me == 0 {
		must(g.Do(ctx, allsum.Send(src, 1)))
	}
	must(g.Do(ctx, allsum.Recv(dst, 1-me)))
	if me == 1 {
		must(g.Do(ctx, allsum.Send(src, 0)))
	}
}

// postedPingPong has rank 0 post its receive before it sends, as programs for MPI do.
func postedPingPong(ctx context.Context, g *allsum.Group, dst, src allsum.Raw) {
	me := g.Rank()
	recv := g.Post(ctx, allsum.Recv(dst, 1-me))
	if me == 1 {
		must(recv.Wait())
	}
	must(g.Post(ctx, allsum.Send(src, 1-me)).Wait())
	if me == 0 {
		must(recv.Wait())
	}
}
