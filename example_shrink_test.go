package allsum_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/allsum-go/allsum"
)

// Rank 1 fails, and the others go on without it.
func ExampleGroup_Shrink() {
	ranks(3, func(ctx context.Context, g *allsum.Group) {
		if g.Rank() == 1 {
			g.Abort(errors.New("out of memory"))
		}
		if err := g.Do(ctx, allsum.Barrier()); err == nil {
			return
		}
		rest, err := g.Shrink(ctx)
		if err != nil {
			fmt.Println(g.Rank(), "is left out")
			return
		}
		defer rest.Close()
		count := []int{1}
		err = rest.Do(ctx, allsum.AllReduce(count, allsum.Sum))
		fmt.Println(g.Rank(), "is now", rest.Rank(), "of", rest.OldRanks(), count, err)
	})
	// Unordered output:
	// 0 is now 0 of [0 2] [2] <nil>
	// 1 is left out
	// 2 is now 1 of [0 2] [2] <nil>
}
