// Twonode tries the link between two hosts, without a launcher, and says which
// transport really carried the data. Over RDMA, that is nccl/ib.
//
//	./twonode --rank 0 --master_addr 10.0.0.1 --interface ib0   # on 10.0.0.1
//	./twonode --rank 1 --master_addr 10.0.0.1 --interface ib0   # on the other host
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
)

var (
	rank  = flag.Int("rank", -1, "this process's rank (required)")
	size  = flag.Int("world_size", 2, "the number of ranks")
	addr  = flag.String("master_addr", "127.0.0.1", "the address of rank 0's host")
	port  = flag.String("master_port", "29500", "a free port there")
	iface = flag.String("interface", "", "the network interface to use, also for NCCL")
)

func main() {
	demo.Main(func(ctx context.Context) error {
		if *rank < 0 {
			return fmt.Errorf("%w: --rank is required, from 0 up", allsum.ErrConfig)
		}
		if err := run(ctx); err != nil {
			fmt.Println("FAILED")
			return err
		}
		fmt.Println("PASSED")
		return nil
	})
}

func run(ctx context.Context) error {
	dev, err := demo.Device(0)
	if err != nil {
		return err
	}
	cfg := allsum.Config{Rank: *rank, Size: *size, Addr: net.JoinHostPort(*addr, *port), Interface: *iface, Device: dev}
	fmt.Printf("rank %d of %d, master %s, interface %s, backend %s\n",
		cfg.Rank, cfg.Size, cfg.Addr, cmp.Or(cfg.Interface, "automatic"), demo.Backend(dev))
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close()

	before := slices.Repeat([]float32{float32(g.Rank() + 1)}, 10)
	expected := slices.Repeat([]float32{float32(g.Size() * (g.Size() + 1) / 2)}, 10)
	fmt.Println("before:   ", before)
	data, err := demo.Array(g, before)
	if err != nil {
		return err
	}
	if err := g.Do(ctx, allsum.AllReduce(data, allsum.Sum)); err != nil {
		return err
	}
	after, err := demo.Values(data)
	if err != nil {
		return err
	}
	fmt.Println("after:    ", after)
	fmt.Println("expected: ", expected)
	fmt.Println("transport:", strings.Join(g.Transports(), ", "))
	return demo.Finish(ctx, g, slices.Equal(after, expected))
}
