// Gpu takes the measurements for ./compare that allsum bench cannot take.
//
//	gpu kernels                                 fill and compare, beside a copy
//	allsum run --nproc-per-node 8 gpu shared    ranks that share GPU 0
//	allsum run --nproc-per-node 4 gpu uneven    all-to-alls on a stream, with changing counts
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

func main() {
	modes := map[string]func(context.Context, *allsum.Group, *allsum.Device) error{
		"kernels": timeKernels, "shared": timeShared, "uneven": timeUneven,
	}
	if len(os.Args) != 2 || modes[os.Args[1]] == nil {
		log.Fatal("usage: gpu kernels | shared | uneven")
	}
	if err := run(context.Background(), modes[os.Args[1]]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, mode func(context.Context, *allsum.Group, *allsum.Device) error) error {
	cfg, err := allsum.FromEnv()
	if err != nil {
		return err
	}
	if cfg.Device, err = gpu.Open(0); err != nil {
		return err
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	if err := mode(ctx, g, cfg.Device); err != nil {
		g.Abort(err)
		return fmt.Errorf("%s: %w", os.Args[1], err)
	}
	return g.Close()
}

// batches is how many times each case is timed, after one more that warms up.
const batches = 7

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
