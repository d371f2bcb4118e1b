package store_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/allsum-go/allsum/store"
)

// Three ranks publish a value each, and one reader waits for them all.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	var ranks sync.WaitGroup
	defer ranks.Wait()
	for rank := range 3 {
		ranks.Go(func() {
			client, err := store.Dial(ctx, server.Addr().String())
			if err != nil {
				log.Fatal(err)
			}
			defer client.Close()
			if err := client.Set(ctx, fmt.Sprint("rank/", rank), fmt.Append(nil, "gpu", rank)); err != nil {
				log.Fatal(err)
			}
		})
	}

	client, err := store.Dial(ctx, server.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	values, err := client.MultiGet(ctx, "rank/0", "rank/1", "rank/2")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", values)
	// Output: [gpu0 gpu1 gpu2]
}
