package conformance

import (
	"errors"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A stroke is a stretch of an arena, and what it holds: elements from a position on.
type stroke struct {
	stretch
	pos     int
	element func(pos int) uint64
}

// stroke returns where a piece of dst lies, and what belongs there.
func (l *layout) stroke(p piece) stroke {
	s := stroke{stretch{l.dst.off + p.off, p.n}, p.pos, l.reduced}
	if p.rank != everyone {
		s.element = func(pos int) uint64 { return l.element(p.rank, pos) }
	}
	return s
}

func (l *layout) srcStroke() stroke {
	return stroke{l.src, 0, func(pos int) uint64 { return l.element(l.rank, pos) }}
}

// paint applies strokes to host memory, in order.
func paint(mem []byte, t elem.Type, strokes []stroke) {
	for _, s := range strokes {
		fill(mem[s.off*t.Size():][:s.n*t.Size()], t, s.pos, s.element)
	}
}

// visible returns the parts of strokes that no later one covers.
func visible(strokes []stroke) (parts []stroke) {
	var cuts []int
	for _, s := range strokes {
		cuts = append(cuts, s.off, s.off+s.n)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, from := range cuts[:len(cuts)-1] {
		for _, s := range slices.Backward(strokes) {
			if s.has(from) {
				parts = append(parts, stroke{stretch{from, cuts[i+1] - from}, s.pos + from - s.off, s.element})
				break
			}
		}
	}
	return parts
}

// strokeBytes is the mean length from which strokes are better applied by kernels
// than copied: each costs a launch, which takes a millisecond on a shared GPU.
const strokeBytes = 1 << 20

// onDevice calls f for each stroke, with its memory and one period of its data,
// until f reports false. It reports false if the arena is not on a GPU with kernels.
func onDevice(view func(stretch) allsum.Raw, strokes []stroke, f func(d coll.Device, addr uintptr, size int, pattern []byte) (bool, error)) (bool, error) {
	for _, s := range strokes {
		buf := coll.Opaque[coll.Ref](view(s.stretch)).Value().Buf()
		if !buf.OnGPU() {
			return false, nil
		}
		pattern := make([]byte, min(s.n, period)*buf.Type.Size())
		fill(pattern, buf.Type, s.pos, s.element)
		if ok, err := f(buf.Block.Device, buf.Addr(), buf.Size(), pattern); errors.Is(err, errors.ErrUnsupported) {
			return false, nil
		} else if !ok || err != nil {
			return false, err
		}
	}
	return true, nil
}

// paintDevice reports whether it could apply strokes with the GPU's kernels.
func paintDevice(view func(stretch) allsum.Raw, strokes []stroke) (bool, error) {
	return onDevice(view, strokes, func(d coll.Device, addr uintptr, size int, pattern []byte) (bool, error) {
		return true, d.Fill(addr, size, pattern)
	})
}

// rightOnDevice reports whether the GPU's kernels find all strokes as they should be.
// If not, it is for the host to count and describe what differs, if anything does.
func rightOnDevice(view func(stretch) allsum.Raw, strokes []stroke) (bool, error) {
	return onDevice(view, strokes, coll.Device.Holds)
}
