package faulttest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// A program is what each rank of a group does.
type program func(ctx context.Context, g *allsum.Group) error

func floats(n int) []float32 { return slices.Repeat([]float32{1}, n) }

// sum makes one all-reduce, and checks its result.
func sum(ctx context.Context, g *allsum.Group, n int) error {
	buf := floats(n)
	if err := g.Do(ctx, allsum.AllReduce(buf, allsum.Sum)); err != nil {
		return err
	}
	if i := slices.IndexFunc(buf, func(x float32) bool { return x != float32(g.Size()) }); i >= 0 {
		return fmt.Errorf("wrong data: element %d is %v", i, buf[i])
	}
	return nil
}

func sumOnce(ctx context.Context, g *allsum.Group) error { return sum(ctx, g, 100) }

func sumLong(ctx context.Context, g *allsum.Group) error { return sum(ctx, g, 100_000) }

// sumAfterPause waits, as a member of its group, until the test tells it to go on.
func sumAfterPause(ctx context.Context, g *allsum.Group, _ []string) error {
	jobtest.Notify("joined")
	jobtest.Pause()
	return sumOnce(ctx, g)
}

// ring passes a long message to the next rank.
func ring(ctx context.Context, g *allsum.Group) error {
	next, prev := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
	return g.Do(ctx, allsum.Send(floats(100_000), next), allsum.Recv(floats(100_000), prev))
}

// idle makes no call, and waits for the job to end.
func idle(_ context.Context, g *allsum.Group) error {
	for g.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	return g.Err()
}

// leave makes no call, so that the group is closed next.
func leave(context.Context, *allsum.Group) error { return nil }

// do returns a program of one call, which may depend on the rank.
func do(call func(rank int) allsum.Call) program {
	return func(ctx context.Context, g *allsum.Group) error { return g.Do(ctx, call(g.Rank())) }
}

func sequence(programs ...program) program {
	return func(ctx context.Context, g *allsum.Group) error {
		for _, p := range programs {
			if err := p(ctx, g); err != nil {
				return err
			}
		}
		return nil
	}
}

// but returns a program in which the given ranks run other, and the rest run p.
func (p program) but(other program, numbers ...int) program {
	return func(ctx context.Context, g *allsum.Group) error {
		if slices.Contains(numbers, g.Rank()) {
			return other(ctx, g)
		}
		return p(ctx, g)
	}
}

// inHalves runs a program in the group of the even ranks, and another in that
// of the odd ones. They then meet in the joined group.
func inHalves(even, odd program) program {
	return func(ctx context.Context, g *allsum.Group) error {
		half, err := g.Split(ctx, g.Rank()%2, 0)
		if err == nil {
			err = g.Do(ctx, allsum.Barrier())
		}
		if err == nil {
			err = []program{even, odd}[g.Rank()%2](ctx, half)
		}
		if err == nil {
			err = half.Close()
		}
		if err != nil {
			return err
		}
		return g.Do(ctx, allsum.Barrier())
	}
}

// endless tells the test that it is running, and repeats a program until it fails.
func endless(p program) program {
	return func(ctx context.Context, g *allsum.Group) error {
		jobtest.Notify("running")
		for {
			if err := p(ctx, g); err != nil {
				return err
			}
		}
	}
}

func within(d time.Duration, p program) program {
	return func(ctx context.Context, g *allsum.Group) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return p(ctx, g)
	}
}
