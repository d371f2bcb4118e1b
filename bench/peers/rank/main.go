// Command rank is allsum's side of the comparison. job.go, in the folder above, gives the protocol.
//
// A size is that of the larger buffer. Calls are out of place. A call of ping-pong is a round trip.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
)

var (
	arrays = flag.Bool("arrays", false, "use Arrays, not slices")
	half   = flag.Bool("bfloat16", false, "use bfloat16, not float32")
	fresh  = os.Getenv("PEERS_FRESH_INPUT") != ""
)

func main() {
	flag.Parse()
	ctx, cancel := context.WithCancel(context.Background()) // real programs pay for a context that can end
	cfg, err := allsum.FromEnv()
	must(err)
	g, err := allsum.Join(ctx, cfg)
	must(err)
	driver, err := net.Dial("unix", flag.Arg(1))
	must(err)
	if *half {
		serve(ctx, g, driver, flag.Arg(0), 2, allsum.ToBFloat16)
	} else {
		serve(ctx, g, driver, flag.Arg(0), 4, func(f float32) float32 { return f })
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

// serve runs the batches that the driver asks for.
func serve[T allsum.Elem](ctx context.Context, g *allsum.Group, driver net.Conn, op string, elemSize int, elem func(float32) T) {
	var b buffers
	allocated := 0
	for requests := bufio.NewScanner(driver); requests.Scan(); {
		var bytes, calls int
		_, err := fmt.Sscan(requests.Text(), &bytes, &calls)
		must(err)
		if bytes != allocated {
			if allocated > 0 {
				b.free()
			}
			b = allocate(g, op, bytes/elemSize, elem)
			allocated = bytes
		}
		if calls == 0 {
			b.verify()
			b.spoil()
			repeat(ctx, g, op, &b, 1)
			b.verify()
		}
		letRuntimeSettle()
		repeat(ctx, g, op, &b, calls-1)
		must(g.Do(ctx, allsum.Barrier()))
		began := time.Now()
		repeat(ctx, g, op, &b, calls)
		took := time.Since(began)
		must(g.Do(ctx, allsum.Barrier()))
		_, err = fmt.Fprintln(driver, took.Seconds())
		must(err)
	}
}

// letRuntimeSettle waits out a cost of the sleep between two batches. When a Go process wakes, the
// runtime's sysmon thread polls some sixty times, for which 8 ranks on 2 cores need 5 ms.
func letRuntimeSettle() {
	for began := time.Now(); time.Since(began) < 8*time.Millisecond; {
		spin.Yield()
	}
}

// buffers are those of a call.
type buffers struct {
	dst, src                     allsum.Raw
	rewrite, spoil, verify, free func()
}

// allocate returns buffers for an operation on n elements, filled with this rank's values.
func allocate[T allsum.Elem](g *allsum.Group, op string, n int, elem func(float32) T) buffers {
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
	for _, mem := range [][]T{src, dst} {
		for i := range mem {
			mem[i] = elem(float32(value(me, i)))
		}
	}
	pattern := slices.Clone(src[:min(len(src), 13*64)])
	rewrite := func() {
		for i := 0; i < len(src); i += len(pattern) {
			copy(src[i:], pattern)
		}
	}
	spoil := func() {
		if op != "broadcast" || me != 0 {
			clear(dst)
		}
	}
	verify := func() {
		for i := range dst {
			if dst[i] != elem(float32(shape.want(i))) {
				log.Fatalf("wrong result at element %d", i)
			}
		}
	}
	free := func() {
		freeSrc()
		freeDst()
	}
	return buffers{dst: rawDst, src: rawSrc, rewrite: rewrite, spoil: spoil, verify: verify, free: free}
}

func repeat(ctx context.Context, g *allsum.Group, op string, b *buffers, calls int) {
	dst, src := b.dst, b.src
	call := map[string]func(){
		"allreduce":      func() { must(g.Do(ctx, allsum.AllReduceInto(dst, src, allsum.Sum))) },
		"broadcast":      func() { must(g.Do(ctx, allsum.Broadcast(dst, 0))) },
		"allgather":      func() { must(g.Do(ctx, allsum.AllGather(dst, src))) },
		"reducescatter":  func() { must(g.Do(ctx, allsum.ReduceScatter(dst, src, allsum.Sum))) },
		"alltoall":       func() { must(g.Do(ctx, allsum.AllToAll(dst, src))) },
		"pingpong":       func() { pingPong(ctx, g, dst, src) },
		"postedpingpong": func() { postedPingPong(ctx, g, dst, src) },
	}[op]
	for range calls {
		if fresh {
			b.rewrite()
		}
		call()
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
