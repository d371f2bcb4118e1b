package elem

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

// A padded buffer has known bytes, the canaries, on both sides.
type padded struct{ whole, data []byte }

const canaryBytes = 4 * cacheLine

var canary = bytes.Repeat([]byte{0xa5}, canaryBytes)

func newPadded(size, offset int) padded {
	whole := unaligned(size+2*canaryBytes, offset)
	copy(whole, canary)
	copy(whole[canaryBytes+size:], canary)
	return padded{whole, whole[canaryBytes:][:size]}
}

func (f padded) intact() bool {
	return bytes.HasPrefix(f.whole, canary) && bytes.HasSuffix(f.whole, canary)
}

// compareWithTwin runs r on count windows of pool, at random alignments, and compares
// every kernel set with one run of the twin over all elements.
func compareWithTwin(t *testing.T, rng *rand.Rand, r Reduction, pool []byte, count, n int) {
	t.Helper()
	in, out := r.In.Size(), r.Out.Size()
	offset := func(size int) int {
		return []int{0, rng.IntN(cacheLine), rng.IntN(cacheLine) &^ (size - 1)}[rng.IntN(3)]
	}
	srcs := make([][]byte, count)
	for k := range srcs {
		srcs[k] = unaligned(n*in, offset(in))
		copy(srcs[k], pool[rng.IntN(len(pool)/in-n)*in:])
	}
	want := make([]byte, n*out)
	if count == 1 && r.In == r.Out && r.Divisor <= 1 {
		copy(want, srcs[0])
	} else {
		twin := r
		if typ := r.Op.KernelType(r.In); typ != r.In {
			twin.In, twin.Out = typ, typ
		}
		twin.twin(pointer(want), pointers(srcs), 0, len(want)/twin.Out.Size())
		if twin.dividesIntegers() {
			twin.divideIntegers(pointer(want), 0, n)
		}
	}
	alias, dstOffset := -1, offset(out)
	if r.In == r.Out && rng.IntN(3) == 0 {
		alias = rng.IntN(count)
	}
	for _, set := range sets {
		dst, args := newPadded(n*out, dstOffset), pointers(srcs)
		if alias >= 0 {
			copy(dst.data, srcs[alias])
			args[alias] = pointer(dst.data)
		}
		r.run(set, pointer(dst.data), args, n)
		if d := difference(r.Out, dst.data, want); d != "" || !dst.intact() {
			t.Fatalf("%v: %+v of %d x %d into offset %d, alias %d: canaries intact: %t; %s",
				set, r, count, n, dstOffset, alias, dst.intact(), d)
		}
	}
}

func TestKernelsMatchTwin(t *testing.T) {
	for _, r := range typePairs() {
		t.Run(r.In.String()+"-"+r.Out.String(), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(uint64(r.In), uint64(r.Out)))
			long := chunkBytes / (r.In.Size() + r.Out.Size()) // more than a chunk
			pool := trickyValues(rng, r.In, 2*long)
			counts, divisors := []int{1, 2, 2, 2, 3, 4, 7, 16}, []int{-1, 0, 0, 1, 2, 3, 8, 1000, 1<<24 + 1}
			try := func(count, n int) {
				r.Divisor = divisors[rng.IntN(len(divisors))]
				if kernel := r.Op.KernelType(r.In); !Max.Fits(kernel) {
					r.Divisor = 0
				}
				compareWithTwin(t, rng, r, pool, count, n)
			}
			for _, r.Op = range r.In.Ops() {
				for n := range 2*256/r.In.Wide().Size() + 2 { // past two of the widest blocks
					try(counts[rng.IntN(len(counts))], n)
				}
				for _, r.Stream = range []bool{true, true, true, false} {
					try(1+rng.IntN(3), alignBytes/r.Out.Size()+rng.IntN(300))
				}
				r.Stream = r.Op != Sum
				try(2, long+rng.IntN(300))
			}
			r.Op, r.Divisor = r.In.Ops()[0], 0
			for range 500 {
				compareWithTwin(t, rng, r, pool, 2+rng.IntN(3), 1+rng.IntN(tinyCount))
			}
			try(5000, 70) // so many sources that a chunk is at its shortest
		})
	}
}

func TestKernelsConvertHalves(t *testing.T) {
	wide, halves := roundingCases(), make([]uint16, 1<<16)
	for h := range halves {
		halves[h] = uint16(h)
	}
	for _, r := range typePairs() {
		if r.In == r.Out {
			continue
		}
		src := unsafe.Slice((*byte)(pointer(halves)), 2*len(halves))
		if r.In == Float32 {
			src = unsafe.Slice((*byte)(pointer(wide)), 4*len(wide))
		}
		r.Op = Sum
		n := len(src) / r.In.Size()
		want := make([]byte, n*r.Out.Size())
		for i := range n {
			put(r.Out, want, i, encode(r.Out, decode(r.In, get(r.In, src, i))))
		}
		for _, set := range sets {
			got := make([]byte, len(want))
			r.run(set, pointer(got), []unsafe.Pointer{pointer(src)}, n)
			if d := difference(r.Out, got, want); d != "" {
				t.Errorf("%v: %v to %v: %s", set, r.In, r.Out, d)
			}
		}
	}
}

func TestCopy(t *testing.T) {
	pool := trickyValues(rand.New(rand.NewPCG(3, 3)), Uint8, chunkBytes+1000)
	sizes := []int{0, 1, 255, alignBytes - 1, alignBytes, alignBytes + 319, chunkBytes / 2, chunkBytes/2 + 70, chunkBytes + 777}
	eachSet(t, func(t *testing.T, set kernelSet) {
		for _, size := range sizes {
			for _, offset := range []int{0, 1, 32, 63} {
				for _, stream := range []bool{false, true} {
					dst, src := newPadded(size, offset), pool[offset/2:][:size]
					set.copy(pointer(dst.data), pointer(src), size, stream)
					if !slices.Equal(dst.data, src) || !dst.intact() {
						t.Errorf("%d bytes to offset %d, stream %t: canaries intact: %t; %s",
							size, offset, stream, dst.intact(), difference(Uint8, dst.data, src))
					}
				}
			}
		}
	})
}
