package shm

// loans keeps peers' blocks mapped, so that reading one again costs nothing. Nobody
// says when a block is freed, so from time to time it looks, and it also drops
// those that fall out of use.
type loans struct {
	blocks      map[uint64]*borrowed // by base
	kept, added int                  // the weight of those from before the last sweep, and since
	looked      int                  // how many blocks were left after the last look
}

type borrowed struct {
	mem  []byte
	used bool // since the last sweep
}

// sweepAfter is the least weight of new mappings between two sweeps.
const sweepAfter = 256 << 20

// lookAfter is the least number of new mappings between two looks for freed blocks.
const lookAfter = 16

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

// Tidy unmaps the peers' blocks that are freed or out of use. No letter may be in hand.
func (p *Port) Tidy() {
	if l := &p.loans; l.added > max(sweepAfter, l.kept/2) {
		l.sweep(p.heap, false)
	} else if len(l.blocks) > l.looked+max(lookAfter, l.looked/2) {
		l.look(p.heap)
	}
}

func (l *loans) look(heap Heap) {
	for base, b := range l.blocks {
		if heap.Vacant(base, len(b.mem)) {
			l.drop(heap, base)
		}
	}
	l.looked = len(l.blocks)
}

func (l *loans) drop(heap Heap, base uint64) {
	_ = heap.Unmap(base, l.blocks[base].mem, false) // it fails only on memory that is not mapped
	delete(l.blocks, base)
}

func (l *loans) sweep(heap Heap, all bool) {
	l.kept, l.added = 0, 0
	for base, b := range l.blocks {
		if b.used && !all {
			b.used, l.kept = false, l.kept+b.weight()
			continue
		}
		l.drop(heap, base)
	}
	l.looked = min(l.looked, len(l.blocks))
}
