// Steplog logs before and after every step of a tiny job, so that the last
// line of each rank shows where a hang is. Start one on each host:
//
//	RANK=0 WORLD_SIZE=2 LOCAL_RANK=0 MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 ./steplog
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
	"github.com/allsum-go/allsum/gpu"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	cfg, err := allsum.FromEnv()
	if err != nil {
		return err
	}
	say := func(text string) {
		fmt.Printf("[%s] [rank %d] %s\n", time.Now().Format("15:04:05.000"), cfg.Rank, text)
	}

	say(fmt.Sprintf("choosing a device for local rank %d", cfg.LocalRank))
	if cfg.Device, err = demo.Device(cfg.LocalRank); err != nil {
		return err
	}
	if info := gpu.Describe(cfg.Device); cfg.Device != nil {
		say(fmt.Sprintf("using %s at %s, with %s %s from %s", info.Model, info.BusID, info.Library, info.LibraryVersion, info.LibraryPath))
	} else {
		say("using the CPU")
	}

	say(fmt.Sprintf("joining a group of %d at %s", cfg.Size, cfg.Addr))
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()
	say("joined")

	say("allocating")
	data, err := demo.Array(g, []float32{float32(g.Rank() + 1)})
	if err != nil {
		return err
	}
	say("allocated")

	say("entering the all-reduce")
	if err := g.Do(ctx, allsum.AllReduce(data, allsum.Sum)); err != nil {
		return err
	}
	sum, err := demo.Values(data)
	if err != nil {
		return err
	}
	want := float32(g.Size() * (g.Size() + 1) / 2)
	say(fmt.Sprintf("left the all-reduce with %v, expecting %v", sum[0], want))

	say("entering the barrier")
	if err := g.Do(ctx, allsum.Barrier()); err != nil {
		return err
	}
	say("left the barrier")

	say("closing")
	if err := demo.Finish(ctx, g, sum[0] == want); err != nil {
		return err
	}
	say("closed")
	if g.Rank() == 0 {
		fmt.Println("dist_smoke_ok")
	}
	return nil
}
