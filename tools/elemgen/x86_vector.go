package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/allsum-go/allsum/internal/elem"
)

// This file has the vector instructions of an x86Kernel.

// The vector registers after the accumulators, which are 0 to unroll-1.
// NEON kernels number theirs the same way.
const (
	vSource = unroll + iota
	vTemp
	vTemp2
	vNaN
	vScale    // the divisor or, if that is exact, its reciprocal
	vOne      // 1 in each 32 bits
	vHalfway  // 0x7fff in each 32 bits
	vHighHalf // 0xffff0000 in each 32 bits
	vSign     // the top bit of each 64
	vLowBytes // 0x00ff in each 16 bits
)

type instruction func(...operand.Op)

func (k *x86Kernel) v(n int) reg.Register { return vector(n, k.width) }

// pick chooses between the float32 and the float64 form of an instruction.
func (k *x86Kernel) pick(single, double instruction) instruction {
	if k.acc == f64 {
		return double
	}
	return single
}

func (k *x86Kernel) constants() {
	fill := func(v int, bits uint64) {
		r := k.GP64()
		k.MOVQ(operand.U64(bits), r)
		k.VMOVQ(r, vector(v, 16))
		k.VPBROADCASTQ(vector(v, 16), k.v(v))
	}
	const twice = 1<<32 | 1 // multiplying by it repeats 32 bits in both halves of 64
	switch {
	case k.acc == f32:
		fill(vNaN, nan[f32]*twice)
	case k.acc == f64:
		fill(vNaN, nan[f64])
	case k.acc == elem.Int8 || k.acc == elem.Uint8:
		fill(vLowBytes, 0x00ff_00ff*twice)
	case k.acc == elem.Uint64 && !k.masks:
		fill(vSign, 1<<63)
	}
	if k.out == bf16 {
		fill(vOne, twice)
		fill(vHalfway, 0x7fff*twice)
	}
	if k.in == bf16 && k.out == bf16 {
		fill(vHighHalf, 0xffff_0000*twice)
	}
}

// loadScale fills vScale. Multiplying by the reciprocal of a power of two
// gives the same bits as dividing, and is several times faster.
func (k *x86Kernel) loadScale() {
	convert := k.VCVTSI2SSQ
	if k.acc == f64 {
		convert = k.VCVTSI2SDQ
	}
	scale, one := vector(vScale, 16), vector(vTemp, 16)
	r := k.GP64()
	convert(k.divisor, vector(vNaN, 16), scale)
	k.TESTQ(k.oddBits, k.oddBits)
	k.JNE(operand.LabelRef("broadcast"))
	k.MOVQ(operand.U32(1), r)
	convert(r, scale, one)
	k.pick(k.VDIVSS, k.VDIVSD)(scale, one, scale)
	k.Label("broadcast")
	k.pick(k.VBROADCASTSS, k.VBROADCASTSD)(scale, k.v(vScale))
}

func (k *x86Kernel) multiplyByScale(v int) { k.pick(k.VMULPS, k.VMULPD)(k.v(vScale), k.v(v), k.v(v)) }
func (k *x86Kernel) divideByScale(v int)   { k.pick(k.VDIVPS, k.VDIVPD)(k.v(vScale), k.v(v), k.v(v)) }

// load reads vector v of the block at src into register to, in the accumulator's type.
func (k *x86Kernel) load(src reg.Register, v, to int) {
	from, x := k.element(src, k.in, v), k.v(to)
	if k.paired && v%2 == 1 {
		k.VANDPS(from, k.v(vHighHalf), x)
		return
	}
	whole, masked := k.VMOVUPS, k.VMOVDQU8_Z
	switch {
	case k.in == f16:
		whole, masked = k.VCVTPH2PS, k.VCVTPH2PS_Z
	case k.in == bf16 && !k.paired:
		whole, masked = k.VPMOVZXWD, k.VPMOVZXWD_Z
	case k.in.Size() == 2 && !k.in.IsFloat():
		masked = k.VMOVDQU16_Z
	case k.in.Size() == 4:
		masked = k.VMOVDQU32_Z
	case k.in.Size() == 8:
		masked = k.VMOVDQU64_Z
	}
	if k.mask != nil {
		masked(from, k.mask, x)
	} else {
		whole(from, x)
	}
	if k.in == bf16 {
		k.VPSLLD(operand.U8(16), x, x)
	}
}

