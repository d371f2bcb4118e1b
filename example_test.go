package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/store"
)

// A program is the same on every rank. Started alone it is a group of one, and
// under `allsum run --nproc-per-node 8` or torchrun a group of eight.
func Example() {
	ctx := context.Background()
	cfg, err := allsum.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	grads := []float32{1, 2, 3}
	if err := g.Do(ctx, allsum.AllReduce(grads, allsum.Avg)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(grads, g.Close())
	// Output: [1 2 3] <nil>
}

// ranks runs a program as each of n ranks, here as goroutines.
func ranks(n int, program func(ctx context.Context, g *allsum.Group)) {
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	var all sync.WaitGroup
	for rank := range n {
		all.Go(func() {
			ctx := context.Background()
			g, err := allsum.Join(ctx, allsum.Config{Rank: rank, Size: n, Addr: server.Addr().String(), ExternalStore: true})
			if err != nil {
				log.Fatal(err)
			}
			defer g.Close()
			program(ctx, g)
		})
	}
	all.Wait()
}

// A Send and a Recv in one Do progress together, so a ring cannot deadlock.
func ExampleSend() {
	ranks(3, func(ctx context.Context, g *allsum.Group) {
		next, prev := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
		out, in := []int{g.Rank()}, []int{0}
		err := g.Do(ctx, allsum.Send(out, next), allsum.Recv(in, prev))
		fmt.Println(g.Rank(), "got", in, err)
	})
	// Unordered output:
	// 0 got [2] <nil>
	// 1 got [0] <nil>
	// 2 got [1] <nil>
}

func ExampleGroup_Start() {
	ranks(2, func(ctx context.Context, g *allsum.Group) {
		weights := []float64{float64(10 + g.Rank())}
		w := g.Start(ctx, allsum.Broadcast(weights, 0))
		// Compute meanwhile, without touching weights.
		err := w.Wait()
		fmt.Println(weights, err)
	})
	// Output:
	// [10] <nil>
	// [10] <nil>
}

func ExampleGroup_Split() {
	ranks(4, func(ctx context.Context, g *allsum.Group) {
		half, err := g.Split(ctx, g.Rank()%2, 0)
		if err != nil {
			log.Fatal(err)
		}
		members := make([]int, half.Size())
		if err := half.Do(ctx, allsum.AllGather(members, []int{g.Rank()})); half.Rank() == 0 {
			fmt.Println(members, err)
		}
	})
	// Unordered output:
	// [0 2] <nil>
	// [1 3] <nil>
}

// The same code keeps its data on the GPU if the group has one.
func ExampleAlloc() {
	ranks(2, func(ctx context.Context, g *allsum.Group) {
		a, err := allsum.Alloc[int32](g, 2)
		if err != nil {
			log.Fatal(err)
		}
		values := []int32{1, 20}
		err = errors.Join(a.CopyFrom(values), g.Do(ctx, allsum.AllReduce(a, allsum.Sum)), a.CopyTo(values), a.Free())
		fmt.Println(values, err)
	})
	// Output:
	// [2 40] <nil>
	// [2 40] <nil>
}

func ExampleError() {
	ranks(3, func(ctx context.Context, g *allsum.Group) {
		call := allsum.AllReduce(make([]float32, 4), allsum.Sum)
		if g.Rank() == 2 {
			call = allsum.AllReduce(make([]int32, 4), allsum.Sum)
		}
		if e, ok := errors.AsType[*allsum.Error](g.Do(ctx, call)); ok && g.Rank() == 0 {
			fmt.Println(e.Err, e.Culprits, e.Seq, e.Call)
		}
	})
	// Output: ranks disagree [2] 1 allreduce(sum, 4 x float32)
}
