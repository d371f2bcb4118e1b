// Package conformance verifies a group's collectives against a plain sequential
// reference. It uses the public API, so one suite judges every backend, in the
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
	// N is the elements in the vector, or in each part. Where parts differ, it
	// is the most.
	N       int
	InPlace bool
	Skew    int // elements by which the buffers miss a cache line's start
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

var kinds = []coll.Kind{
	coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll, coll.Gather,
	coll.Scatter, coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.AllToAllV, coll.Send,
}

func hasParts(k coll.Kind) bool {
	return k != coll.AllReduce && k != coll.Reduce && k != coll.Broadcast && k != coll.Send
}

// A list collects cases, and varies from one to the next what it is not told.
type list struct {
	size  int
	cases []Case
}

func (l *list) add(kind coll.Kind, typ elem.Type, op elem.Op, n int) {
	choice := coll.Mix(1, uint64(len(l.cases))) >> 8
	c := Case{Kind: kind, Type: typ, N: n, Skew: int(choice % 4)}
	c.InPlace = choice>>2&1 == 1 && kind != coll.AllToAll && kind != coll.AllToAllV && kind != coll.Send
	if kind.Reduces() {
		c.Op = op
	}
	if kind.Rooted() || kind == coll.Send {
		c.Root = int(choice>>3) % l.size
	}
	l.cases = append(l.cases, c)
}

// long adds a case with about so many elements in its larger buffer.
func (l *list) long(kind coll.Kind, typ elem.Type, op elem.Op, elements int) {
	if hasParts(kind) {
		elements = (elements + l.size - 1) / l.size
	}
	l.add(kind, typ, op, elements)
}

// awkward returns the short lengths at which algorithms go wrong.
func awkward(size int) []int { return []int{0, 1, max(size-1, 2), 37} }

// Quick returns what a health check runs: every collective at every awkward
// length, every type with every collective and operator, and long calls of
// about so many elements. It thins out the calls that cost a large group most.
func Quick(size, elements int) []Case {
	l, lengths := list{size: size}, awkward(size)
	for t, typ := range elem.Types {
		for k, kind := range kinds {
			op, turn := elem.Ops[(t+k)%len(elem.Ops)], (t+k)%len(elem.Types)
			if size <= 16 || !hasParts(kind) {
				l.add(kind, typ, op, lengths[turn%len(lengths)])
			} else if turn < 3 {
				l.add(kind, typ, op, turn*turn)
			}
		}
		for _, op := range elem.Ops {
			l.add(coll.AllReduce, typ, op, 131)
		}
		switch typ {
		case elem.Float32:
			for _, kind := range kinds {
				l.long(kind, typ, elem.Sum, elements)
			}
		case elem.BFloat16:
			l.long(coll.AllReduce, typ, elem.Sum, elements)
		}
	}
	return l.cases
}

// Full returns every collective with every type, operator and awkward length;
// every root; and calls long enough for many slices.
func Full(size int) []Case {
	l := list{size: size}
	for t, typ := range elem.Types {
		for k, kind := range kinds {
			for _, n := range append(awkward(size), 1031) {
				for _, op := range elem.Ops {
					if kind.Reduces() || op == elem.Sum {
						l.add(kind, typ, op, n)
					}
				}
			}
			// Sizes on both sides of where the algorithm changes.
			l.long(kind, typ, elem.Ops[(t+k)%len(elem.Ops)], (3001<<((t+k)%8))/typ.Size())
			if typ == elem.Float32 || typ == elem.BFloat16 && kind.Reduces() {
				l.long(kind, typ, elem.Sum, (5<<20)/typ.Size()+3)
			}
			for root := 0; typ == elem.Int32 && root < size && (kind.Rooted() || kind == coll.Send); root++ {
				for _, n := range []int{size + 1, 40_003} {
					l.long(kind, typ, elem.Sum, n)
					l.cases[len(l.cases)-1].Root = root
				}
			}
		}
	}
	return l.cases
}
