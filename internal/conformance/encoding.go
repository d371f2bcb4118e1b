package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// The suite keeps an integer, a float or a bool as the low bits of a uint64, and a complex number
// as two floats. This file converts between those bits and numbers, text and memory.

// scalarsOf returns the type of the scalars in an element, and their number. Scalars are indexed
// along a buffer: a complex number at position pos has its real part at 2*pos, and its imaginary part next.
func scalarsOf(t elem.Type) (scalar elem.Type, n int) {
	if part := t.Info().Part; part != 0 {
		return part, 2
	}
	return t, 1
}

// encode returns the bits of a value. For an integer type, the value must not be negative.
func encode(t elem.Type, value float64) uint64 {
	switch {
	case !t.IsFloat():
		return uint64(value)
	case t == elem.Float16:
		return uint64(elem.ToFloat16(float32(value)))
	case t == elem.BFloat16:
		return uint64(elem.ToBFloat16(float32(value)))
	case t == elem.Float32:
		return uint64(math.Float32bits(float32(value)))
	case t == elem.Float64:
		return math.Float64bits(value)
	}
	return encodeFloat8(t, value)
}

// decode returns the value of a float's bits.
func decode(t elem.Type, bits uint64) float64 {
	switch t {
	case elem.Float16:
		return float64(elem.FromFloat16(uint16(bits)))
	case elem.BFloat16:
		return float64(elem.FromBFloat16(uint16(bits)))
	case elem.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case elem.Float64:
		return math.Float64frombits(bits)
	}
	return decodeFloat8(t, bits)
}

func float8Format(t elem.Type) (fractionBits, bias int) {
	if t.Size() != 1 {
		panic("conformance: no encoding for " + t.String())
	}
	fractionBits = int(t.Info().Precision) - 1
	exponentBits := 7 - fractionBits
	return fractionBits, 1<<(exponentBits-1) - 1
}

// encodeFloat8 and decodeFloat8 handle only finite numbers, since test data has no others.
func encodeFloat8(t elem.Type, value float64) uint64 {
	sign := math.Float64bits(value) >> 63 << 7
	if value == 0 {
		return sign
	}
	fractionBits, bias := float8Format(t)
	exponent := max(math.Ilogb(value)+bias, 1)
	significand := int(math.RoundToEven(math.Ldexp(math.Abs(value), fractionBits+bias-exponent)))
	return sign | uint64((exponent-1)<<fractionBits+significand) // the implicit bit adds 1 to the exponent
}

func decodeFloat8(t elem.Type, bits uint64) float64 {
	fractionBits, bias := float8Format(t)
	magnitude := int(bits & 0x7f)
	exponent := max(magnitude>>fractionBits, 1)
	significand := magnitude - (exponent-1)<<fractionBits
	value := math.Ldexp(float64(significand), exponent-bias-fractionBits)
	if bits&0x80 != 0 {
		return -value
	}
	return value
}

// extend returns the integer of type t in the low bits, extended to 64 bits with its sign or with zeros.
func extend(t elem.Type, bits uint64) uint64 {
	unused := uint(64-8*t.Size()) % 64
	if t.Info().Class == elem.Signed {
		return uint64(int64(bits<<unused) >> unused)
	}
	return bits << unused >> unused
}

// formatElement writes the element at the start of mem for people.
func formatElement(t elem.Type, mem []byte) string {
	scalar, n := scalarsOf(t)
	size := scalar.Size()
	text := format(scalar, load(mem, size))
	if n == 2 {
		text += " + i * " + format(scalar, load(mem[size:], size))
	}
	return text
}

// format writes a scalar for people. A float comes with its bits, since two
// NaNs, or two zeros, look alike.
func format(t elem.Type, bits uint64) string {
	switch t.Info().Class {
	case elem.Float:
		return fmt.Sprintf("%s (%#x)", strconv.FormatFloat(decode(t, bits), 'g', -1, max(8*t.Size(), 32)), bits)
	case elem.Signed:
		return strconv.FormatInt(int64(extend(t, bits)), 10)
	}
	return strconv.FormatUint(bits, 10)
}

// load returns the bits of the scalar of size bytes at the start of mem.
func load(mem []byte, size int) uint64 {
	var word [8]byte
	copy(word[:], mem[:size])
	return binary.LittleEndian.Uint64(word[:])
}

// fill writes to mem the elements from a position on, given their scalars. Positions wrap around at period.
func fill(mem []byte, t elem.Type, pos int, scalar func(index int) uint64) {
	scalarType, n := scalarsOf(t)
	size := scalarType.Size()
	done := min(len(mem), period*t.Size())
	index := pos % period * n
	var bits uint64
	low := unsafe.Slice((*byte)(unsafe.Pointer(&bits)), size) // all supported processors are little-endian
	for at := 0; at < done; at += size {
		bits = scalar(index)
		copy(mem[at:], low)
		index++
		if index == period*n {
			index = 0
		}
	}
	for done < len(mem) {
		done += coll.Copy(mem[done:], mem[:done])
	}
}
