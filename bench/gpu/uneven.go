package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// These, and the functions that give counts and values, are as in others/uneven.c.
const (
	unevenCalls = 40   // in a batch
	maxCount    = 8192 // from one rank to another
)

// A routing says how many elements one rank sends another in a call.
type routing func(call, from, to int) int

// routeAll changes every count in every call. One in eight is 0.
func routeAll(call, from, to int) int {
	x := uint32(call*64+from*8+to+1) * 2654435761
	x = (x ^ x>>15) * 2246822519
	if x>>29 == 0 {
		return 0
	}
	return int(x>>8%maxCount) + 1
}

// routeOne changes only what rank 0 sends rank 1, so no other rank sees a new size.
func routeOne(call, from, to int) int {
	if from == 0 && to == 1 {
		return routeAll(call, from, to)
	}
	return maxCount / 2
}

// tokenOf returns an element of a rank's source buffer.
func tokenOf(rank, index int) int32 { return int32(rank<<24 | index) }

// timeUneven times all-to-alls on a stream, whose counts change from call to call.
func timeUneven(ctx context.Context, g *allsum.Group, dev *allsum.Device) error {
	s, err := gpu.NewStream(ctx, g)
	if err != nil {
		return err
	}
	tokens := make([]int32, g.Size()*maxCount)
	for i := range tokens {
		tokens[i] = tokenOf(g.Rank(), i)
	}
	src, err1 := allsum.Alloc[int32](g, len(tokens))
	dst, err2 := allsum.Alloc[int32](g, unevenCalls*len(tokens))
	event, err3 := gpu.NewEvent(dev)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if err := src.CopyFrom(tokens); err != nil {
		return err
	}
	first := 0 // no two batches have the same counts
	for _, c := range []struct {
		name    string
		route   routing
		waitFor *gpu.Event
	}{
		{"all counts change, back to back", routeAll, nil},
		{"all counts change, waiting", routeAll, event},
		{"one count changes, back to back", routeOne, nil},
		{"one count changes, waiting", routeOne, event},
	} {
		loop := unevenLoop{g, s, dst, src, c.route, c.waitFor}
		var whole, enqueue []float64
		for range 1 + batches {
			times, err := loop.time(ctx, first)
			if err != nil {
				return err
			}
			first += unevenCalls
			whole = append(whole, times[0])
			enqueue = append(enqueue, times[1])
		}
		if g.Rank() == 0 {
			fmt.Printf("allsum %d ranks, %-31s %9.1f µs a call, %8.1f µs to enqueue\n", g.Size(), c.name, median(whole[1:]), median(enqueue[1:]))
		}
	}
	return nil
}

// An unevenLoop runs batches of calls. Each call of a batch has a part of dst to itself.
type unevenLoop struct {
	group    *allsum.Group
	stream   *gpu.Stream
	dst, src *allsum.Array[int32]
	route    routing
	// waitFor, if not nil, is waited for after each call, as by a model whose next counts come from the GPU.
	waitFor *gpu.Event
}

// time runs and verifies the batch that begins with a call. It returns the slowest rank's
// microseconds for each call: until the stream is done, and in Enqueue alone.
func (l *unevenLoop) time(ctx context.Context, first int) ([]float64, error) {
	me, size := l.group.Rank(), l.group.Size()
	in, out := make([]int, size), make([]int, size)
	if err := errors.Join(l.dst.CopyFrom(make([]int32, l.dst.Len())), l.group.Do(ctx, allsum.Barrier())); err != nil {
		return nil, err
	}
	var enqueued time.Duration
	began := time.Now()
	for i := range unevenCalls {
		var received, sent int
		for r := range size {
			in[r] = l.route(first+i, r, me)
			out[r] = l.route(first+i, me, r)
			received += in[r]
			sent += out[r]
		}
		at := i * l.src.Len()
		call := allsum.AllToAllV(l.dst.Slice(at, at+received), l.src.Slice(0, sent), in, out)
		before := time.Since(began)
		err := l.stream.Enqueue(call)
		enqueued += time.Since(began) - before
		if err := errors.Join(err, l.wait()); err != nil {
			return nil, err
		}
	}
	if err := l.stream.Sync(ctx); err != nil {
		return nil, err
	}
	times := []float64{time.Since(began).Seconds() * 1e6 / unevenCalls, enqueued.Seconds() * 1e6 / unevenCalls}
	return times, errors.Join(l.group.Do(ctx, allsum.AllReduce(times, allsum.Max)), l.verify(first))
}

func (l *unevenLoop) wait() error {
	if l.waitFor == nil {
		return nil
	}
	err := l.stream.Record(l.waitFor)
	for reached := false; !reached && err == nil; {
		reached, err = l.waitFor.Reached()
	}
	return err
}

func (l *unevenLoop) verify(first int) error {
	me := l.group.Rank()
	got, want := make([]int32, l.dst.Len()), make([]int32, l.dst.Len())
	for i := range unevenCalls {
		at := i * l.src.Len()
		for from := range l.group.Size() {
			offset := 0
			for to := range me {
				offset += l.route(first+i, from, to)
			}
			for j := range l.route(first+i, from, me) {
				want[at] = tokenOf(from, offset+j)
				at++
			}
		}
	}
	if err := l.dst.CopyTo(got); err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("wrong data in the batch from call %d", first)
	}
	return nil
}
