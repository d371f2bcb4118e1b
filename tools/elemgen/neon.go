package main

import (
	"bytes"
	"fmt"

	"github.com/allsum-go/allsum/internal/elem"
)

// The general registers of a NEON kernel.
const (
	rDst     = "R0"
	rSrcs    = "R1"
	rSrcsEnd = "R2"
	rIndex   = "R3" // the next element
	rLeft    = "R4" // how many remain
	rOp      = "R5"
	rDivisor = "R6"
	rNext    = "R7" // the next source in srcs
	rAddr    = "R8"
	rTemp    = "R9"
	rTemp2   = "R10"
)

func neonDeclarations() ([]byte, error) { return declare("neon", false) }

func neonAssembly() ([]byte, error) {
	b := bytes.NewBufferString("#include \"textflag.h\"\n")
	for _, f := range forms() {
		neonKernel{b, f}.emit()
	}
	return b.Bytes(), nil
}

// A neonKernel emits one reduction kernel for arm64. It ignores the hint to stream.
type neonKernel struct {
	text *bytes.Buffer
	form
}

func (k neonKernel) lanes() int { return 16 / k.acc.Size() }

func (k neonKernel) line(format string, args ...any) {
	fmt.Fprintf(k.text, "\t"+format+"\n", args...)
}

func (k neonKernel) label(name string) { fmt.Fprintf(k.text, "\n%s:\n", name) }

