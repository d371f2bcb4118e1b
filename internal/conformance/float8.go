package conformance

import (
	"math"

	"github.com/allsum-go/allsum/internal/elem"
)

// These handle the finite 8-bit floats, which are all that test data has.

func isFloat8(t elem.Type) bool { return t == elem.Float8E4M3 || t == elem.Float8E5M2 }

func float8Format(t elem.Type) (fractionBits, bias int) {
	if t == elem.Float8E4M3 {
		return 3, 7
	}
	return 2, 15
}

func encodeFloat8(t elem.Type, value float64) uint64 {
	sign := math.Float64bits(value) >> 63 << 7
	if value == 0 {
		return sign
	}
	m, bias := float8Format(t)
	e := max(math.Ilogb(value)+bias, 1)
	return sign | uint64((e-1)<<m+int(math.RoundToEven(math.Ldexp(math.Abs(value), m+bias-e))))
}

func decodeFloat8(t elem.Type, bits uint64) float64 {
	m, bias := float8Format(t)
	magnitude := int(bits & 0x7f)
	e := max(magnitude>>m, 1)
	return math.Copysign(math.Ldexp(float64(magnitude-(e-1)<<m), e-bias-m), float64(1-int(bits>>6&2)))
}
