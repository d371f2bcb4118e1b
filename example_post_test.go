package allsum_test

import (
	"cmp"
	"context"
	"fmt"
	"log"

	"github.com/allsum-go/allsum"
)

// A posted call holds up no other, so each rank can post its receive and then send.
// With Start, both sends would wait behind the receives.
func ExampleGroup_Post() {
	ranks(2, func(ctx context.Context, g *allsum.Group) {
		peer := 1 - g.Rank()
		in := []int{0}
		recv := g.Post(ctx, allsum.Recv(in, peer))
		send := g.Post(ctx, allsum.Send([]int{10 + g.Rank()}, peer))
		// Compute meanwhile, without touching the buffers.
		err := cmp.Or(send.Wait(), recv.Wait())
		fmt.Println(g.Rank(), "got", in, err)
	})
	// Unordered output:
	// 0 got [11] <nil>
	// 1 got [10] <nil>
}

// Messages with different tags can be received in any order.
func ExampleCall_Tagged() {
	const lossTag, stepTag = 1, 2
	ranks(2, func(ctx context.Context, g *allsum.Group) {
		if g.Rank() == 0 {
			err := g.Do(ctx, allsum.Send([]float32{0.25}, 1).Tagged(lossTag), allsum.Send([]int{7}, 1).Tagged(stepTag))
			if err != nil {
				log.Fatal(err)
			}
			return
		}
		step, loss := []int{0}, []float32{0}
		err := g.Do(ctx, allsum.Recv(step, 0).Tagged(stepTag))
		fmt.Println(step, err)
		err = g.Do(ctx, allsum.Recv(loss, 0).Tagged(lossTag))
		fmt.Println(loss, err)
	})
	// Output:
	// [7] <nil>
	// [0.25] <nil>
}

// A receive from AnyRank takes the message that comes first, and Source says whose it was.
func ExampleAnyRank() {
	ranks(3, func(ctx context.Context, g *allsum.Group) {
		if g.Rank() != 0 {
			if err := g.Do(ctx, allsum.Send([]int{100 * g.Rank()}, 0)); err != nil {
				log.Fatal(err)
			}
			return
		}
		in := []int{0}
		for range g.Size() - 1 {
			w := g.Post(ctx, allsum.Recv(in, allsum.AnyRank))
			err := w.Wait()
			fmt.Println(in, "from", w.Source(), err)
		}
	})
	// Unordered output:
	// [100] from 1 <nil>
	// [200] from 2 <nil>
}