// direct returns the one instruction that does o, or nil if there is none.
func (k *x86Kernel) direct(o elem.Op) instruction {
	if k.acc.Size() == 8 && !k.acc.IsFloat() && o != elem.Sum && !k.masks {
		return nil
	}
	type lane struct {
		class elem.Class
		size  int
	}
	return map[lane]map[elem.Op]instruction{
		{elem.Signed, 1}:   {elem.Sum: k.VPADDB, elem.Min: k.VPMINSB, elem.Max: k.VPMAXSB},
		{elem.Unsigned, 1}: {elem.Sum: k.VPADDB, elem.Min: k.VPMINUB, elem.Max: k.VPMAXUB},
		{elem.Signed, 2}:   {elem.Sum: k.VPADDW, elem.Prod: k.VPMULLW, elem.Min: k.VPMINSW, elem.Max: k.VPMAXSW},
		{elem.Unsigned, 2}: {elem.Sum: k.VPADDW, elem.Prod: k.VPMULLW, elem.Min: k.VPMINUW, elem.Max: k.VPMAXUW},
		{elem.Signed, 4}:   {elem.Sum: k.VPADDD, elem.Prod: k.VPMULLD, elem.Min: k.VPMINSD, elem.Max: k.VPMAXSD},
		{elem.Unsigned, 4}: {elem.Sum: k.VPADDD, elem.Prod: k.VPMULLD, elem.Min: k.VPMINUD, elem.Max: k.VPMAXUD},
		{elem.Signed, 8}:   {elem.Sum: k.VPADDQ, elem.Prod: k.VPMULLQ, elem.Min: k.VPMINSQ, elem.Max: k.VPMAXSQ},
		{elem.Unsigned, 8}: {elem.Sum: k.VPADDQ, elem.Prod: k.VPMULLQ, elem.Min: k.VPMINUQ, elem.Max: k.VPMAXUQ},
		{elem.Logical, 1}:  {elem.And: k.VANDPS, elem.Or: k.VORPS, elem.Xor: k.VXORPS},
		{elem.Float, 4}:    {elem.Sum: k.VADDPS, elem.Prod: k.VMULPS},
		{elem.Float, 8}:    {elem.Sum: k.VADDPD, elem.Prod: k.VMULPD},
	}[lane{k.acc.Info().Class, k.acc.Size()}][o]
}

// combine folds vector v of the block at src into accumulator v.
func (k *x86Kernel) combine(o elem.Op, src reg.Register, v int) {
	acc, x := k.v(v), k.v(vSource)
	direct := k.direct(o)
	if direct != nil && k.in == k.acc && k.mask == nil {
		direct(k.element(src, k.in, v), acc, acc)
		return
	}
	k.load(src, v, vSource)
	isMinMax := o == elem.Min || o == elem.Max
	switch {
	case direct != nil:
		direct(x, acc, acc)
	case isMinMax && k.acc.IsFloat():
		k.floatMinMax(o, acc, x)
	case isMinMax && k.acc.Size() == 8:
		k.minMax64(o, acc, x)
	case o == elem.Prod && k.acc.Size() == 1:
		k.multiply8(acc, x)
	case o == elem.Prod && k.acc.Size() == 8:
		k.multiply64(acc, x)
	default:
		panic(fmt.Sprintf("%s has no instructions for the %v of %v", k.name, o, k.acc))
	}
}

// floatMinMax gives a NaN if either operand is one, and takes -0 to be less than +0.
// In both cases the instructions just return their second operand, so they run with the
// operands in both orders. The OR of the two results is a NaN if either is, and -0 if either is.
func (k *x86Kernel) floatMinMax(o elem.Op, acc, x reg.Register) {
	t := k.v(vTemp)
	choose := k.pick(k.VMINPS, k.VMINPD)
	if o == elem.Max {
		choose = k.pick(k.VMAXPS, k.VMAXPD)
	}
	choose(x, acc, t)
	choose(acc, x, acc)
	if o == elem.Min {
		k.VORPS(t, acc, acc)
		return
	}
	// The XOR is +0 unless the results differ; for zeros of opposite signs, -0 - -0 = +0.
	k.VXORPS(t, acc, x)
	k.VORPS(t, acc, acc)
	k.pick(k.VSUBPS, k.VSUBPD)(x, acc, acc)
}

