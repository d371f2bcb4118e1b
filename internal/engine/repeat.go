package engine

import (
	"context"

	"github.com/allsum-go/allsum/internal/coll"
)

// A callCache holds collectives that Do has checked, so that one which is issued again
// and again is checked only once.
type callCache [1 << callCacheBits]cachedCall

const callCacheBits = 4

type cachedCall struct {
	// These are of the Call, and are all that its check depends on.
	head     int64
	dst, src coll.RefKey
	// The call is prepared. Between two runs its buffers have no Ptr, so that they can be collected.
	call [1]coll.Call
}

func (cache *callCache) entryFor(c *Call) *cachedCall {
	hash := (uint64(c.head) + c.dst.Key().Hash() + c.src.Key().Hash()<<1) * 0x9e3779b97f4a7c15
	return &cache[hash>>(64-callCacheBits)]
}

// cacheable reports whether the call is a collective with no other arguments than a cachedCall compares.
func (c *Call) cacheable() bool {
	const kinds = 1<<coll.Barrier | 1<<coll.AllReduce | 1<<coll.Reduce | 1<<coll.Broadcast | 1<<coll.AllGather |
		1<<coll.ReduceScatter | 1<<coll.AllToAll | 1<<coll.Gather | 1<<coll.Scatter
	return uint32(kinds)>>coll.Kind(c.head)&1 != 0
}

// doCacheable runs a single call that is cacheable.
func (g *Group) doCacheable(ctx context.Context, calls []Call) error {
	c := &calls[0]
	entry := g.checked.entryFor(c)
	call := &entry.call[0]
	ready := entry.reload(c)
	if ready && call.HasArrays() {
		ready = retain(call) == nil // if one is freed, refill says so
	}
	if !ready {
		if err := g.refill(entry, calls); err != nil {
			return err
		}
	}
	call.Confirm = false
	err := g.recordAndRun(ctx, entry.call[:])
	if call.HasArrays() {
		releaseArrays(call)
	}
	call.Dst.Ptr = nil
	call.Src.Ptr = nil
	return err
}

// reload gives the entry's buffers their Ptr again, and reports whether it is for that call.
func (entry *cachedCall) reload(c *Call) bool {
	if entry.head != c.head || entry.dst != c.dst.Key() || entry.src != c.src.Key() {
		return false
	}
	call := &entry.call[0]
	return c.dst.Reload(&call.Dst) && c.src.Reload(&call.Src)
}

// refill prepares a single call, and makes it the entry's.
func (g *Group) refill(entry *cachedCall, calls []Call) error {
	*entry = cachedCall{}
	if err := g.prepare(&g.batch, calls); err != nil {
		return err
	}
	c := &calls[0]
	*entry = cachedCall{head: c.head, dst: c.dst.Key(), src: c.src.Key(), call: [1]coll.Call(g.batch.calls)}
	g.batch.calls[0] = coll.Call{}
	return nil
}
