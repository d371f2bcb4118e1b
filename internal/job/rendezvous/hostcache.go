package rendezvous

import (
	"bytes"
	"context"

	"github.com/allsum-go/allsum/store"
)

// A long table crosses the network once for each host. The host's lowest rank
// puts it on a shelf in the memory that its ranks share, and tells the others
// where, through the store. Whatever goes wrong with that, they still have the
// store's table; and the shelf's is sealed like it, so it needs no trust.

// Memory is what the ranks of a host share. The methods are those of shm.Heap.
type Memory interface {
	Reserve(size int) (base uint64, err error)
	Map(base uint64, size int) ([]byte, error)
	Unmap(base uint64, mem []byte, discard bool) error
	Vacant(base uint64, size int) bool
}

// longTable is the most bytes that cost the store less than a shelf does.
const longTable = 1 << 10

// readers returns the lowest rank of each host on which several share memory.
func readers(cards []RankInfo) map[uint64]int {
	first, several := map[uint64]int{}, map[uint64]int{}
	for rank, c := range cards {
		if lowest, ok := first[c.Host]; ok && c.Shm {
			several[c.Host] = lowest
		} else if c.Shm {
			first[c.Host] = rank
		}
	}
	return several
}

// table returns the job's table, and whether the chair has sealed it. Reader is
// the rank that reads it for this host, or nil.
func (a *attendee) table(ctx context.Context, client *store.Client, reader *int) (table []byte, ok bool, err error) {
	at := a.job.attempt
	if reader != nil && *reader != a.Rank {
		place, err := a.sealed(ctx, client, at.shelf(*reader))
		if table, ok := at.secret.Verify(at.table(), unshelve(a.Memory(), place)); ok || err != nil {
			return table, ok, err
		}
	}
	sealed, err := client.Get(ctx, at.table())
	if err == nil && reader != nil && *reader == a.Rank {
		key := at.shelf(a.Rank)
		err = client.Set(ctx, key, at.secret.Sign(key, shelve(a.Memory(), sealed)))
	}
	table, ok = at.secret.Verify(at.table(), sealed)
	return table, ok, err
}

// shelve returns the place of a copy of data, or nil if it cannot make one.
func shelve(m Memory, data []byte) (place []byte) {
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

// unshelve returns what is at a place, or nil.
func unshelve(m Memory, place []byte) []byte {
	r := &unpacker{rest: place}
	base, size := uint64(r.int(0, 1<<62)), r.int(1, store.MaxValueLen)
	if m == nil || r.failed || m.Vacant(base+uint64(size)-1, 1) { // to read past the memory's end would be fatal
		return nil
	}
	mem, err := m.Map(base, size)
	if err != nil {
		return nil
	}
	data := bytes.Clone(mem)
	_ = m.Unmap(base, mem, false) // as above
	return data
}