func (k neonKernel) emit() {
	name := k.kernel("neon")
	fmt.Fprintf(k.text, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-%[3]d\n", name, kernelParams, paramStream.offset+1)
	load := func(move string, p param, r string) { k.line("%s %s+%d(FP), %s", move, p.name, p.offset, r) }
	load("MOVD", paramDst, rDst)
	load("MOVD", paramSrcs, rSrcs)
	load("MOVD", paramSrcsLen, rSrcsEnd)
	load("MOVD", paramFrom, rIndex)
	load("MOVD", paramTo, rLeft)
	load("MOVBU", paramOp, rOp)
	k.line("ADD %s<<3, %s, %[1]s", rSrcsEnd, rSrcs)
	k.line("SUB %s, %s", rIndex, rLeft)
	if k.acc.IsFloat() {
		load("MOVD", paramDivisor, rDivisor)
		k.constants()
	}
	k.loop("block", unroll, "rest")
	k.label("rest")
	k.loop("vector", 1, "return")
	k.label("return")
	k.line("RET")
}

// loop emits a loop over n vectors at a time, which leaves by a jump to exit.
func (k neonKernel) loop(name string, n int, exit string) {
	label := func(step string) { k.label(name + "_" + step) }
	jump := func(branch, step string) { k.line("%s %s_%s", branch, name, step) }
	locate := func(base string, t elem.Type) {
		k.line("ADD %s<<%d, %s, %s", rIndex, t.Shift(), base, rAddr)
	}
	nextSource := func() {
		k.line("MOVD.P 8(%s), %s", rNext, rAddr)
		locate(rAddr, k.in)
	}
	fold := func(o elem.Op) {
		label(o.String())
		nextSource()
		each(n, func(v int) {
			k.load(v, vSource)
			k.combine(o, v)
		})
		k.line("CMP %s, %s", rSrcsEnd, rNext)
		jump("BNE", o.String())
	}
	step := n * k.lanes()
	ops := k.ops()

	k.line("CMP $%d, %s", step, rLeft)
	k.line("BLT %s", exit)
	label("load")
	k.line("MOVD %s, %s", rSrcs, rNext)
	nextSource()
	each(n, func(v int) { k.load(v, v) })
	k.line("CMP %s, %s", rSrcsEnd, rNext)
	jump("BEQ", "folded")
	k.line("CMP $%d, %s", ops[0], rOp)
	jump("BNE", "other")
	fold(ops[0])
	label("folded")
	if k.acc.IsFloat() {
		k.line("CMP $1, %s", rDivisor)
		jump("BGT", "divide")
		label("round")
		each(n, k.round)
	}
	locate(rDst, k.out)
	each(n, k.store)
	k.line("ADD $%d, %s", step, rIndex)
	k.line("SUB $%d, %s", step, rLeft)
	k.line("CMP $%d, %s", step, rLeft)
	jump("BGE", "load")
	k.line("B %s", exit)

	label("other")
	k.line("CMP $%d, %s", ops[2], rOp)
	jump("BEQ", ops[2].String())
	if len(ops) > 3 {
		jump("BGT", ops[3].String())
	}
	for _, o := range ops[1:] {
		fold(o)
		jump("B", "folded")
	}
	if k.acc.IsFloat() {
		label("divide")
		each(n, k.divide)
		jump("B", "round")
	}
}

// neonOpcodes holds the instructions that are emitted as words, because Go's
// assembler lacks them or related ones, with the size and register fields zero.
var neonOpcodes = map[string]uint32{
	"add": 0x4e208400, "mul": 0x4e209c00, "cmgt": 0x4e203400, "cmhi": 0x6e203400,
	"smin": 0x4e206c00, "smax": 0x4e206400, "umin": 0x6e206c00, "umax": 0x6e206400,
	"and": 0x4e201c00, "orr": 0x4ea01c00, "eor": 0x6e201c00,
	"fadd": 0x4e20d400, "fmul": 0x6e20dc00, "fdiv": 0x6e20fc00, "fcmeq": 0x4e20e400,
	"fmin": 0x4ea0f400, "fmax": 0x4e20f400,
	"fcvtl": 0x0e217800, "fcvtn": 0x0e216800, "shll": 0x2e613800, "addhn": 0x0e604000,
}

// neonOps names each operator's instruction. FMIN and FMAX already agree with Go's built-ins.
var neonOps = map[elem.Class]map[elem.Op]string{
	elem.Signed:   {elem.Sum: "add", elem.Prod: "mul", elem.Min: "smin", elem.Max: "smax"},
	elem.Unsigned: {elem.Sum: "add", elem.Prod: "mul", elem.Min: "umin", elem.Max: "umax"},
	elem.Float:    {elem.Sum: "fadd", elem.Prod: "fmul", elem.Min: "fmin", elem.Max: "fmax"},
	elem.Logical:  {elem.And: "and", elem.Or: "orr", elem.Xor: "eor"},
}

// word emits an instruction with its size field and registers, and its operands in Arm's notation.
func (k neonKernel) word(name string, size, d, n, m int, operands string) {
	opcode, ok := neonOpcodes[name]
	if !ok {
		panic(fmt.Sprintf("neon has no opcode %q, for %s", name, operands))
	}
	k.line("WORD $%#08x // %s %s", opcode|uint32(size<<22|m<<16|n<<5|d), name, operands)
}

// lanewise emits d = n name m, on lanes of the accumulator's type.
func (k neonKernel) lanewise(name string, d, n, m int) {
	size := k.acc.Shift()
	shape := [...]string{"16b", "8h", "4s", "2d"}[size]
	if k.acc.IsFloat() {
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
func (k neonKernel) move(t elem.Type) string {
	if t != k.acc {
		return "FMOVD"
	}
	return "FMOVQ"
}

// load reads vector v of the block at rAddr into register to, in the accumulator's type.
func (k neonKernel) load(v, to int) {
	k.line("%s %d(%s), F%d", k.move(k.in), v*k.lanes()*k.in.Size(), rAddr, to)
	switch k.in {
	case f16:
		k.word("fcvtl", 0, to, to, 0, fmt.Sprintf("v%d.4s, v%[1]d.4h", to))
	case bf16:
		k.word("shll", 0, to, to, 0, fmt.Sprintf("v%d.4s, v%[1]d.4h, #16", to))
	}
}

// combine folds vSource into accumulator v.
func (k neonKernel) combine(o elem.Op, v int) {
	switch {
	case k.acc.IsFloat() || k.acc.Size() < 8 || o == elem.Sum:
		k.lanewise(neonOps[k.acc.Info().Class][o], v, v, vSource)
	case o == elem.Prod: // NEON cannot multiply 64-bit lanes
		for lane := range 2 {
			k.line("VMOV V%d.D[%d], %s", v, lane, rTemp)
			k.line("VMOV V%d.D[%d], %s", vSource, lane, rTemp2)
			k.line("MUL %s, %s", rTemp2, rTemp)
			k.line("VMOV %s, V%d.D[%d]", rTemp, v, lane)
		}
	case o == elem.Min || o == elem.Max: // nor can it take their minimum or maximum
		a, b := v, vSource
		if o == elem.Max {
			a, b = b, a
		}
		k.lanewise(map[elem.Class]string{elem.Signed: "cmgt", elem.Unsigned: "cmhi"}[k.acc.Info().Class], vTemp, a, b)
		k.line("VBIT V%d.B16, V%d.B16, V%d.B16", vTemp, vSource, v)
	default:
		panic(fmt.Sprintf("neon has no instructions for the %v of %v", o, k.acc))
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
	k.line("%s F%d, %d(%s)", k.move(k.out), v, v*k.lanes()*k.out.Size(), rAddr)
}
