package main

import (
	"fmt"
	"math/bits"
)

// This file has the vector instructions of a neonKernel.

// neonOpcodes holds the instructions that are emitted as words, because Go's
// assembler lacks them or their kin, with the size and register fields zero.
var neonOpcodes = map[string]uint32{
	"add": 0x4e208400, "mul": 0x4e209c00, "cmgt": 0x4e203400, "cmhi": 0x6e203400,
	"smin": 0x4e206c00, "smax": 0x4e206400, "umin": 0x6e206c00, "umax": 0x6e206400,
	"fadd": 0x4e20d400, "fmul": 0x6e20dc00, "fdiv": 0x6e20fc00, "fcmeq": 0x4e20e400,
	"fmin": 0x4ea0f400, "fmax": 0x4e20f400,
	"fcvtl": 0x0e217800, "fcvtn": 0x0e216800, "shll": 0x2e613800, "addhn": 0x0e604000,
}

// neonOps names each operator's instruction. FMIN and FMAX already agree with Go's built-ins.
var neonOps = map[kind][opMax + 1]string{
	signed:   {opSum: "add", opProd: "mul", opMin: "smin", opMax: "smax"},
	unsigned: {opSum: "add", opProd: "mul", opMin: "umin", opMax: "umax"},
	float:    {opSum: "fadd", opProd: "fmul", opMin: "fmin", opMax: "fmax"},
}

// word emits an instruction with its size field and registers, and its operands in Arm's notation.
func (k neonKernel) word(name string, size, d, n, m int, operands string) {
	k.line("WORD $%#08x // %s %s", neonOpcodes[name]|uint32(size<<22|m<<16|n<<5|d), name, operands)
}

// lanewise emits d = n name m, on lanes of the accumulator's type.
func (k neonKernel) lanewise(name string, d, n, m int) {
	size := bits.TrailingZeros(uint(k.acc.size))
	shape := [...]string{"16b", "8h", "4s", "2d"}[size]
	if k.acc.kind == float {
		size -= 2
	}
	k.word(name, size, d, n, m, fmt.Sprintf("v%[2]d.%[1]s, v%[3]d.%[1]s, v%[4]d.%[1]s", shape, d, n, m))
}

func (k neonKernel) constants() {
	convert, lane, shape := "SCVTFS", "S", "S4"
	if k.acc == f64 {
		convert, lane, shape = "SCVTFD", "D", "D2"
	}
	fill := func(v int, bits uint64) {
		k.line("MOVD $%#x, %s", bits, rTemp)
		k.line("VDUP %s, V%d.%s", rTemp, v, shape)
	}
	fill(vNaN, nan[k.acc])
	if k.out == bf16 {
		fill(vOne, 1)
		fill(vHalfway, 0x7fff)
	}
	k.line("%s %s, F%d", convert, rDivisor, vScale)
	k.line("VDUP V%d.%s[0], V%[1]d.%[3]s", vScale, lane, shape)
}

// move returns the instruction that loads or stores one vector's worth of t.
func (k neonKernel) move(t typ) string {
	if t != k.acc {
		return "FMOVD"
	}
	return "FMOVQ"
}

// load reads vector v of the block at rAddr into register to, in the accumulator's type.
func (k neonKernel) load(v, to int) {
	k.line("%s %d(%s), F%d", k.move(k.in), v*k.lanes()*k.in.size, rAddr, to)
	switch k.in {
	case f16:
		k.word("fcvtl", 0, to, to, 0, fmt.Sprintf("v%d.4s, v%[1]d.4h", to))
	case bf16:
		k.word("shll", 0, to, to, 0, fmt.Sprintf("v%d.4s, v%[1]d.4h, #16", to))
	}
}

// combine folds vSource into accumulator v.
func (k neonKernel) combine(o op, v int) {
	switch {
	case k.acc.kind == float || k.acc.size < 8 || o == opSum:
		k.lanewise(neonOps[k.acc.kind][o], v, v, vSource)
	case o == opProd: // NEON cannot multiply 64-bit lanes
		for lane := range 2 {
			k.line("VMOV V%d.D[%d], %s", v, lane, rTemp)
			k.line("VMOV V%d.D[%d], %s", vSource, lane, rTemp2)
			k.line("MUL %s, %s", rTemp2, rTemp)
			k.line("VMOV %s, V%d.D[%d]", rTemp, v, lane)
		}
	default: // nor take their minimum or maximum
		a, b := v, vSource
		if o == opMax {
			a, b = b, a
		}
		k.lanewise(map[kind]string{signed: "cmgt", unsigned: "cmhi"}[k.acc.kind], vTemp, a, b)
		k.line("VBIT V%d.B16, V%d.B16, V%d.B16", vTemp, vSource, v)
	}
}

func (k neonKernel) divide(v int) { k.lanewise("fdiv", v, v, vScale) }

// round makes the NaNs of accumulator v canonical, and narrows it to the output type.
func (k neonKernel) round(v int) {
	k.lanewise("fcmeq", vTemp, v, v)
	k.line("VBIF V%d.B16, V%d.B16, V%d.B16", vTemp, vNaN, v)
	switch k.out {
	case f16:
		k.word("fcvtn", 0, v, v, 0, fmt.Sprintf("v%d.4h, v%[1]d.4s", v))
	case bf16:
		k.line("VUSHR $16, V%d.S4, V%d.S4", v, vTemp)
		k.line("VAND V%d.B16, V%d.B16, V%[2]d.B16", vOne, vTemp)
		k.line("VADD V%d.S4, V%d.S4, V%[2]d.S4", vHalfway, v)
		k.word("addhn", 0, v, v, vTemp, fmt.Sprintf("v%d.4h, v%[1]d.4s, v%d.4s", v, vTemp))
	}
}

// store writes accumulator v to its place in the block at rAddr.
func (k neonKernel) store(v int) {
	k.line("%s F%d, %d(%s)", k.move(k.out), v, v*k.lanes()*k.out.size, rAddr)
}
