// Package conformance verifies a group's collectives against a plain sequential
// reference. It makes its calls through the public API, so one suite tests every backend, in the
// tests and in allsum check.
package conformance

import (
	"fmt"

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

// needsCPU reports whether NCCL or allsum's GPU kernels lack the case's reduction.
// Such a case always runs on slices, which work in every group.
func (c Case) needsCPU() bool {
	return c.Kind.Reduces() && (!c.Op.InNCCL(c.Type) || !c.Op.InCUDA(c.Type))
}

var kinds = []coll.Kind{
	coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll, coll.Gather,
	coll.Scatter, coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.AllToAllV, coll.Send,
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

// Quick returns what a health check runs: every collective at every edge length,
// every type with every collective and operator, and long calls of about so many
// elements. A large group gets fewer of the calls whose cost grows with its size.
func Quick(size, elements int) []Case {
	l := list{size: size}
	lengths := edgeLengths(size)
	for t, typ := range elem.Types {
		ops := typ.Ops()
		for k, kind := range kinds {
			op := ops[(t+k)%len(ops)]
			turn := (t + k) % len(elem.Types)
			if size <= 16 || !hasParts(kind) {
				l.add(kind, typ, op, lengths[turn%len(lengths)])
			} else if turn < 3 {
				l.add(kind, typ, op, turn*turn)
			}
		}
		for _, op := range ops {
			l.add(coll.AllReduce, typ, op, 131)
		}
		switch typ {
		case elem.Float32:
			for _, kind := range kinds {
				l.addLong(kind, typ, elem.Sum, elements)
			}
		case elem.BFloat16:
			l.addLong(coll.AllReduce, typ, elem.Sum, elements)
		}
	}
	return l.cases
}

// Full returns every collective with every type, operator and edge length; every
// root; and calls that are long enough to be pipelined in many slices.
func Full(size int) []Case {
	l := list{size: size}
	for t, typ := range elem.Types {
		for k, kind := range kinds {
			ops := typ.Ops()
			if !kind.Reduces() {
				ops = ops[:1]
			}
			for _, n := range append(edgeLengths(size), 1031) {
				for _, op := range ops {
					l.add(kind, typ, op, n)
				}
			}
			// Sizes on both sides of where the algorithm changes.
			l.addLong(kind, typ, ops[(t+k)%len(ops)], (3001<<((t+k)%8))/typ.Size())
			if typ == elem.Float32 || typ == elem.BFloat16 && kind.Reduces() {
				l.addLong(kind, typ, elem.Sum, (5<<20)/typ.Size()+3)
			}
			if typ == elem.Int32 && hasRoot(kind) {
				l.addEachRoot(kind, typ)
			}
		}
	}
	return l.cases
}

func (l *list) addEachRoot(kind coll.Kind, typ elem.Type) {
	for root := range l.size {
		for _, n := range []int{l.size + 1, 40_003} {
			l.addLong(kind, typ, elem.Sum, n)
			l.cases[len(l.cases)-1].Root = root
		}
	}
}
