package bench

import (
	"context"
	"runtime"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/lists"
)

// A benchmark is one rank's state while it measures. All ranks compute the same rows.
type benchmark struct {
	Plan
	program   *program
	sample    bool          // time each iteration too
	world     *allsum.Group // all ranks
	group     *allsum.Group // the ranks that this one makes the timed calls with; see Split
	stream    *gpu.Stream   // the group's, if its calls go through NCCL
	shownSize int           // ranks in the group of rank 0, which the rows describe
	roots     int           // ranks in the smallest group
	emit      func(Row)

	// The sweep in progress.
	arena conformance.Arena // its first half is for dst, and its second for src
	half  int               // elements in each half
	typ   elem.Type
	op    elem.Op
	root  int
	seed  uint64
}

// depth returns how many buffers of the largest size each half of the arena must hold.
// Sends and receives that are issued together cannot share a buffer, nor can any calls on a stream.
func (p *Plan) depth() int {
	if find(p.Program).pairwise() || p.Backend == NCCL {
		return p.AggIters
	}
	return 1
}

// run sweeps over the sizes for every type, operator and root.
func (b *benchmark) run(ctx context.Context) error {
	for _, b.typ = range b.Types {
		if err := b.allocate(); err != nil {
			return err
		}
		if err := b.sweepAll(ctx); err != nil {
			return err
		}
		if err := b.arena.Free(); err != nil {
			return err
		}
		b.arena = nil
		runtime.GC() // before the next type's memory is allocated
	}
	return nil
}

// allocate makes the arena for the current type. It writes to all host memory, so that no
// timed call takes a page fault, and none reads the kernel's shared page of zeros.
func (b *benchmark) allocate() (err error) {
	const align = 64 // elements, and so at least a cache line
	b.half = (b.MaxBytes*b.depth()/b.typ.Size()+b.Unalign)/align*align + align
	size := 2 * b.half * b.typ.Size()
	if b.Buffers == Slice {
		mem := make([]byte, size)
		clear(mem)
		b.arena = conformance.SliceArena(b.typ, mem)
		return nil
	}
	var array *allsum.Array[byte]
	if b.Register {
		array, err = gpu.AllocRegistered[byte](b.stream, size)
	} else {
		array, err = allsum.Alloc[byte](b.group, size)
	}
	clear(array.Host())
	b.arena = conformance.ArrayArena(b.typ, array)
	return err
}

// sweepAll sweeps for every operator and root that the program uses.
func (b *benchmark) sweepAll(ctx context.Context) error {
	ops := b.Ops
	if !b.program.kind.Reduces() {
		ops = ops[:1]
	}
	roots := []int{b.Root}
	if !b.program.kind.Rooted() {
		roots = []int{-1} // as nccl-tests shows it
	} else if b.Root == EachRoot {
		roots = lists.UpTo(b.roots)
	}
	for _, b.op = range ops {
		for _, b.root = range roots {
			if err := b.sweep(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweep warms up, and then gives out a row for each size.
func (b *benchmark) sweep(ctx context.Context) error {
	for bytes := range sizes(b.MinBytes, b.MaxBytes, 0, 2) {
		if err := b.newLoop(bytes, false, 1, 1).run(ctx, b.Warmups); err != nil {
			return err
		}
	}
	for cycle := 0; cycle < b.Cycles || b.Cycles == 0; cycle++ {
		for bytes := range b.sizes() {
			shape := b.program.shape(bytes, b.typ, b.shownSize, b.Spread)
			row := Row{Size: shape.total * b.typ.Size(), Count: shape.count, Type: typeName(b.typ), Op: b.program.redop(b.op), Root: b.root}
			for _, m := range row.Measures() {
				if err := b.measure(ctx, m, bytes, m == &row.InPlace); err != nil {
					return err
				}
				m.AlgBW, m.BusBW = b.program.bandwidths(row.Size, b.shownSize, m.Micros)
			}
			b.emit(row)
		}
	}
	return nil
}

// steps places an operation off elements into each half of the arena, and returns its
// steps. A step is the calls for one Do. Only hypercube takes more than one.
func (b *benchmark) steps(v conformance.Verifier, off int) [][]allsum.Call {
	dst := b.Unalign + off
	src := b.half + dst
	v.Place(dst, src)
	if b.program.name != hypercube {
		return [][]allsum.Call{v.Calls()}
	}
	rank, count := b.group.Rank(), v.N
	// parts returns the parts of dst of the aligned block of n ranks that includes member.
	parts := func(member, n int) allsum.Raw { return b.arena.View(dst+member/n*n*count, n*count) }
	var steps [][]allsum.Call
	if !v.InPlace {
		steps = append(steps, []allsum.Call{allsum.Send(b.arena.View(src, count), rank), allsum.Recv(parts(rank, 1), rank)})
	}
	for n := 1; n < b.group.Size(); n *= 2 {
		peer := rank ^ n
		steps = append(steps, []allsum.Call{allsum.Send(parts(rank, n), peer), allsum.Recv(parts(peer, n), peer)})
	}
	return steps
}

// maxSlots bounds the number of places in the arena that operations move through. It so
// bounds the number of prepared calls, which would otherwise fill the cache themselves.
const maxSlots = 256

// newLoop prepares iterations of agg operations each. Successive operations move through
// the arena, as in nccl-tests, so that they do not find their data in a cache.
func (b *benchmark) newLoop(bytes int, inPlace bool, iters, agg int) *loop {
	shape := b.program.shape(bytes, b.typ, b.group.Size(), b.Spread)
	c := conformance.Case{Kind: b.program.kind, Type: b.typ, Root: max(b.root, 0), N: shape.count}
	c.InPlace = inPlace && !b.program.noInPlace
	if c.Kind.Reduces() {
		c.Op = b.op
	}
	b.seed++
	v := conformance.NewVerifier(c, b.group.Rank(), shape.ranks, coll.Mix(0, b.seed), shape.between, b.arena)

	// The slots are counted by the size asked for, which is the same on all ranks, so that all loops are alike.
	slots := b.MaxBytes * b.depth() / max(bytes, 1)
	slots = max(min(slots, max(maxSlots, agg)), 1)
	l := &loop{world: b.world, group: b.group, stream: b.stream, blocking: b.Blocking, useGraph: b.Graphs > 0, verifier: v}
	for iter := range min(iters, max(slots/agg, 1)) {
		stepsOf := func(i int) [][]allsum.Call { return b.steps(v, (iter*agg+i)%slots*shape.total) }
		together := stepsOf(0)
		for i := 1; i < agg; i++ {
			for step, calls := range stepsOf(i) {
				together[step] = append(together[step], calls...)
			}
		}
		l.perIter = len(together)
		l.steps = append(l.steps, together...)
	}
	return l
}
