// Command sum joins a job, sums one number, and leaves.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/allsum-go/allsum"
)

func main() {
	ctx := context.Background()
	cfg, err := allsum.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	sum := []int32{1}
	if err := errors.Join(g.Do(ctx, allsum.AllReduce(sum, allsum.Sum)), g.Close()); err != nil {
		log.Fatal(err)
	}
	if int(sum[0]) != cfg.Size {
		log.Fatalf("the sum is %d, of %d ranks", sum[0], cfg.Size)
	}
}
