package elem

import "math"

// The canonical NaN of each type, which is the only one that arithmetic and narrowing produce.
// Processors differ in the sign and the payload of a NaN result, but all ranks must get the same bits.
const (
	nanFloat16  = 0x7e00
	nanBFloat16 = 0x7fc0
	nanFloat32  = 0x7fc0_0000
	nanFloat64  = 0x7ff8_0000_0000_0000
)

// Magnitudes, as the bits of a float32.
const (
	infinity        = 0x7f80_0000
	float16Overflow = (127 + 16) << 23 // 2^16
	float16Normal   = (127 - 14) << 23 // 2^-14
	float16Rebias   = (127 - 15) << 23 // the difference between the exponents' biases
)

// ToFloat16 returns the bits of the IEEE 754 binary16 number nearest to f,
// with ties to even. Subnormals are kept, and a NaN becomes the quiet NaN 0x7e00.
func ToFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign := uint16(bits>>16) & 0x8000
	abs := bits &^ (1 << 31)
	switch {
	case abs > infinity:
		return nanFloat16
	case abs >= float16Overflow:
		return sign | 0x7c00
	case abs < float16Normal:
		// Just above 0.5, float32s are as far apart as float16 subnormals:
		// the addition rounds, and leaves the result in the low bits.
		return sign | uint16(math.Float32bits(math.Float32frombits(abs)+0.5))
	}
	odd := abs >> 13 & 1 // a tie rounds up only from an odd result
	return sign | uint16((abs-float16Rebias+0xfff+odd)>>13)
}

// FromFloat16 returns the value of the binary16 number with the bits h. It is exact.
func FromFloat16(h uint16) float32 {
	abs := uint32(h & 0x7fff)
	bits := abs<<13 + float16Rebias
	if abs >= 0x7c00 {
		bits |= infinity
	} else if abs < 0x0400 {
		bits = math.Float32bits(float32(abs) * 0x1p-24)
	}
	return math.Float32frombits(uint32(h&0x8000)<<16 | bits)
}

// ToBFloat16 returns the bits of the bfloat16 number nearest to f, with ties
// to even. Subnormals are kept, and a NaN becomes the quiet NaN 0x7fc0.
func ToBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&^(1<<31) > infinity {
		return nanBFloat16
	}
	odd := bits >> 16 & 1 // a tie rounds up only from an odd result
	return uint16((bits + 0x7fff + odd) >> 16)
}

// FromBFloat16 returns the value of the bfloat16 number with the bits h. It is exact.
func FromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }
