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
	"time"

	"github.com/allsum-go/allsum"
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
