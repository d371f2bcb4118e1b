package gpu

import (
	"slices"

	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A plan is a list of calls, translated into launches that run one after another.
type plan struct {
	rank, size int
	keepEmpty  bool // empty sends and receives are launched too, for the sake of their connections

	ops      []nccl.Op
	copies   []localCopy
	launches []launch
}

// A launch is one NCCL group, and the copies that stand for what this rank sends to
// itself. It has the plan's ops and copies from the previous launch's ends to its own.
type launch struct {
	opsEnd, copiesEnd int
	shape             uint64 // a hash of its ops other than sends and receives, or 0; see connections
}

type localCopy struct {
	dst, src uintptr
	size     int
}

func (p *plan) reset() {
	p.keepEmpty = false
	p.ops = p.ops[:0]
	p.copies = p.copies[:0]
	p.launches = p.launches[:0]
}

// endLaunch makes a launch of all that was added since the last one.
func (p *plan) endLaunch() {
	var last launch
	if len(p.launches) > 0 {
		last = p.launches[len(p.launches)-1]
	}
	next := launch{opsEnd: len(p.ops), copiesEnd: len(p.copies)}
	if next.opsEnd == last.opsEnd && next.copiesEnd == last.copiesEnd {
		return
	}
	for _, o := range p.ops[last.opsEnd:] {
		if directionOf(&o) != 0 {
			continue
		}
		next.shape = coll.Mix(next.shape, uint64(o.Peer)<<24|uint64(o.Func)<<16|uint64(o.Type)<<8|uint64(o.Op))
		next.shape = coll.Mix(next.shape, uint64(o.Count))
	}
	p.launches = append(p.launches, next)
}

// addP2P adds the sends and receives on the GPU among calls.
func (p *plan) addP2P(calls []coll.Call) {
	isOwnRecv := func(c coll.Call) bool { return c.Kind == coll.Recv && c.Root == p.rank && c.OnGPU }
	ownRecvs := calls // those that no send has been copied to are among these
	for i := range calls {
		switch c := &calls[i]; {
		case !c.OnGPU:
		case c.Kind == coll.Send && c.Root == p.rank:
			next := slices.IndexFunc(ownRecvs, isOwnRecv)
			p.copy(ownRecvs[next].Dst, c.Src)
			ownRecvs = ownRecvs[next+1:]
		case c.Kind == coll.Send:
			p.send(c.Src, c.Root)
		case c.Kind == coll.Recv:
			p.recv(c.Dst, c.Root)
		}
	}
}

// addCollective adds a collective on the GPU. Those that NCCL lacks, or has only in
// recent versions, are made of sends and receives.
func (p *plan) addCollective(c *coll.Call) {
	switch c.Kind {
	case coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter:
		p.native(nativeFuncs[c.Kind], c)
	case coll.AllGatherV:
		p.allGatherV(c)
	case coll.ReduceScatterV:
		p.reduceScatterV(c)
	case coll.Gather, coll.GatherV:
		p.gather(c)
	case coll.Scatter, coll.ScatterV:
		p.scatter(c)
	case coll.AllToAll, coll.AllToAllV:
		p.allToAll(c)
	}
}

// madeOfMessages reports whether addCollective makes a kind of sends and receives.
func madeOfMessages(k coll.Kind) bool {
	const set = 1<<coll.Gather | 1<<coll.GatherV | 1<<coll.Scatter | 1<<coll.ScatterV | 1<<coll.AllToAll | 1<<coll.AllToAllV
	return uint32(set)>>k&1 != 0
}

var nativeFuncs = [...]nccl.Func{
	coll.AllReduce: nccl.AllReduce, coll.Reduce: nccl.Reduce, coll.Broadcast: nccl.Broadcast,
	coll.AllGather: nccl.AllGather, coll.ReduceScatter: nccl.ReduceScatter,
}

func (p *plan) native(f nccl.Func, c *coll.Call) {
	dst, src := c.Dst.Addr(), c.Src.Addr()
	// Ranks other than the root lack one buffer. NCCL does not use it, but may check the pointer.
	if dst == 0 {
		dst = src
	} else if src == 0 {
		src = dst
	}
	p.add(nccl.Op{Func: f, Type: c.Type, Op: c.Op, Peer: c.Root, Count: c.Count, Dst: dst, Src: src})
}

// allGatherV broadcasts each part, so that a long one is sent by its owner only once.
func (p *plan) allGatherV(c *coll.Call) {
	dst := parts{buf: c.Dst, counts: c.Counts}
	for r := range p.size {
		part := dst.next(r)
		src := part.Addr()
		if r == p.rank {
			src = c.Src.Addr()
		}
		p.add(nccl.Op{Func: nccl.Broadcast, Type: c.Type, Peer: r, Count: part.Len, Dst: part.Addr(), Src: src})
	}
}

// reduceScatterV reduces each part to its owner. Equal parts go to NCCL's own
// reduce-scatter instead, which is faster, and may round differently.
func (p *plan) reduceScatterV(c *coll.Call) {
	if slices.Min(c.Counts) == slices.Max(c.Counts) {
		p.add(nccl.Op{Func: nccl.ReduceScatter, Type: c.Type, Op: c.Op, Count: c.Dst.Len, Dst: c.Dst.Addr(), Src: c.Src.Addr()})
		return
	}
	src := parts{buf: c.Src, counts: c.Counts}
	for r := range p.size {
		part := src.next(r)
		dst := part.Addr() // as in native
		if r == p.rank {
			dst = c.Dst.Addr()
		}
		p.add(nccl.Op{Func: nccl.Reduce, Type: c.Type, Op: c.Op, Peer: r, Count: part.Len, Dst: dst, Src: part.Addr()})
	}
}

func (p *plan) gather(c *coll.Call) {
	if p.rank != c.Root {
		p.send(c.Src, c.Root)
		return
	}
	dst := parts{buf: c.Dst, counts: c.Counts, each: c.Count}
	for r := range p.size {
		part := dst.next(r)
		if r == p.rank {
			p.copy(part, c.Src)
		} else {
			p.recv(part, r)
		}
	}
}

func (p *plan) scatter(c *coll.Call) {
	if p.rank != c.Root {
		p.recv(c.Dst, c.Root)
		return
	}
	src := parts{buf: c.Src, counts: c.Counts, each: c.Count}
	for r := range p.size {
		part := src.next(r)
		if r == p.rank {
			p.copy(c.Dst, part)
		} else {
			p.send(part, r)
		}
	}
}

func (p *plan) allToAll(c *coll.Call) {
	dst := parts{buf: c.Dst, counts: c.Counts, each: c.Count}
	src := parts{buf: c.Src, counts: c.SrcCounts, each: c.Count}
	for r := range p.size {
		in, out := dst.next(r), src.next(r)
		if r == p.rank {
			p.copy(in, out)
		} else {
			p.send(out, r)
			p.recv(in, r)
		}
	}
}

func (p *plan) send(src coll.Buf, to int) {
	p.add(nccl.Op{Func: nccl.Send, Type: src.Type, Peer: to, Count: src.Len, Src: src.Addr()})
}

// recv ignores a message from this rank, for which the sending side adds a copy.
func (p *plan) recv(dst coll.Buf, from int) {
	if from != p.rank {
		p.add(nccl.Op{Func: nccl.Recv, Type: dst.Type, Peer: from, Count: dst.Len, Dst: dst.Addr()})
	}
}

// add drops or keeps an empty op, as does every other rank that takes part in it.
func (p *plan) add(o nccl.Op) {
	// For some counts, NCCL's kernel for the average of a single rank leaves out the last elements.
	if o.Op == elem.Avg && p.size == 1 {
		o.Op = elem.Sum
	}
	switch {
	case o.Count > 0:
		p.ops = append(p.ops, o)
	case p.keepEmpty && directionOf(&o) != 0:
		o.Dst, o.Src = 0, 0 // an empty part may lie just past its buffer
		p.ops = append(p.ops, o)
	}
}

func (p *plan) copy(dst, src coll.Buf) {
	if src.Len > 0 && dst.Addr() != src.Addr() {
		p.copies = append(p.copies, localCopy{dst.Addr(), src.Addr(), src.Size()})
	}
}

// parts walks a buffer that holds a part for each rank, end to end.
type parts struct {
	buf    coll.Buf
	counts []int
	each   int // the length of every part, if there are no counts
	offset int // of the next part, in elements
}

// next returns the part of rank r, which must be one more than the last time.
func (p *parts) next(r int) coll.Buf {
	n := p.each
	if p.counts != nil {
		n = p.counts[r]
	}
	p.offset += n
	return p.buf.Slice(p.offset-n, p.offset)
}
