package engine

import "github.com/allsum-go/allsum/internal/coll"

// A callCache holds collectives that Do has checked, so that one which is issued again
// and again is checked only once. A check depends only on what is in a callKey.
type callCache [1 << callCacheBits]cachedCall

const callCacheBits = 4

type cachedCall struct {
	key callKey
	// The call is prepared. Between two runs its buffers have no Ptr, so that they can be collected.
	call [1]coll.Call
}

// A callKey identifies a Call that has no counts.
type callKey struct {
	head     int64
	dst, src coll.RefKey
}

func (cache *callCache) entryFor(key *callKey) *cachedCall {
	hash := (uint64(key.head) + key.dst.Hash() + key.src.Hash()<<1) * 0x9e3779b97f4a7c15
	return &cache[hash>>(64-callCacheBits)]
}

// cacheable reports whether a callKey says all about the call.
func (c *Call) cacheable() bool {
	const kinds = 1<<coll.Barrier | 1<<coll.AllReduce | 1<<coll.Reduce | 1<<coll.Broadcast | 1<<coll.AllGather |
		1<<coll.ReduceScatter | 1<<coll.AllToAll | 1<<coll.Gather | 1<<coll.Scatter
	return uint32(kinds)>>coll.Kind(c.head)&1 != 0
}

// prepareOne is prepare for a single call that is cacheable. The caller must release the entry.
func (g *Group) prepareOne(calls []Call) (*cachedCall, error) {
	c := &calls[0]
	key := callKey{c.head, c.dst.Key(), c.src.Key()}
	entry := g.checked.entryFor(&key)
	call := &entry.call[0]
	same := entry.key.head == key.head && entry.key.dst == key.dst && entry.key.src == key.src // faster than == on the keys
	if !same || !c.dst.Reload(&call.Dst) || !c.src.Reload(&call.Src) {
		*entry = cachedCall{}
		if err := g.prepare(&g.batch, calls); err != nil {
			return nil, err
		}
		entry.key = key
		*call = g.batch.calls[0]
		g.batch.calls[0] = coll.Call{}
		return entry, nil
	}
	if call.Dst.Block != nil || call.Src.Block != nil {
		if err := retain(call); err != nil {
			*entry = cachedCall{}
			return nil, g.job.argumentError(c.explain(err))
		}
	}
	call.Confirm = false
	return entry, nil
}

// release undoes prepareOne.
func (entry *cachedCall) release() {
	call := &entry.call[0]
	releaseArrays(call)
	call.Dst.Ptr = nil
	call.Src.Ptr = nil
}
