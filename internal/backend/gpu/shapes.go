package gpu

// maxShapes bounds a shapeSet. A full one starts again from empty.
const maxShapes = 4096

// A shapeSet holds the shapes of the launches that need no new connection.
type shapeSet struct {
	all    map[uint64]struct{}
	recent [16]uint64 // a cache of all, indexed by a shape's low bits; 0 is an empty entry
}

// add notes that a plan's launches have their connections.
func (s *shapeSet) add(p *plan) {
	if s.all == nil || len(s.all) >= maxShapes {
		s.all = map[uint64]struct{}{}
	}
	for _, l := range p.launches {
		s.all[l.shape] = struct{}{}
	}
}

func (s *shapeSet) hasAll(p *plan) bool {
	for _, l := range p.launches {
		recent := &s.recent[l.shape%uint64(len(s.recent))]
		if *recent == l.shape && l.shape != 0 {
			continue
		}
		if _, found := s.all[l.shape]; !found {
			return false
		}
		*recent = l.shape
	}
	return true
}
