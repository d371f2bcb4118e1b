package check

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/allsum-go/allsum"
)

// errDamaged says that the check's own messages did not arrive as they were
// sent. Other ranks know it by its text, in the verdict.
var errDamaged = errors.New("a message between the ranks arrived damaged")

// share gives every rank each rank's value. The links are what is in question,
// so the values carry a checksum.
func share[T facts | outcome | gpuState](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	data, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	var messages [][]byte
	if err := g.Do(ctx, allsum.AllGatherBytes(&messages, binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))); err != nil {
		return nil, err
	}
	all := make([]T, len(messages))
	for rank, m := range messages {
		end := len(m) - crc32.Size
		if end < 0 || crc32.ChecksumIEEE(m[:end]) != binary.LittleEndian.Uint32(m[end:]) || json.Unmarshal(m[:end], &all[rank]) != nil {
			return nil, fmt.Errorf("%w: that of rank %d, on rank %d", errDamaged, rank, g.Rank())
		}
	}
	// Nobody goes on, or leaves, before all know that the others got the same.
	return all, g.Do(ctx, allsum.Barrier())
}