// multiply8 multiplies the odd and the even bytes separately, as 16-bit words.
func (k *x86Kernel) multiply8(acc, x reg.Register) {
	even, low := k.v(vTemp), k.v(vLowBytes)
	k.VPMULLW(x, acc, even)
	k.VANDPS(low, even, even)
	k.VPSRLW(operand.U8(8), acc, acc)
	k.VANDNPS(x, low, x)
	k.VPMULLW(x, acc, acc)
	k.VORPS(even, acc, acc)
}

// multiply64 builds the product from those of the 32-bit halves.
func (k *x86Kernel) multiply64(acc, x reg.Register) {
	t, u := k.v(vTemp), k.v(vTemp2)
	k.VPSRLQ(operand.U8(32), acc, t)
	k.VPSRLQ(operand.U8(32), x, u)
	k.VPMULUDQ(x, t, t)
	k.VPMULUDQ(acc, u, u)
	k.VPADDQ(u, t, t)
	k.VPSLLQ(operand.U8(32), t, t)
	k.VPMULUDQ(x, acc, acc)
	k.VPADDQ(t, acc, acc)
}

// minMax64 compares and blends. The comparison is signed, so unsigned numbers have their top bits flipped for it.
func (k *x86Kernel) minMax64(o elem.Op, acc, x reg.Register) {
	a, b := acc, x
	take := k.v(vTemp)
	if k.acc.Info().Class == elem.Unsigned {
		a, b = k.v(vTemp), k.v(vTemp2)
		k.VXORPS(k.v(vSign), acc, a)
		k.VXORPS(k.v(vSign), x, b)
	}
	if o == elem.Max {
		a, b = b, a
	}
	k.VPCMPGTQ(b, a, take)
	k.VBLENDVPD(take, x, acc, acc)
}

// round makes the NaNs of accumulator v canonical, and narrows it to the output type.
func (k *x86Kernel) round(v int) {
	const unordered, nearestEven = operand.U8(3), operand.U8(0)
	acc, t := k.v(v), k.v(vTemp)
	if k.masks {
		k.pick(k.VCMPPS, k.VCMPPD)(unordered, acc, acc, reg.K2)
		k.pick(k.VMOVAPS, k.VMOVAPD)(k.v(vNaN), reg.K2, acc)
	} else {
		k.pick(k.VCMPPS, k.VCMPPD)(unordered, acc, acc, t)
		k.VBLENDVPS(t, k.v(vNaN), acc, acc)
	}
	switch k.out {
	case f16:
		k.VCVTPS2PH(nearestEven, acc, k.result(v))
	case bf16:
		// With integers, as ToBFloat16 does: VCVTNEPS2BF16 flushes subnormals.
		k.VPSRLD(operand.U8(16), acc, t)
		k.VANDPS(k.v(vOne), t, t)
		k.VPADDD(k.v(vHalfway), acc, acc)
		k.VPADDD(t, acc, acc)
		k.packHighHalves(v)
	}
}

// packHighHalves keeps the upper 16 bits of each lane of accumulator v.
// A pair ends up interleaved in its odd accumulator.
func (k *x86Kernel) packHighHalves(v int) {
	acc := k.v(v)
	if k.paired && v%2 == 1 {
		if k.masks {
			const choose = operand.U8(0xe4) // each bit from acc where the first operand has a 1
			k.VPTERNLOGD(choose, k.v(vHighHalf), k.v(v-1), acc)
		} else {
			k.VPBLENDW(operand.U8(0x55), k.v(v-1), acc, acc)
		}
		return
	}
	k.VPSRLD(operand.U8(16), acc, acc)
	switch {
	case k.paired:
	case k.masks:
		k.VPMOVDW(acc, k.result(v))
	default:
		k.VEXTRACTI128(operand.U8(1), acc, vector(vTemp, 16))
		k.VPACKUSDW(vector(vTemp, 16), k.result(v), k.result(v))
	}
}

// result returns the part of accumulator v that is stored.
func (k *x86Kernel) result(v int) reg.Register { return vector(v, k.lanes()*k.out.Size()) }

// store writes the first n accumulators to dst, with move unless they are masked.
func (k *x86Kernel) store(n int, move instruction) {
	for v := range n {
		to := k.element(k.dst, k.out, v)
		switch {
		case k.mask != nil:
			masked := map[int]instruction{1: k.VMOVDQU8, 2: k.VMOVDQU16, 4: k.VMOVDQU32, 8: k.VMOVDQU64}[k.out.Size()]
			masked(k.result(v), k.mask, to)
		case !k.paired:
			move(k.result(v), to)
		case v%2 == 1:
			move(k.v(v), to)
		}
	}
}
