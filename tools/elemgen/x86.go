package main

import (
	"bytes"
	"go/token"
	"go/types"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"

	"github.com/allsum-go/allsum/internal/elem"
)

// An x86Set is a set of kernels for amd64.
type x86Set struct {
	name  string
	width int  // bytes in a vector
	masks bool // it has mask registers, so its kernels finish a partial vector
}

var (
	avx2   = x86Set{"avx2", 32, false}
	avx512 = x86Set{"avx512", 64, true}
)

func (s x86Set) declarations() ([]byte, error) { return declare(s.name, true) }

func (s x86Set) assembly() ([]byte, error) {
	c := build.NewContext()
	for _, f := range forms() {
		(&x86Kernel{Context: c, x86Set: s, form: f}).emit()
	}
	s.streamCopy(c)
	file, err := c.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	_, text, _ = bytes.Cut(text, []byte("\n\n")) // avo's own header
	return text, err
}

// vector returns vector register n at a width in bytes.
func vector(n, width int) reg.Register {
	spec := map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[width]
	return reg.Vector.Lookup(reg.Index(n), spec)
}

func (p param) mem() operand.Mem { return operand.NewParamAddr(p.name, p.offset) }

// function starts a function whose parameters may mention unsafe.Pointer and Op.
func function(c *build.Context, name, params string) {
	pkg := types.NewPackage("elem", "elem")
	opName := types.NewTypeName(token.NoPos, pkg, "Op", nil)
	types.NewNamed(opName, types.Typ[types.Uint8], nil)
	pkg.Scope().Insert(opName)
	pkg.Scope().Insert(types.NewPkgName(token.NoPos, pkg, "unsafe", types.Unsafe))
	signature, err := gotypes.ParseSignatureInPackage(pkg, "func"+params)
	if err != nil {
		panic(err)
	}
	c.Function(name)
	c.Attributes(attr.NOSPLIT)
	c.Signature(signature)
}

// streamCopy emits a copy with non-temporal stores. Its dst must be aligned to
// 64 bytes, and its size a positive multiple of 256.
func (s x86Set) streamCopy(c *build.Context) {
	function(c, s.name+"Stream", copyParams)
	dst, src, size := c.GP64(), c.GP64(), c.GP64()
	c.MOVQ(param{"dst", 0}.mem(), dst)
	c.MOVQ(param{"src", 8}.mem(), src)
	c.MOVQ(param{"size", 16}.mem(), size)
	c.Label("loop")
	each(unroll, func(v int) { c.VMOVUPS(operand.Mem{Base: src, Disp: v * s.width}, vector(v, s.width)) })
	each(unroll, func(v int) { c.VMOVNTDQ(vector(v, s.width), operand.Mem{Base: dst, Disp: v * s.width}) })
	step := operand.U32(unroll * s.width)
	c.ADDQ(step, src)
	c.ADDQ(step, dst)
	c.SUBQ(step, size)
	c.JNE(operand.LabelRef("loop"))
	c.SFENCE()
	c.VZEROUPPER()
	c.RET()
}

// An x86Kernel emits one reduction kernel. This file has its control flow.
type x86Kernel struct {
	*build.Context
	x86Set
	form

	dst, srcs, srcsEnd reg.Register
	i, left            reg.Register // the next element, and how many remain
	op, stream         reg.Register
	divisor            reg.Register
	oddBits            reg.Register // divisor & (divisor-1), which is zero for a power of two
	mask               reg.Register // the lanes in use; nil while all are

	// While paired, a whole vector of bfloat16s goes to two accumulators, the even
	// elements to one and the odd to the next. That takes no shuffle either way.
	paired bool
}

func (k *x86Kernel) lanes() int { return k.width / k.acc.Size() }

func (k *x86Kernel) emit() {
	function(k.Context, k.kernel(k.name), kernelParams)
	k.prologue()
	k.paired = k.in == bf16 && k.out == bf16
	k.loop("block", unroll, "rest")
	k.paired = false
	k.Label("rest")
	if k.masks {
		k.mask = reg.K1
	}
	k.loop("vector", 1, "fence")
	k.Label("fence")
	k.TESTB(k.stream, k.stream)
	k.JEQ(operand.LabelRef("return"))
	k.SFENCE()
	k.Label("return")
	k.VZEROUPPER()
	k.RET()
}

