// Smoke tries an all-reduce, a broadcast and a barrier under any launcher.
// If all is well, rank 0 prints one line of JSON.
//
//	allsum run --nproc-per-node 4 ./smoke --require-world-size 4
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
	"github.com/allsum-go/allsum/gpu"
)

var (
	timeout  = flag.Int("timeout-seconds", 120, "the limit on joining, and on each call")
	elements = flag.Int("tensor-elements", 1<<20, "the length of the all-reduce")
	required = flag.Int("require-world-size", 0, "fail unless there are exactly this many ranks")
)

// magic does not fit in 32 bits, nor in a float64.
const magic = 0x0123_4567_89ab_cdef

type report struct {
	Backend     string `json:"backend"`
	CUDADevices int    `json:"cuda_devices"`
	Status      string `json:"status"`
	Elements    int    `json:"tensor_elements_per_rank"`
	WorldSize   int    `json:"world_size"`
}

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	if *timeout < 1 || *elements < 1 {
		return fmt.Errorf("%w: --timeout-seconds %d and --tensor-elements %d must be positive", allsum.ErrConfig, *timeout, *elements)
	}
	cfg, err := demo.Config()
	if err != nil {
		return err
	}
	if *required != 0 && cfg.Size != *required {
		return fmt.Errorf("the world size is %d, and %d is required", cfg.Size, *required)
	}
	cfg.Timeout = time.Duration(*timeout) * time.Second
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()

	message := []int64{0}
	if g.Rank() == 0 {
		message[0] = magic
	}
	sum, errSum := demo.Array(g, slices.Repeat([]float32{float32(g.Rank() + 1)}, *elements))
	word, errWord := demo.Array(g, message)
	if err := errors.Join(errSum, errWord); err != nil {
		return err
	}

	if err := g.Do(ctx, allsum.AllReduce(sum, allsum.Sum), allsum.Broadcast(word, 0), allsum.Barrier()); err != nil {
		return err
	}

	sums, err := demo.Values(sum)
	if err := errors.Join(err, word.CopyTo(message)); err != nil {
		return err
	}
	want := float32(g.Size() * (g.Size() + 1) / 2)
	right := message[0] == magic && slices.Min(sums) == want && slices.Max(sums) == want
	if err := demo.Finish(ctx, g, right); err != nil || g.Rank() != 0 {
		return err
	}
	result := report{Backend: demo.Backend(cfg.Device), Status: "passed", Elements: *elements, WorldSize: g.Size()}
	if cfg.Device != nil {
		result.CUDADevices, _ = gpu.Count() // it has already worked once
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
