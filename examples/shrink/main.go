// Shrink fits a line by data parallelism, and trains on when a rank is killed. At the end
// all ranks compare their weights with those of one process that was not disturbed.
//
//	./shrink --ranks 4 --kill 0
//
// It starts its own ranks, because allsum run and torchrun end all ranks when one dies.
// If its variables describe a job of several ranks, it is one of those.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"syscall"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
)

var (
	ranks  = flag.Int("ranks", 4, "the number of ranks to start")
	victim = flag.Int("kill", 0, "the `rank` that is killed halfway, or -1 for none")
	steps  = flag.Int("steps", 200, "the number of gradient steps")
)

const (
	samples    = 1000
	maxShrinks = 3    // a fault with no culprit may come again in each new group
	tolerance  = 1e-9 // for sums that are taken in another order
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	cfg, err := allsum.FromEnv()
	if err != nil {
		return err
	}
	if cfg.Size == 1 {
		return startRanks(ctx)
	}
	cfg.Device, err = demo.Device(cfg.LocalRank)
	if err != nil {
		return err
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { g.Close() }() // the latest group

	var m model
	for shrinks := 0; ; shrinks++ {
		err = train(ctx, g, &m, cfg.Rank == *victim)
		if !errors.Is(err, allsum.ErrPeerLost) || shrinks == maxShrinks {
			return err
		}
		rest, shrinkErr := g.Shrink(ctx)
		if shrinkErr != nil {
			return shrinkErr
		}
		g = rest
		if g.Rank() == 0 {
			fmt.Printf("%v\nranks %v go on\n", err, g.OldRanks())
		}
	}
}

// train takes the remaining steps, checks the result, and closes the group.
func train(ctx context.Context, g *allsum.Group, m *model, isVictim bool) error {
	// A step may have ended on some ranks and failed on others. So all take one rank's model.
	if err := g.Do(ctx, allsum.Broadcast(m[:], 0)); err != nil {
		return err
	}
	sums, err := allsum.Alloc[float64](g, 2)
	if err != nil {
		return err
	}
	defer func() { _ = sums.Free() }() // no call uses it by then
	for int(m[step]) < *steps {
		if isVictim && int(m[step]) == *steps/2 {
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		// The shares follow the group's size, so the survivors take over the samples of the dead.
		grads := m.gradient(samples*g.Rank()/g.Size(), samples*(g.Rank()+1)/g.Size())
		if err := sums.CopyFrom(grads); err != nil {
			return err
		}
		if err := g.Do(ctx, allsum.AllReduce(sums, allsum.Sum)); err != nil {
			return err
		}
		if err := sums.CopyTo(grads); err != nil {
			return err
		}
		m.descend(grads)
	}

	var want model
	for range *steps {
		want.descend(want.gradient(0, samples))
	}
	if g.Rank() == 0 {
		fmt.Printf("after %v steps on %d ranks: y = %.3f x + %.3f\n", m[step], g.Size(), m[slope], m[offset])
	}
	gap := max(math.Abs(m[slope]-want[slope]), math.Abs(m[offset]-want[offset]))
	return demo.Finish(ctx, g, gap <= tolerance)
}
