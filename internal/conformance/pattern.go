package conformance

import (
	"errors"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A pattern says what a span of an arena holds: the elements from position pos on, as fill makes them.
type pattern struct {
	span
	pos    int
	scalar func(index int) uint64
}

// dstPatterns returns where the segments of dst lie in the arena, and what the call must write there.
func (l *layout) dstPatterns() (patterns []pattern) {
	for _, s := range l.segments {
		scalar := l.reduced
		if s.rank != allRanks {
			scalar = func(index int) uint64 { return l.scalar(s.rank, index) }
		}
		patterns = append(patterns, pattern{span{l.dst.off + s.off, s.n}, s.pos, scalar})
	}
	return patterns
}

// srcPattern returns where src lies in the arena, and this rank's data for it.
func (l *layout) srcPattern() pattern {
	return pattern{l.src, 0, func(index int) uint64 { return l.scalar(l.rank, index) }}
}

// fillOnHost writes patterns to host memory, in order.
func fillOnHost(mem []byte, t elem.Type, patterns []pattern) {
	for _, p := range patterns {
		fill(mem[p.off*t.Size():][:p.n*t.Size()], t, p.pos, p.scalar)
	}
}

// visible returns the parts of patterns that no later one overwrites.
func visible(patterns []pattern) (parts []pattern) {
	var cuts []int
	for _, p := range patterns {
		cuts = append(cuts, p.off, p.off+p.n)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, from := range cuts[:len(cuts)-1] {
		for _, p := range slices.Backward(patterns) {
			if p.has(from) {
				parts = append(parts, pattern{span{from, cuts[i+1] - from}, p.pos + from - p.off, p.scalar})
				break
			}
		}
	}
	return parts
}

// minKernelBytes is the mean length of patterns from which it is faster to have GPU kernels write
// and verify them than to copy them. Each costs a launch, which takes a millisecond on a shared GPU.
const minKernelBytes = 1 << 20

// A patternKernel works on memory of a GPU, with one period of the data that belongs there.
type patternKernel func(d coll.Device, addr uintptr, size int, data []byte) (ok bool, err error)

// runOnGPU calls kernel for each pattern, and reports whether all calls reported true.
// It also reports false if the arena is not on a GPU that can run allsum's kernels.
func runOnGPU(arena Arena, patterns []pattern, kernel patternKernel) (bool, error) {
	for _, p := range patterns {
		buf := bufOf(arena.View(p.off, p.n))
		if !buf.OnGPU() {
			return false, nil
		}
		data := make([]byte, min(p.n, period)*buf.Type.Size())
		fill(data, buf.Type, p.pos, p.scalar)
		ok, err := kernel(buf.Block.Device, buf.Addr(), buf.Size(), data)
		if errors.Is(err, errors.ErrUnsupported) {
			return false, nil
		}
		if !ok || err != nil {
			return false, err
		}
	}
	return true, nil
}

// fillOnGPU writes patterns with the GPU's kernels, and reports whether it could.
func fillOnGPU(arena Arena, patterns []pattern) (bool, error) {
	return runOnGPU(arena, patterns, func(d coll.Device, addr uintptr, size int, data []byte) (bool, error) {
		return true, d.Fill(addr, size, data)
	})
}

// verifyOnGPU reports whether the GPU's kernels find that the arena holds all patterns.
// If not, the host must count and describe the differences, if there are any.
func verifyOnGPU(arena Arena, patterns []pattern) (bool, error) {
	return runOnGPU(arena, patterns, coll.Device.Holds)
}