func (k *x86Kernel) prologue() {
	word := func(p param) reg.Register {
		r := k.GP64()
		k.MOVQ(p.mem(), r)
		return r
	}
	octet := func(p param) reg.Register {
		r := k.GP32()
		k.MOVBLZX(p.mem(), r)
		return r.As8()
	}
	k.dst = word(paramDst)
	k.srcs = word(paramSrcs)
	k.srcsEnd = word(paramSrcsLen)
	k.i = word(paramFrom)
	k.left = word(paramTo)
	k.op = octet(paramOp)
	k.stream = octet(paramStream)
	k.LEAQ(operand.Mem{Base: k.srcs, Index: k.srcsEnd, Scale: 8}, k.srcsEnd)
	k.SUBQ(k.i, k.left)
	k.constants()
	if !k.acc.IsFloat() {
		return
	}
	k.divisor = word(paramDivisor)
	k.oddBits = k.GP64()
	k.LEAQ(operand.Mem{Base: k.divisor, Disp: -1}, k.oddBits)
	k.ANDQ(k.divisor, k.oddBits)
	k.CMPQ(k.divisor, operand.U8(1))
	k.JLE(operand.LabelRef("start"))
	k.loadScale()
	k.Label("start")
}

// loop emits a loop over n vectors at a time, which leaves by a jump to exit.
// The first operator, as in a plain sum, takes no branch. The code for all other cases lies after the loop.
func (k *x86Kernel) loop(name string, n int, exit operand.LabelRef) {
	label := func(step string) { k.Label(name + "_" + step) }
	to := func(step string) operand.LabelRef { return operand.LabelRef(name + "_" + step) }
	step := operand.U32(n * k.lanes())
	least := step // the elements that must be left for another iteration
	if k.mask != nil {
		least = 1
	}
	src, next := k.GP64(), k.GP64()
	ops := k.ops()
	fold := func(o elem.Op) {
		label(o.String())
		k.MOVQ(operand.Mem{Base: next}, src)
		each(n, func(v int) { k.combine(o, src, v) })
		k.ADDQ(operand.U8(8), next)
		k.CMPQ(next, k.srcsEnd)
		k.JNE(to(o.String()))
	}

	k.CMPQ(k.left, least)
	k.JLT(exit)
	label("load")
	if k.mask != nil {
		// BZHI reads only the low byte of its count. That is enough, since less than a block,
		// which has at most 256 elements, is left.
		bits := k.GP64()
		k.MOVQ(operand.I32(-1), bits)
		k.BZHIQ(k.left, bits, bits)
		k.KMOVQ(bits, k.mask)
	}
	k.MOVQ(operand.Mem{Base: k.srcs}, src)
	each(n, func(v int) { k.load(src, v, v) })
	k.LEAQ(operand.Mem{Base: k.srcs, Disp: 8}, next)
	k.CMPQ(next, k.srcsEnd)
	k.JEQ(to("folded"))
	k.CMPB(k.op, operand.U8(ops[0]))
	k.JNE(to("other"))
	fold(ops[0])
	label("folded")
	if k.acc.IsFloat() {
		k.CMPQ(k.divisor, operand.U8(1))
		k.JGT(to("scale"))
		label("round")
		each(n, k.round)
	}
	if n > 1 {
		k.TESTB(k.stream, k.stream)
		k.JNE(to("stream"))
	}
	k.store(n, k.VMOVUPS)
	label("stored")
	k.ADDQ(step, k.i)
	k.SUBQ(step, k.left)
	k.CMPQ(k.left, least)
	k.JGE(to("load"))
	k.JMP(exit)

	label("other")
	k.CMPB(k.op, operand.U8(ops[2]))
	k.JEQ(to(ops[2].String()))
	if len(ops) > 3 {
		k.JHI(to(ops[3].String()))
	}
	for _, o := range ops[1:] {
		fold(o)
		k.JMP(to("folded"))
	}
	if k.acc.IsFloat() {
		label("scale")
		k.TESTQ(k.oddBits, k.oddBits)
		k.JNE(to("divide"))
		each(n, k.multiplyByScale)
		k.JMP(to("round"))
		label("divide")
		each(n, k.divideByScale)
		k.JMP(to("round"))
	}
	if n > 1 {
		label("stream")
		k.store(n, func(ops ...operand.Op) { k.VMOVNTDQ(ops[0], ops[1]) })
		k.JMP(to("stored"))
	}
}

// element returns the address of vector v of the current block, in an array of t at base.
func (k *x86Kernel) element(base reg.Register, t elem.Type, v int) operand.Mem {
	if k.paired {
		v &^= 1
	}
	return operand.Mem{Base: base, Index: k.i, Scale: uint8(t.Size()), Disp: v * k.lanes() * t.Size()}
}
