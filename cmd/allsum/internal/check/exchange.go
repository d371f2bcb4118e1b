package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/wire"
)

// The ranks exchange their results by the collectives in this file. Each takes any
// value that JSON can hold, and sends it with a checksum, since the links that carry
// it are under test. An error for a wrong checksum wraps [wire.ErrDamaged].

// allGather gives every rank each rank's value.
func allGather[T any](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	all, err := wire.AllGather(func(message []byte) (messages [][]byte, err error) {
		err = g.Do(ctx, allsum.AllGatherBytes(&messages, message))
		return messages, err
	}, mine)
	if err != nil {
		return nil, atReceiver(g.Rank(), err)
	}
	// No rank goes on, or leaves, until all know that the others got the values intact.
	return all, g.Do(ctx, allsum.Barrier())
}

// maxGathered is the most bytes that rank 0 accepts in one gather. It is many
// times the size of the facts of the largest job.
const maxGathered = 512 << 20

// gather gives rank 0 each rank's value, and the other ranks nil.
func gather[T any](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	message, err := wire.Marshal(mine)
	if err != nil {
		return nil, err
	}
	lengths := make([]int, g.Size())
	if err := g.Do(ctx, allsum.AllGather(lengths, []int{len(message)})); err != nil {
		return nil, err
	}
	total := 0
	for _, n := range lengths {
		if n < 0 || n > maxGathered {
			return nil, atReceiver(g.Rank(), fmt.Errorf("%w: a length of %d", wire.ErrDamaged, n))
		}
		total += n
	}
	if total > maxGathered {
		return nil, fmt.Errorf("the ranks have %d MiB for rank 0, and the limit is %d MiB", total>>20, maxGathered>>20)
	}
	if g.Rank() != 0 {
		return nil, g.Do(ctx, allsum.GatherV(nil, message, lengths, 0))
	}
	received := make([]byte, total)
	if err := g.Do(ctx, allsum.GatherV(received, message, lengths, 0)); err != nil {
		return nil, err
	}
	messages := make([][]byte, len(lengths))
	for rank, n := range lengths {
		messages[rank], received = received[:n], received[n:]
	}
	all, err := wire.UnmarshalAll[T](messages)
	return all, atReceiver(0, err)
}

// scatter gives each rank its own of rank 0's values. The other ranks pass nil.
func scatter[T any](ctx context.Context, g *allsum.Group, values []T) (mine T, err error) {
	var messages []byte
	lengths := make([]int, g.Size())
	for rank, value := range values {
		message, err := wire.Marshal(value)
		if err != nil {
			return mine, err
		}
		messages = append(messages, message...)
		lengths[rank] = len(message)
	}
	if lengths, err = broadcast(ctx, g, lengths); err != nil {
		return mine, err
	}
	received := make([]byte, lengths[g.Rank()])
	if err := g.Do(ctx, allsum.ScatterV(received, messages, lengths, 0)); err != nil {
		return mine, err
	}
	mine, err = wire.Unmarshal[T](received)
	return mine, atReceiver(g.Rank(), err)
}

// broadcast gives every rank the value of rank 0.
func broadcast[T any](ctx context.Context, g *allsum.Group, value T) (received T, err error) {
	message, err := wire.Marshal(value)
	if err != nil {
		return received, err
	}
	if err := g.Do(ctx, allsum.BroadcastBytes(&message, 0)); err != nil {
		return received, err
	}
	if received, err = wire.Unmarshal[T](message); err != nil {
		return received, atReceiver(g.Rank(), fmt.Errorf("%w: that of rank 0", err))
	}
	return received, g.Do(ctx, allsum.Barrier()) // as in allGather
}

// atReceiver adds the receiving rank to the error for a damaged message. It returns
// any other error, or nil, as it is.
func atReceiver(rank int, err error) error {
	if _, isVerdict := errors.AsType[*allsum.Error](err); isVerdict || !errors.Is(err, wire.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w, on rank %d", err, rank)
}
