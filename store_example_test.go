package allsum_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/allsum-go/allsum"
)

// A mapStore is a Store for ranks in one process. With Redis, the three methods are
// the commands SET, APPEND and GET.
type mapStore struct {
	mu     sync.Mutex
	values map[string]string
}

func (s *mapStore) Set(_ context.Context, key string, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[key] = string(value)
	return nil
}

func (s *mapStore) Append(_ context.Context, key string, tail []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[key] += string(tail)
	return nil
}

func (s *mapStore) Get(_ context.Context, key string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return []byte(s.values[key]), nil
}

func ExampleStore() {
	shared := &mapStore{values: map[string]string{}}
	var all sync.WaitGroup
	for rank := range 2 {
		all.Go(func() {
			ctx := context.Background()
			// LocalSize says that the job is on one host, so it listens on loopback alone.
			g, err := allsum.Join(ctx, allsum.Config{Rank: rank, Size: 2, LocalSize: 2, Store: shared})
			if err != nil {
				log.Fatal(err)
			}
			sum := []int{rank + 1}
			err = g.Do(ctx, allsum.AllReduce(sum, allsum.Sum))
			fmt.Println(sum, err, g.Close())
		})
	}
	all.Wait()
	// Output:
	// [3] <nil> <nil>
	// [3] <nil> <nil>
}
