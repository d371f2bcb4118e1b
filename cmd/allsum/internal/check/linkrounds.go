package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
)

// A measureFunc is called at both ends of a transfer. Only the sender's sample is used.
type measureFunc func(context.Context, transfer, time.Duration) (netprobe.Sample, error)

// groupRounds has the ranks of a group run the rounds of a linkTest.
type groupRounds struct {
	group    *allsum.Group
	measure  measureFunc
	progress func(text string) // may be nil
	begun    int               // rounds
}

// run is called by all ranks. Only rank 0 needs a test with sets, and gets the result.
func (r *groupRounds) run(ctx context.Context, test linkTest) (linkResult, error) {
	if r.group.Rank() != 0 {
		return linkResult{}, r.follow(ctx)
	}
	result, err := test.drive(func(b batch) ([]measurement, error) {
		if _, err := broadcast(ctx, r.group, b); err != nil {
			return nil, err
		}
		return r.runBatch(ctx, b)
	})
	if err == nil {
		_, err = broadcast(ctx, r.group, batch{})
	}
	return result, err
}

// follow runs the batches that rank 0 sends, up to an empty one.
func (r *groupRounds) follow(ctx context.Context) error {
	for {
		b, err := broadcast(ctx, r.group, batch{})
		if err != nil || len(b.Rounds) == 0 {
			return err
		}
		if _, err := r.runBatch(ctx, b); err != nil {
			return err
		}
	}
}

// runBatch does this rank's part in a batch. On rank 0, it returns what all senders measured.
func (r *groupRounds) runBatch(ctx context.Context, b batch) ([]measurement, error) {
	rank := r.group.Rank()
	var mine []measurement
	for _, round := range b.Rounds {
		r.begun++
		if r.progress != nil {
			r.progress(fmt.Sprintf("links: step %d", r.begun))
		}
		for _, tr := range round {
			if tr.From != rank && tr.To != rank {
				continue
			}
			sample, err := r.measure(ctx, tr, b.Duration)
			if err != nil {
				return nil, err
			}
			if tr.From == rank {
				mine = append(mine, measurement{tr, sample})
			}
		}
		if err := r.group.Do(ctx, allsum.Barrier()); err != nil {
			return nil, err
		}
	}
	all, err := gather(ctx, r.group, mine)
	return slices.Concat(all...), err
}
