package elem

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/x448/float16"
)

// This file has what the tests share.

// eachSet runs a subtest for every kernel set that the processor has.
func eachSet(t *testing.T, test func(t *testing.T, set kernelSet)) {
	t.Helper()
	for _, set := range sets {
		t.Run(set.String(), func(t *testing.T) { test(t, set) })
	}
}

// typePairs returns a Reduction for every pair of types that Run takes.
func typePairs() []Reduction {
	var all []Reduction
	for _, t := range Types {
		all = append(all, Reduction{In: t, Out: t})
		if wide := t.Wide(); wide != t {
			all = append(all, Reduction{In: t, Out: wide}, Reduction{In: wide, Out: t})
		}
	}
	return all
}

// realTypes are the types that are integers or floats.
var realTypes = where(func(t Type) bool { return Max.Fits(t) && !t.Info().OnlyNCCL })

func pointer[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

func pointers(vectors [][]byte) []unsafe.Pointer {
	all := make([]unsafe.Pointer, len(vectors))
	for i, v := range vectors {
		all[i] = pointer(v)
	}
	return all
}

// unaligned returns size bytes that start offset bytes into a cache line.
func unaligned(size, offset int) []byte {
	b := make([]byte, size+offset+cacheLine)
	return b[toCacheLine(pointer(b))+offset:][:size]
}

func put(t Type, vector []byte, i int, bits uint64) {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], bits)
	copy(vector[i*t.Size():], b[:t.Size()])
}

func get(t Type, vector []byte, i int) uint64 {
	var b [8]byte
	copy(b[:t.Size()], vector[i*t.Size():])
	return binary.LittleEndian.Uint64(b[:])
}

// encode returns the bits of x as a t, without the help of the code under test.
func encode(t Type, x float64) uint64 {
	switch t {
	case Float16:
		return uint64(oracleFloat16(float32(x)))
	case BFloat16:
		return uint64(oracleBFloat16(float32(x)))
	case Float32:
		if x != x {
			return 0x7fc0_0000
		}
		return uint64(math.Float32bits(float32(x)))
	case Float64:
		if x != x {
			return 0x7ff8 << 48
		}
		return math.Float64bits(x)
	}
	return uint64(int64(x)) & (math.MaxUint64 >> (64 - 8*t.Size()))
}

// decode is encode's inverse for floats.
func decode(t Type, bits uint64) float64 {
	switch t {
	case Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case BFloat16:
		return float64(math.Float32frombits(uint32(bits) << 16))
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

// trickyValues returns n elements: ordinary numbers, arbitrary bits, and the values
// at the edges of t, such as zeros, subnormals, infinities and unusual NaNs.
func trickyValues(rng *rand.Rand, t Type, n int) []byte {
	if part := t.Info().Part; part != 0 {
		return trickyValues(rng, part, 2*n)
	}
	sign := uint64(1) << (8*t.Size() - 1)
	edges := []uint64{0, 0, 0, 1, 2, sign - 1}
	if t.IsFloat() {
		inf := encode(t, math.Inf(1))
		edges = append(edges, inf, inf-1, inf+1, inf&-inf, encode(t, 1))
	}
	vector := make([]byte, n*t.Size())
	for i := range n {
		bits := rng.Uint64()
		switch choice := rng.IntN(8); {
		case choice < 2:
			bits = bits&sign | edges[rng.IntN(len(edges))]
		case choice < 7 && t.IsFloat():
			bits = encode(t, rng.NormFloat64())
		case choice < 7:
			bits |= 1 // keeps a long product from reaching zero
		}
		put(t, vector, i, bits)
	}
	return vector
}

// difference describes the first element in which two vectors differ, or returns "".
func difference(t Type, got, want []byte) string {
	if string(got) == string(want) {
		return ""
	}
	if part := t.Info().Part; part != 0 {
		return "among the parts, " + difference(part, got, want)
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	i /= t.Size()
	return fmt.Sprintf("element %d is %#x, want %#x", i, get(t, got, i), get(t, want, i))
}
