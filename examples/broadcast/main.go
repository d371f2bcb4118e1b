// Broadcast gives every rank a matrix that one rank holds, in three ways, and
// times them: an all-gather in which the other ranks send padding, a broadcast,
// and an all-gather of unequal parts.
//
//	allsum run --nproc-per-node 8 ./broadcast
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
)

var (
	owner  = flag.Int("owner", 3, "the rank that holds the matrix")
	rows   = flag.Int("rows", 5476, "the matrix's rows")
	cols   = flag.Int("cols", 4096, "the matrix's columns")
	warmup = flag.Int("warmup", 15, "rounds before the timing")
	iters  = flag.Int("iters", 100, "timed rounds")
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	if *rows < 1 || *cols < 1 || *iters < 1 || *warmup < 0 {
		return fmt.Errorf("%w: --rows %d, --cols %d and --iters %d must be positive, and --warmup %d not negative",
			allsum.ErrConfig, *rows, *cols, *iters, *warmup)
	}
	cfg, err := demo.Config()
	if err != nil {
		return err
	}
	if *owner < 0 || *owner >= cfg.Size {
		return fmt.Errorf("%w: --owner %d is no rank in a group of %d", allsum.ErrConfig, *owner, cfg.Size)
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()

	n := *rows * *cols
	matrix := normalValues(n)
	mine, err1 := allsum.Alloc[allsum.BFloat16](g, n) // the matrix on its owner, and padding elsewhere
	padded, err2 := allsum.Alloc[allsum.BFloat16](g, n*g.Size())
	received, err3 := allsum.Alloc[allsum.BFloat16](g, n)
	gathered, err4 := allsum.Alloc[allsum.BFloat16](g, n)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	if g.Rank() == *owner {
		if err := mine.CopyFrom(matrix); err != nil {
			return err
		}
	}
	counts := make([]int, g.Size())
	counts[*owner] = n

	ways := []struct {
		call   allsum.Call
		result *allsum.Array[allsum.BFloat16]
	}{
		{allsum.AllGather(padded, mine), padded.Slice(*owner*n, (*owner+1)*n)},
		{allsum.BroadcastInto(received, mine, *owner), received},
		{allsum.AllGatherV(gathered, mine.Slice(0, counts[g.Rank()]), counts), gathered},
	}
	ms := make([]float64, len(ways))
	right := true
	for i, way := range ways {
		if ms[i], err = milliseconds(ctx, g, way.call); err != nil {
			return err
		}
		got, err := demo.Values(way.result)
		if err != nil {
			return err
		}
		right = right && slices.Equal(got, matrix) // a BFloat16 compares by its bits
	}

	err = demo.Finish(ctx, g, right)
	if g.Rank() == 0 && (err == nil || errors.Is(err, demo.ErrWrongData)) {
		bitwiseOK := "True"
		if err != nil {
			bitwiseOK = "False"
		}
		fmt.Printf("world=%d owner=%d shape=[%d,%d] (~%.0fMB) all_ranks_bitwise_ok=%s "+
			"padded_allgather=%.3fms broadcast=%.3fms allgatherv=%.3fms speedup=%.2fx\n",
			g.Size(), *owner, *rows, *cols, float64(2*n)/1e6, bitwiseOK,
			ms[0], ms[1], ms[2], ms[0]/ms[1])
	}
	return err
}

// normalValues returns the same n random values on every rank.
func normalValues(n int) []allsum.BFloat16 {
	random := rand.New(rand.NewPCG(12345, 0))
	values := make([]allsum.BFloat16, n)
	for i := range values {
		values[i] = allsum.ToBFloat16(float32(random.NormFloat64()))
	}
	return values
}

// milliseconds returns how long a call takes on average, after warming up.
func milliseconds(ctx context.Context, g *allsum.Group, call allsum.Call) (float64, error) {
	repeat := func(rounds int) error {
		for range rounds {
			if err := g.Do(ctx, call); err != nil {
				return err
			}
		}
		return g.Do(ctx, allsum.Barrier())
	}
	if err := repeat(*warmup); err != nil {
		return 0, err
	}
	start := time.Now()
	err := repeat(*iters)
	return time.Since(start).Seconds() * 1000 / float64(*iters), err
}
