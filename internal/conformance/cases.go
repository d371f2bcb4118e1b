// Package conformance verifies a group's collectives against a plain sequential
// reference. It makes its calls through the public API, so one suite tests every backend, in the
// tests and in allsum check.
package conformance

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Case is one call to verify. The kind Send stands for a ring, in which each
// rank sends to the one Root+1 places ahead and receives from the one as far behind.
type Case struct {
	Kind coll.Kind
	Type elem.Type
	Op   elem.Op
	Root int
	// N is the number of elements in the vector, or in each rank's part. Where
	// the parts differ in length, it is the longest.
	N       int
	InPlace bool
	Unalign int // elements from the start of a cache line to that of each buffer
}

func (c Case) String() string {
	text := coll.Signature{Kind: c.Kind, Type: c.Type, Op: c.Op, Root: c.Root, Count: c.N}.String()
	switch {
	case c.Kind == coll.Send:
		return fmt.Sprintf("send and recv(%d x %v, to rank+%d)", c.N, c.Type, c.Root+1)
	case c.InPlace:
		return text + " in place"
	}
	return text
}

// beyondNCCL reports whether NCCL lacks the case's reduction.
func (c Case) beyondNCCL() bool { return c.Kind.Reduces() && !c.Op.InNCCL(c.Type) }

var kinds = []coll.Kind{
	coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll, coll.Gather,
	coll.Scatter, coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.ReduceScatterV, coll.AllToAllV, coll.Send,
}

// hasRoot reports whether a Case of this kind uses its Root.
func hasRoot(k coll.Kind) bool { return k.Rooted() || k == coll.Send }

// hasParts reports whether one of the buffers has a part for each rank.
func hasParts(k coll.Kind) bool {
	return k != coll.AllReduce && k != coll.Reduce && k != coll.Broadcast && k != coll.Send
}

// A list collects cases. It varies their alignment, their root and whether they
// work in place, pseudo-randomly and in the same way on all ranks.
type list struct {
	size  int // ranks in the group
	cases []Case
}

func (l *list) add(kind coll.Kind, typ elem.Type, op elem.Op, n int) {
	random := coll.Mix(1, uint64(len(l.cases))) >> 8
	c := Case{Kind: kind, Type: typ, N: n, Unalign: int(random % 4)}
	if kind != coll.AllToAll && kind != coll.AllToAllV && kind != coll.Send {
		c.InPlace = random>>2&1 == 1
	}
	if kind.Reduces() {
		c.Op = op
	}
	if hasRoot(kind) {
		c.Root = int(random>>3) % l.size
	}
	l.cases = append(l.cases, c)
}

// addLong adds a case with about so many elements in its larger buffer.
func (l *list) addLong(kind coll.Kind, typ elem.Type, op elem.Op, elements int) {
	if hasParts(kind) {
		elements = (elements + l.size - 1) / l.size
	}
	l.add(kind, typ, op, elements)
}

// edgeLengths returns the short lengths at which algorithms tend to go wrong.
func edgeLengths(size int) []int { return []int{0, 1, max(size-1, 2), 37} }

// batched returns the cases in an order that makes few batches.
func (l *list) batched() []Case {
	key := func(c Case) int {
		if c.beyondNCCL() {
			return 2*int(c.Type) + 1
		}
		return 2 * int(c.Type)
	}
	slices.SortStableFunc(l.cases, func(a, b Case) int { return key(a) - key(b) })
	return l.cases
}

// Quick returns what a health check runs: every collective at every edge length and with
// several types, every type with its operators, and long calls of about so many
// elements. A large group gets fewer of the calls whose cost grows with its size.
func Quick(size, elements int) []Case {
	l := list{size: size}
	lengths := edgeLengths(size)
	for t, typ := range elem.Types {
		ops := typ.Ops()
		for k, kind := range kinds {
			op := ops[(t+2*k)%len(ops)]
			turn := (t + k) % len(elem.Types)
			switch costly := size > 16 && hasParts(kind); {
			case costly && turn < 3:
				l.add(kind, typ, op, turn*turn)
			case !costly && turn <= len(lengths):
				l.add(kind, typ, op, lengths[turn%len(lengths)])
			}
		}
		for i, op := range ops {
			// All integers leave their bitwise operators to the kernels of Bool, so one of those will do.
			if typ == elem.Bool || op.KernelType(typ) != elem.Bool || i%3 == t%3 {
				l.add(coll.AllReduce, typ, op, 131)
			}
		}
	}
	for _, kind := range kinds {
		if kind != coll.ReduceScatterV { // it would load the links just as ReduceScatter does
			l.addLong(kind, elem.Float32, elem.Sum, elements)
		}
	}
	l.addLong(coll.AllReduce, elem.BFloat16, elem.Sum, elements)
	return l.batched()
}

// Full returns every collective with every type at every edge length, and with every type and
// operator; every root; and calls that are long enough to be pipelined in many slices.
func Full(size int) []Case {
	l := list{size: size}
	for t, typ := range elem.Types {
		for k, kind := range kinds {
			ops := typ.Ops()
			if !kind.Reduces() {
				ops = ops[:1]
			}
			for i, n := range edgeLengths(size) {
				l.add(kind, typ, ops[(t+k+i)%len(ops)], n)
			}
			for _, op := range ops {
				l.addLong(kind, typ, op, 1031)
			}
			// Sizes on both sides of where the algorithm changes. The types take turns at them.
			if turn := (t + 2*k) % len(elem.Types); turn < 8 || kind == coll.AllReduce {
				l.addLong(kind, typ, ops[(t+k)%len(ops)], (3001<<(turn%8))/typ.Size())
			}
		}
	}
	for k, kind := range kinds {
		types := []elem.Type{[...]elem.Type{elem.Float32, elem.Complex128, elem.Int8}[k%3]}
		if kind.Reduces() {
			types = append(types, elem.BFloat16) // its partial results are wider
		}
		for _, typ := range types {
			l.addLong(kind, typ, elem.Sum, (5<<20)/typ.Size()+3)
		}
		if hasRoot(kind) {
			l.addEachRoot(kind, elem.Int32)
		}
	}
	return l.batched()
}

func (l *list) addEachRoot(kind coll.Kind, typ elem.Type) {
	for root := range l.size {
		for _, n := range []int{l.size + 1, 40_003} {
			l.addLong(kind, typ, elem.Sum, n)
			l.cases[len(l.cases)-1].Root = root
		}
	}
}
