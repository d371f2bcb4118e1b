package gpu

// maxShapes bounds the memory of launches seen before.
const maxShapes = 4096

// shapeSet holds those of the launches that need no new connection.
type shapeSet struct {
	all    map[uint64]struct{}
	recent [16]uint64 // by their last bits, to spare a look into all; 0 is none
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
		if recent := &s.recent[l.shape%uint64(len(s.recent))]; *recent != l.shape || l.shape == 0 {
			if _, seen := s.all[l.shape]; !seen {
				return false
			}
			*recent = l.shape
		}
	}
	return true
}
