package gpu_test

import (
	"context"
	"fmt"
	"log"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// This program keeps its data on a GPU wherever there is one, and runs on the
// CPU elsewhere. Without a launcher, it is a group of one.
func Example() {
	ctx := context.Background()
	cfg, err := allsum.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	if present, _ := gpu.Hardware(); present {
		if cfg.Device, err = gpu.Open(cfg.LocalRank); err != nil {
			log.Printf("using the CPU: %v", err)
		}
		defer gpu.Close(cfg.Device)
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	values := []float32{1, 2, 3}
	grads, err := allsum.Alloc[float32](g, len(values))
	if err != nil {
		log.Fatal(err)
	}
	if err := grads.CopyFrom(values); err != nil {
		log.Fatal(err)
	}
	if err := g.Do(ctx, allsum.AllReduce(grads, allsum.Avg)); err != nil {
		log.Fatal(err)
	}
	if err := grads.CopyTo(values); err != nil {
		log.Fatal(err)
	}
	if err := grads.Free(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [1 2 3]
}

// This program sums gradients in each of many steps, at the cost of one launch for
// each, and waits only at the end.
func ExampleStream() {
	train := func(ctx context.Context, g *allsum.Group, grads *allsum.Array[float32], steps int) error {
		s, err := gpu.NewStream(ctx, g)
		if err != nil {
			return err
		}
		defer s.Close()
		step, err := s.Capture(func() error { return s.Enqueue(allsum.AllReduce(grads, allsum.Sum)) })
		for i := 0; err == nil && i < steps; i++ {
			err = step.Launch()
		}
		if err != nil {
			return err
		}
		return s.Sync(ctx)
	}

	dev, err := gpu.Open(0)
	if err != nil {
		log.Print(err)
		return
	}
	defer gpu.Close(dev)
	ctx := context.Background()
	g, err := allsum.Join(ctx, allsum.Config{Size: 1, Device: dev})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	grads, err := allsum.Alloc[float32](g, 1024)
	if err == nil {
		err = train(ctx, g, grads, 100)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
}
