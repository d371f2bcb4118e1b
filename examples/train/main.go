// Train fits a small neural network by data parallelism: each rank takes the
// gradient of its share of the samples, and an all-reduce adds them up. At the end
// rank 0 trains the same model alone, and all ranks compare their weights with that.
// The model is computed on the CPU; weights and gradients travel by the --backend.
//
//	allsum run --nproc-per-node 3 ./train
package main

import (
	"context"
	"flag"
	"fmt"
	"math"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
)

var (
	steps = flag.Int("steps", 400, "the number of gradient steps")
	count = flag.Int("samples", 1000, "the number of samples, over all ranks")
)

// tolerance allows for float32 sums that are taken in another order.
const tolerance = 1e-3

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	if *steps < 1 || *count < 1 {
		return fmt.Errorf("%w: --steps %d and --samples %d must be positive", allsum.ErrConfig, *steps, *count)
	}
	cfg, err := demo.Config()
	if err != nil {
		return err
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()

	samples := spirals(*count)
	m, err := train(ctx, g, samples)
	if err != nil {
		return err
	}

	want := make([]float32, parameters)
	if g.Rank() == 0 {
		want = trainAlone(samples).weights
	}
	if err := g.Do(ctx, allsum.Broadcast(want, 0)); err != nil {
		return err
	}
	gap := 0.0
	for i, w := range m.weights {
		gap = max(gap, math.Abs(float64(w-want[i])))
	}
	if g.Rank() == 0 {
		fmt.Printf("world size %d: the weights are within %.1e of one process's\n", g.Size(), gap)
	}
	return demo.Finish(ctx, g, gap <= tolerance)
}

func train(ctx context.Context, g *allsum.Group, samples []sample) (*model, error) {
	n, rank := len(samples), g.Rank()
	mine := samples[n*rank/g.Size() : n*(rank+1)/g.Size()]

	// All start from rank 0's weights. They then stay equal, since an all-reduce
	// gives every rank the same bits.
	m := newModel(uint64(rank))
	shared, err := allsum.Alloc[float32](g, parameters)
	if err != nil {
		return nil, err
	}
	if err := exchange(ctx, g, shared, m.weights, allsum.Broadcast(shared, 0)); err != nil {
		return nil, err
	}
	grads := make([]float32, parameters)
	score := make([]float64, 2) // the loss, and the samples that the model gets right
	for step := 1; step <= *steps; step++ {
		score[0], score[1] = m.backward(grads, mine)
		// Sum, not Avg: the shares may differ in size, and may be empty.
		if err := exchange(ctx, g, shared, grads, allsum.AllReduce(shared, allsum.Sum)); err != nil {
			return nil, err
		}
		m.descend(grads, n)
		if step > 1 && step%100 != 0 {
			continue
		}
		if err := g.Do(ctx, allsum.Reduce(score, allsum.Sum, 0)); err != nil {
			return nil, err
		}
		if rank == 0 {
			fmt.Printf("step %4d  loss %.4f  accuracy %5.1f%%\n", step, score[0]/float64(n), 100*score[1]/float64(n))
		}
	}
	return m, nil
}

// exchange copies values into an Array, runs a call on that, and copies them back. In a
// GPU group the Array is on the GPU. A model that runs there would need no copies.
func exchange(ctx context.Context, g *allsum.Group, a *allsum.Array[float32], values []float32, call allsum.Call) error {
	if err := a.CopyFrom(values); err != nil {
		return err
	}
	if err := g.Do(ctx, call); err != nil {
		return err
	}
	return a.CopyTo(values)
}

func trainAlone(samples []sample) *model {
	m, grads := newModel(0), make([]float32, parameters)
	for range *steps {
		m.backward(grads, samples)
		m.descend(grads, len(samples))
	}
	return m
}
