// Scatter spreads the rows of two matrices over the ranks, has each compute
// A + B × scalar on its own rows, and gathers the result on rank 0.
//
//	allsum run --nproc-per-node 2 ./scatter
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
	"github.com/allsum-go/allsum/gpu"
)

const side = 10

//go:embed axpy.ptx
var axpyPTX string

type array = *allsum.Array[float32]

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	cfg, err := demo.Config()
	if err != nil {
		return err
	}
	if side%cfg.Size != 0 {
		return fmt.Errorf("%w: %d ranks cannot share %d rows equally", allsum.ErrConfig, cfg.Size, side)
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()
	fmt.Printf("world size %d, local rank %d, rank %d\n", g.Size(), g.LocalRank(), g.Rank())

	var a, b array // the whole matrices, which only rank 0 has
	scalar, err := allsum.Alloc[float32](g, 1)
	if err == nil && g.Rank() == 0 {
		var errA, errB error
		a, errA = demo.Array(g, slices.Repeat([]float32{5}, side*side))
		b, errB = demo.Array(g, slices.Repeat([]float32{6}, side*side))
		err = errors.Join(errA, errB, scalar.CopyFrom([]float32{12}))
	}
	myA, errA := allsum.Alloc[float32](g, side*side/g.Size())
	myB, errB := allsum.Alloc[float32](g, side*side/g.Size())
	if err := errors.Join(err, errA, errB); err != nil {
		return err
	}

	if err := g.Do(ctx, allsum.Scatter(myA, a, 0), allsum.Scatter(myB, b, 0), allsum.Broadcast(scalar, 0)); err != nil {
		return err
	}
	if err := axpy(cfg.Device, myA, myB, scalar); err != nil {
		return err
	}
	if err := g.Do(ctx, allsum.Gather(a, myA, 0)); err != nil {
		return err
	}

	var result []float32
	if g.Rank() == 0 {
		if result, err = demo.Values(a); err != nil {
			return err
		}
		text := "Result:\n"
		for row := range slices.Chunk(result, side) {
			text += fmt.Sprintln(row)
		}
		fmt.Print(text)
	}
	return demo.Finish(ctx, g, !slices.ContainsFunc(result, func(x float32) bool { return x != 5+6*12 }))
}

// axpy adds b × scalar to a, on the GPU if there is one that runs PTX.
func axpy(dev *allsum.Device, a, b, scalar array) error {
	if dev != nil {
		kernel, err := gpu.LoadKernel(dev, axpyPTX, "axpy")
		if err == nil {
			return kernel.Launch(gpu.Cover(a.Len()), gpu.Pointer(a), gpu.Pointer(b), gpu.Pointer(scalar), gpu.Scalar(int32(a.Len())))
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	sums, err1 := demo.Values(a)
	terms, err2 := demo.Values(b)
	factor, err3 := demo.Values(scalar)
	for i, x := range terms {
		sums[i] += x * factor[0]
	}
	return errors.Join(err1, err2, err3, a.CopyFrom(sums))
}
