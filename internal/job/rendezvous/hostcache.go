package rendezvous

import (
	"bytes"
	"context"

	"github.com/allsum-go/allsum/store"
)

// The host cache makes a long table cross the network once for each host, and not
// once for each rank. The host's lowest rank, its reader, copies the table into the
// host's shared memory, and tells the other ranks the location through the store.
// If any of that fails, they read the table from the store. The copy keeps the
// coordinator's signature, so nobody has to trust the reader.

// Memory is the memory that the ranks of a host share. The methods are those of shm.Heap.
type Memory interface {
	Reserve(size int) (base uint64, err error)
	Map(base uint64, size int) ([]byte, error)
	Unmap(base uint64, mem []byte, discard bool) error
}

// maxUncachedTable is the length up to which sending the table to each rank costs
// the store less than the host cache does.
const maxUncachedTable = 1 << 10

// tableReaders returns the lowest rank of each host on which several ranks share memory.
func tableReaders(infos []RankInfo) map[uint64]int {
	lowest, readers := map[uint64]int{}, map[uint64]int{}
	for rank, info := range infos {
		if !info.Shm {
			continue
		}
		if first, ok := lowest[info.Host]; ok {
			readers[info.Host] = first
		} else {
			lowest[info.Host] = rank
		}
	}
	return readers
}

// fetchTable returns the job's table, and whether it has the coordinator's signature.
// Reader is the rank that reads it for this host, or nil if each rank reads it itself.
func (p *participant) fetchTable(ctx context.Context, client storeClient, reader *int) (table []byte, verified bool, err error) {
	a := p.job.attempt
	isReader := reader != nil && *reader == p.Rank
	if reader != nil && !isReader {
		location, err := p.pollSigned(ctx, client, a.cacheKey(*reader))
		if err != nil {
			return nil, false, err
		}
		if table, ok := a.secret.Verify(a.tableKey(), readCache(p.Memory(), location)); ok {
			return table, true, nil
		}
	}
	signed, err := client.Get(ctx, a.tableKey())
	if err == nil && isReader {
		err = a.setSigned(ctx, client, a.cacheKey(p.Rank), writeCache(p.Memory(), signed))
	}
	table, verified = a.secret.Verify(a.tableKey(), signed)
	return table, verified, err
}

// writeCache copies data into shared memory, and returns its location. It returns
// nil if it cannot.
func writeCache(m Memory, data []byte) (location []byte) {
	if m == nil || len(data) == 0 {
		return nil
	}
	base, err := m.Reserve(len(data))
	if err != nil {
		return nil
	}
	mem, err := m.Map(base, len(data))
	if err != nil {
		return nil
	}
	copy(mem, data)
	_ = m.Unmap(base, mem, false) // it fails only on memory that is not mapped
	return appendInts(nil, int(base), len(data))
}

// readCache returns a copy of the data at a location, or nil.
func readCache(m Memory, location []byte) []byte {
	r := &unpacker{rest: location}
	base := uint64(r.int(0, 1<<62))
	size := r.int(1, store.MaxValueLen)
	if m == nil || r.failed {
		return nil
	}
	mem, err := m.Map(base, size)
	if err != nil {
		return nil
	}
	data := bytes.Clone(mem)
	_ = m.Unmap(base, mem, false) // it fails only on memory that is not mapped
	return data
}
