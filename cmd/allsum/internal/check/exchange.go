package check

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// errDamaged says that the check's own messages did not arrive as they were
// sent. Other ranks know it by its text, in the verdict.
var errDamaged = errors.New("a message between the ranks arrived damaged")

// A message is what ranks tell each other.
type message interface {
	greeting | outcome | gpuState | netprobe.Station | account | conclusion | *health | schedule | []result | []report.Finding
}

// seal adds a checksum, since the links are what is in question.
func seal[T message](value T) []byte {
	data, _ := json.Marshal(value) // if it fails, so does unseal
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

func unseal[T message](data []byte, value *T) bool {
	end := len(data) - crc32.Size
	return end >= 0 && crc32.ChecksumIEEE(data[:end]) == binary.LittleEndian.Uint32(data[end:]) && json.Unmarshal(data[:end], value) == nil
}

func unsealAll[T message](g *allsum.Group, messages [][]byte) ([]T, error) {
	all := make([]T, len(messages))
	for rank, m := range messages {
		if !unseal(m, &all[rank]) {
			return nil, fmt.Errorf("%w: that of rank %d, on rank %d", errDamaged, rank, g.Rank())
		}
	}
	return all, nil
}

// share gives every rank each rank's value.
func share[T message](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	var messages [][]byte
	if err := g.Do(ctx, allsum.AllGatherBytes(&messages, seal(mine))); err != nil {
		return nil, err
	}
	all, err := unsealAll[T](g, messages)
	if err != nil {
		return nil, err
	}
	// Nobody goes on, or leaves, before all know that the others got the same.
	return all, barrier(ctx, g)
}

// mostCollected is in bytes, and many times the facts of the largest job.
const mostCollected = 512 << 20

// collect gives rank 0 each rank's value, and the others nil.
func collect[T message](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	data, lengths, total := seal(mine), make([]int, g.Size()), 0
	if err := g.Do(ctx, allsum.AllGather(lengths, []int{len(data)})); err != nil {
		return nil, err
	}
	for _, n := range lengths {
		if total += n; n < 0 || n > mostCollected {
			return nil, fmt.Errorf("%w: a length of %d, on rank %d", errDamaged, n, g.Rank())
		}
	}
	if total > mostCollected {
		return nil, fmt.Errorf("the ranks have %d MiB for rank 0, and the limit is %d MiB", total>>20, mostCollected>>20)
	}
	if g.Rank() != 0 {
		return nil, g.Do(ctx, allsum.GatherV(nil, data, lengths, 0))
	}
	all, messages := make([]byte, total), make([][]byte, len(lengths))
	if err := g.Do(ctx, allsum.GatherV(all, data, lengths, 0)); err != nil {
		return nil, err
	}
	for rank, n := range lengths {
		messages[rank], all = all[:n], all[n:]
	}
	return unsealAll[T](g, messages)
}

// tell gives every rank the value of rank 0.
func tell[T message](ctx context.Context, g *allsum.Group, value T) (told T, err error) {
	data := seal(value)
	if err := g.Do(ctx, allsum.BroadcastBytes(&data, 0)); err != nil {
		return told, err
	}
	if !unseal(data, &told) {
		return told, fmt.Errorf("%w: that of rank 0, on rank %d", errDamaged, g.Rank())
	}
	return told, barrier(ctx, g)
}

func barrier(ctx context.Context, g *allsum.Group) error { return g.Do(ctx, allsum.Barrier()) }
