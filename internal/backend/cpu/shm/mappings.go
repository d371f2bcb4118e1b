package shm

// mappings caches the peers' blocks that zero-copy sends came from, so that reading one
// again costs no system call. A peer does not say when it frees a block. So from time
// to time, a scan unmaps the freed blocks, and a sweep unmaps those that are out of use.
type mappings struct {
	blocks      map[uint64]*mapping // by base
	kept, added int                 // the weight of the blocks that the last sweep kept, and of newer ones
	scanned     int                 // how many blocks the last scan left
}

type mapping struct {
	mem  []byte
	used bool // since the last sweep
}

const (
	sweepAfter = 256 << 20 // the least weight of new mappings between two sweeps
	scanAfter  = 16        // the least number of new mappings between two scans
)

// weight is a block's size. A small one counts as more, since the number of mappings is limited too.
func (b *mapping) weight() int { return max(len(b.mem), 256<<10) }

func (m *mappings) get(heap Heap, base uint64, size int) ([]byte, error) {
	b := m.blocks[base]
	if b == nil {
		mem, err := heap.Map(base, size)
		if err != nil {
			return nil, err
		}
		b = &mapping{mem: mem}
		m.blocks[base] = b
		m.added += b.weight()
	}
	b.used = true
	return b.mem, nil
}

// TrimMappings unmaps the peers' blocks that are freed or out of use. It must not be
// called between a Peek and its Release.
func (e *Endpoint) TrimMappings() {
	if m := &e.mappings; m.added > max(sweepAfter, m.kept/2) {
		m.sweep(e.heap)
	} else if len(m.blocks) > m.scanned+max(scanAfter, m.scanned/2) {
		m.unmapIf(e.heap, func(base uint64, b *mapping) bool { return e.heap.Vacant(base, len(b.mem)) })
		m.scanned = len(m.blocks)
	}
}

func (m *mappings) sweep(heap Heap) {
	m.unmapIf(heap, func(_ uint64, b *mapping) bool { return !b.used })
	m.kept, m.added = 0, 0
	for _, b := range m.blocks {
		b.used = false
		m.kept += b.weight()
	}
	m.scanned = min(m.scanned, len(m.blocks))
}

func (m *mappings) unmapAll(heap Heap) { m.unmapIf(heap, func(uint64, *mapping) bool { return true }) }

func (m *mappings) unmapIf(heap Heap, drop func(base uint64, b *mapping) bool) {
	for base, b := range m.blocks {
		if drop(base, b) {
			_ = heap.Unmap(base, b.mem, false) // it fails only on memory that is not mapped
			delete(m.blocks, base)
		}
	}
}
