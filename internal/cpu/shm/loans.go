package shm

// loans keeps peers' blocks mapped, so that reading one again costs nothing. It
// never learns that a block was freed, so it drops those that fall out of use.
type loans struct {
	blocks      map[uint64]*borrowed // by base
	kept, added int                  // the weight of those from before the last sweep, and since
}

type borrowed struct {
	mem  []byte
	used bool // since the last sweep
}

// sweepAfter is the least weight of new mappings between two sweeps.
const sweepAfter = 256 << 20

// weight also counts a small block, since a process can have only so many mappings.
func (b *borrowed) weight() int { return max(len(b.mem), 256<<10) }

func (l *loans) borrow(heap Heap, base uint64, size int) ([]byte, error) {
	b := l.blocks[base]
	if b == nil {
		mem, err := heap.Map(base, size)
		if err != nil {
			return nil, err
		}
		b = &borrowed{mem: mem}
		l.blocks[base], l.added = b, l.added+b.weight()
	}
	b.used = true
	return b.mem, nil
}

// Tidy unmaps the peers' blocks that are out of use. No letter may be in hand.
func (p *Port) Tidy() {
	if l := &p.loans; l.added > max(sweepAfter, l.kept/2) {
		l.sweep(p.heap, false)
	}
}

func (l *loans) sweep(heap Heap, all bool) {
	l.kept, l.added = 0, 0
	for base, b := range l.blocks {
		if b.used && !all {
			b.used, l.kept = false, l.kept+b.weight()
			continue
		}
		_ = heap.Unmap(base, b.mem, false) // it fails only on memory that is not mapped
		delete(l.blocks, base)
	}
}
