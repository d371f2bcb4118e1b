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

// A neonKernel emits one reduction kernel for arm64. This file has its control flow.
// It ignores the hint to stream.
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
	each := func(emit func(v int)) {
		for v := range n {
			emit(v)
		}
	}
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
		each(func(v int) {
			k.load(v, vSource)
			k.combine(o, v)
		})
		k.line("CMP %s, %s", rSrcsEnd, rNext)
		jump("BNE", o.String())
	}
	step := n * k.lanes()

	k.line("CMP $%d, %s", step, rLeft)
	k.line("BLT %s", exit)
	label("load")
	k.line("MOVD %s, %s", rSrcs, rNext)
	nextSource()
	each(func(v int) { k.load(v, v) })
	k.line("CMP %s, %s", rSrcsEnd, rNext)
	jump("BEQ", "folded")
	k.line("CMP $%d, %s", elem.Sum, rOp)
	jump("BNE", "other")
	fold(elem.Sum)
	label("folded")
	if k.acc.IsFloat() {
		k.line("CMP $1, %s", rDivisor)
		jump("BGT", "divide")
		label("round")
		each(k.round)
	}
	locate(rDst, k.out)
	each(k.store)
	k.line("ADD $%d, %s", step, rIndex)
	k.line("SUB $%d, %s", step, rLeft)
	k.line("CMP $%d, %s", step, rLeft)
	jump("BGE", "load")
	k.line("B %s", exit)

	label("other")
	k.line("CMP $%d, %s", elem.Min, rOp)
	jump("BEQ", "min")
	jump("BGT", "max")
	for _, o := range kernelOps[1:] {
		fold(o)
		jump("B", "folded")
	}
	if k.acc.IsFloat() {
		label("divide")
		each(k.divide)
		jump("B", "round")
	}
}
