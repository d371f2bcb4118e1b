package elem

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"
)

func TestFromFloat16(t *testing.T) {
	for h := range 1 << 16 {
		got, want := FromFloat16(uint16(h)), float16.Frombits(uint16(h)).Float32()
		if math.Float32bits(got) != math.Float32bits(want) && (got == got || want == want) {
			t.Fatalf("FromFloat16(%#04x) = %g, want %g", h, got, want)
		}
	}
}

// roundingCases returns float32s at, just below and just above every value and
// every tie of both half floats, and some random ones.
func roundingCases() []uint32 {
	var cases []uint32
	around := func(bits uint32) { cases = append(cases, bits-1, bits, bits+1) }
	for h := range uint32(1 << 16) {
		around(h << 16)
		around(h<<16 | 0x8000)
		a, b := float16.Frombits(uint16(h)).Float32(), float16.Frombits(uint16(h+1)).Float32()
		around(math.Float32bits(a))
		around(math.Float32bits((a + b) / 2))
	}
	around(math.Float32bits(65520)) // the tie between the largest float16 and infinity
	rng := rand.New(rand.NewPCG(1, 1))
	for range 1 << 16 {
		cases = append(cases, rng.Uint32())
	}
	return cases
}

func oracleFloat16(f float32) uint16 {
	if f != f {
		return 0x7e00
	}
	return float16.Fromfloat32(f).Bits()
}

// oracleBFloat16 rounds with floating-point arithmetic, where ToBFloat16 uses integers.
func oracleBFloat16(f float32) uint16 {
	if f != f {
		return 0x7fc0
	}
	_, exp := math.Frexp(float64(f))
	ulp := math.Ldexp(1, max(exp-8, -133))
	return uint16(math.Float32bits(float32(math.RoundToEven(float64(f)/ulp)*ulp)) >> 16)
}

func TestRoundingToHalves(t *testing.T) {
	for _, bits := range roundingCases() {
		f := math.Float32frombits(bits)
		if got, want := ToFloat16(f), oracleFloat16(f); got != want {
			t.Fatalf("ToFloat16(%#08x) = %#04x, want %#04x", bits, got, want)
		}
		if got, want := ToBFloat16(f), oracleBFloat16(f); got != want {
			t.Fatalf("ToBFloat16(%#08x) = %#04x, want %#04x", bits, got, want)
		}
	}
}
