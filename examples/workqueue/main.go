// Workqueue counts the primes below a limit. Rank 0 cuts the numbers into tasks, and
// gives the next task to whichever rank answers first, so a slow rank gets fewer.
// Rank 0 works too: it serves the queue on a goroutine, and sends to itself.
//
//	allsum run --nproc-per-node 4 ./workqueue
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/big"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
)

var limit = flag.Int("limit", 100_000, "count the primes below this `number`, at most a billion")

// The tags keep the two kinds of message apart, since rank 0 gets both.
const (
	taskTag   = 1 // the first number of a task, or noTask
	resultTag = 2 // how many primes a task had
)

const (
	taskSize = 1000 // numbers in a task
	noTask   = -1   // tells a worker to stop
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	if *limit < 1 || *limit > 1e9 {
		return fmt.Errorf("%w: --limit %d is not from 1 to a billion", allsum.ErrConfig, *limit)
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

	worked := make(chan error, 1)
	go func() { worked <- work(ctx, g) }()
	if g.Rank() != 0 {
		if err := <-worked; err != nil {
			return err
		}
		return demo.Finish(ctx, g, true)
	}
	primes, tasksDone, err := serve(ctx, g)
	if err := cmp.Or(err, <-worked); err != nil {
		return err
	}
	fmt.Printf("%d primes below %d; tasks done by each rank: %v\n", primes, *limit, tasksDone)
	return demo.Finish(ctx, g, primes == sieve(*limit))
}

// serve hands out all tasks. It returns the sum of their results, and how many each rank did.
func serve(ctx context.Context, g *allsum.Group) (primes int, tasksDone []int, err error) {
	// Nothing waits for these sends. If one fails, so does every later call, and Close.
	send := func(task, worker int) { g.Post(ctx, allsum.Send([]int{task}, worker).Tagged(taskTag)) }
	next, unanswered := 0, 0
	assign := func(worker int) {
		if next < *limit {
			send(next, worker)
			next += taskSize
			unanswered++
		}
	}
	for i := range 2 * g.Size() { // two each, so that no worker has to wait for its next task
		assign(i % g.Size())
	}

	tasksDone = make([]int, g.Size())
	result := []int{0}
	for unanswered > 0 {
		answer := g.Post(ctx, allsum.Recv(result, allsum.AnyRank).Tagged(resultTag))
		if err := answer.Wait(); err != nil {
			return 0, nil, err
		}
		unanswered--
		primes += result[0]
		tasksDone[answer.Source()]++
		assign(answer.Source())
	}
	for worker := range g.Size() {
		send(noTask, worker)
	}
	return primes, tasksDone, nil
}

// work does tasks until there are no more. The next one arrives while it computes.
func work(ctx context.Context, g *allsum.Group) error {
	task := []int{0}
	recvTask := allsum.Recv(task, 0).Tagged(taskTag)
	arrival := g.Post(ctx, recvTask)
	for {
		if err := arrival.Wait(); err != nil {
			return err
		}
		first := task[0]
		if first == noTask {
			return nil
		}
		arrival = g.Post(ctx, recvTask)
		primes := countPrimes(first, min(first+taskSize, *limit))
		g.Post(ctx, allsum.Send([]int{primes}, 0).Tagged(resultTag))
	}
}

func countPrimes(first, end int) (primes int) {
	for n := first; n < end; n++ {
		if big.NewInt(int64(n)).ProbablyPrime(0) { // exact for 64 bits
			primes++
		}
	}
	return primes
}

// sieve counts the primes below end in another way, to check the result.
func sieve(end int) (primes int) {
	composite := make([]bool, end)
	for n := 2; n < end; n++ {
		if composite[n] {
			continue
		}
		primes++
		for multiple := n * n; multiple < end; multiple += n {
			composite[multiple] = true
		}
	}
	return primes
}
