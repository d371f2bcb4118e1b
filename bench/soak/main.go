// Command soak shows that a job leaks nothing. Its ranks keep one group for the
// whole run, and make random calls and splits in it; between those they join,
// use and leave other jobs, some of which abort. It needs a launcher's store:
//
//	go build -o build/ ./cmd/allsum ./bench/soak
//	build/allsum run --nproc-per-node 5 build/soak [-for 20m] [-seed 1] [-pause 0s]
//
// Rank 0 prints what the ranks hold, and the exit code is 1 if any of that grew.
// It reads /proc, and so needs Linux.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/store"
)

// samples is how many samples a run takes, at equal intervals.
const samples = 40

func main() {
	length := flag.Duration("for", 20*time.Minute, "how long to run")
	seed := flag.Uint64("seed", 1, "seed of all random choices")
	pause := flag.Duration("pause", 0, "pause between two rounds, to spare a shared machine")
	flag.Parse()
	cfg, err := allsum.FromEnv()
	if err == nil {
		err = soak(context.Background(), os.Stdout, cfg, *seed, *length, *pause)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soak(ctx context.Context, out io.Writer, cfg allsum.Config, seed uint64, length, pause time.Duration) (err error) {
	if !cfg.ExternalStore {
		return errors.New("start it with allsum run, whose store outlives each job")
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.Close()) }()
	client, err := store.Dial(ctx, cfg.Addr)
	if err != nil {
		return err
	}
	defer client.Close()
	if g.Rank() != 0 {
		out = io.Discard
	}

	if err := touchAll(ctx, g); err != nil {
		return err
	}
	w := &work{cfg: cfg, rng: rand.New(rand.NewPCG(seed, 0))}
	fmt.Fprintf(out, "%8s %9s %7s %7s %s\n", "seconds", "calls", "splits", "joins", heading())
	var history []sample
	for began := time.Now(); len(history) < samples; time.Sleep(pause) {
		due := []int{int(time.Since(began) * samples / length)}
		if err := cmp.Or(w.round(ctx, g), g.Do(ctx, allsum.Broadcast(due, 0))); err != nil {
			g.Abort(err)
			return err
		}
		if due[0] > len(history) {
			s, err := takeSample(ctx, g, client)
			if err != nil {
				return err
			}
			history = append(history, s)
			fmt.Fprintf(out, "%8.0f %9d %7d %7d %v\n", time.Since(began).Seconds(), w.calls, w.splits, w.joins, s)
		}
	}
	if err := checkFlat(history); err != nil {
		return err
	}
	fmt.Fprintln(out, "flat")
	return nil
}

// work is one rank's part of the run. All ranks draw the same random numbers from rng,
// so they make the same choices.
type work struct {
	cfg                  allsum.Config
	rng                  *rand.Rand
	calls, splits, joins int
}

// touchAll sends enough between all ranks to go round every ring and pipe of a group.
// Their pages are bounded, but short messages would take an hour to reach them all.
func touchAll(ctx context.Context, g *allsum.Group) error {
	out, in := make([]byte, 2*shm.RingSize), make([]byte, 2*shm.RingSize)
	for d := 1; d < g.Size(); d++ {
		to, from := (g.Rank()+d)%g.Size(), (g.Rank()+g.Size()-d)%g.Size()
		if err := g.Do(ctx, allsum.Send(out, to), allsum.Recv(in, from)); err != nil {
			return err
		}
	}
	return g.Do(ctx, allsum.AllReduce(out, allsum.Sum))
}

func (w *work) round(ctx context.Context, g *allsum.Group) error {
	if w.rng.IntN(3) == 0 {
		return w.rejoin(ctx)
	}
	return w.use(ctx, g, rand.New(rand.NewPCG(w.rng.Uint64(), 0)))
}

// use verifies a few calls, and may go on in a split group. That group gets a random
// generator of its own, since its ranks draw other numbers than the rest.
func (w *work) use(ctx context.Context, g *allsum.Group, rng *rand.Rand) error {
	cases := conformance.Quick(g.Size(), 1+rng.IntN(1<<rng.IntN(19)))
	rng.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	var result conformance.Result
	if err := result.Run(ctx, g, conformance.Memory(rng.IntN(2)), cases[:20]); err != nil {
		return err
	}
	w.calls += result.Cases
	if result.Elements > 0 {
		return fmt.Errorf("wrong data: %v", result.Wrong)
	}
	if rng.IntN(2) == 0 {
		return nil
	}
	color := rng.Perm(g.Size())[g.Rank()]%3 - rng.IntN(2)
	key := rng.Perm(g.Size())[g.Rank()]
	split, err := g.Split(ctx, color, key)
	w.splits++
	if split == nil {
		return err
	}
	return cmp.Or(w.use(ctx, split, rand.New(rand.NewPCG(rng.Uint64(), uint64(color)))), split.Close())
}

var errPlanned = errors.New("as planned")

// rejoin runs a short job, always under one id, as the restarts of a real one are.
func (w *work) rejoin(ctx context.Context) error {
	cfg := w.cfg
	cfg.JobID += "/again"
	cfg.Transport = []string{"auto", "tcp"}[w.rng.IntN(2)]
	culprit := w.rng.IntN(4 * cfg.Size) // in three jobs of four, no rank
	seed := w.rng.Uint64()
	w.joins++
	g, err := allsum.Join(ctx, cfg)
	if err == nil {
		err = w.use(ctx, g, rand.New(rand.NewPCG(seed, 0)))
		if err != nil || cfg.Rank == culprit {
			g.Abort(cmp.Or(err, errPlanned))
		} else {
			err = g.Do(ctx, allsum.Barrier())
		}
		err = cmp.Or(err, g.Close())
	}
	if culprit >= cfg.Size {
		return err
	}
	e, ok := errors.AsType[*allsum.Error](err)
	if !ok || !errors.Is(e, allsum.ErrAborted) || !slices.Equal(e.Culprits, []int{culprit}) {
		return fmt.Errorf("rank %d aborted, and the verdict is: %w", culprit, err)
	}
	return nil
}
