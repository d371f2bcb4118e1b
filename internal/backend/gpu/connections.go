package gpu

import "github.com/allsum-go/allsum/internal/backend/gpu/nccl"

// connections records what NCCL has connected. NCCL connects on first use, and blocks
// until the peers do the same.
//
// A send or a receive needs the link to its peer, in that direction, whatever its size.
// A collective of NCCL's needs the connections of the algorithm that NCCL chooses for it.
// That choice is hidden, so any launch of a new shape may need new ones.
type connections struct {
	links  []directions // by peer; nil until the first add
	shapes shapeSet
}

// directions has a bit for a send, and one for a receive.
type directions uint8

// directionOf returns 0 for a collective.
func directionOf(o *nccl.Op) directions {
	switch o.Func {
	case nccl.Send:
		return 1
	case nccl.Recv:
		return 2
	}
	return 0
}

// add notes that a plan has been launched.
func (c *connections) add(p *plan) {
	if c.links == nil {
		c.links = make([]directions, p.size)
	}
	for i := range p.ops {
		c.links[p.ops[i].Peer] |= directionOf(&p.ops[i])
	}
	for _, l := range p.launches {
		c.shapes.add(l.shape)
	}
}

// hasAll reports whether a plan needs no new connection.
func (c *connections) hasAll(p *plan) bool { return c.hasShapes(p) && c.hasLinks(p) }

// hasShapes gives the same answer on all ranks that have launched the same collectives together.
func (c *connections) hasShapes(p *plan) bool {
	for _, l := range p.launches {
		if !c.shapes.has(l.shape) {
			return false
		}
	}
	return true
}

// hasLinks gives an answer that only this rank knows.
func (c *connections) hasLinks(p *plan) bool {
	for i := range p.ops {
		o := &p.ops[i]
		if d := directionOf(o); d != 0 && (c.links == nil || c.links[o.Peer]&d == 0) {
			return false
		}
	}
	return true
}

// maxShapes bounds a shapeSet. A full one starts again from empty.
const maxShapes = 4096

// A shapeSet holds shapes of launches. It always has the shape 0.
type shapeSet struct {
	all    map[uint64]struct{}
	recent [16]uint64 // a cache of all, indexed by a shape's low bits
}

func (s *shapeSet) add(shape uint64) {
	if s.has(shape) {
		return
	}
	if s.all == nil || len(s.all) >= maxShapes {
		*s = shapeSet{all: map[uint64]struct{}{}}
	}
	s.all[shape] = struct{}{}
}

func (s *shapeSet) has(shape uint64) bool {
	recent := &s.recent[shape%uint64(len(s.recent))]
	if shape == 0 || *recent == shape {
		return true
	}
	_, found := s.all[shape]
	if found {
		*recent = shape
	}
	return found
}
