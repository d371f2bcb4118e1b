package main

import (
	"bytes"
	"fmt"
	"go/format"

	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/lists"
)

// The parameters of the reduction kernels, and of the streaming copies.
const (
	kernelParams = "(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to, divisor int, op Op, stream bool)"
	copyParams   = "(dst, src unsafe.Pointer, size int)"
)

// A param is a parameter's name and its offset in the frame.
type param struct {
	name   string
	offset int
}

// The frame that kernelParams describes.
var (
	paramDst     = param{"dst", 0}
	paramSrcs    = param{"srcs_base", 8}
	paramSrcsLen = param{"srcs_len", 16}
	paramFrom    = param{"from", 32}
	paramTo      = param{"to", 40}
	paramDivisor = param{"divisor", 48}
	paramOp      = param{"op", 56}
	paramStream  = param{"stream", 57}
)

// declare returns a Go file that declares a set's kernels, and a method that
// picks among them. The method uses a switch, because a call through a table of
// functions would make the arguments escape to the heap.
func declare(set string, streams bool) ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, `package elem

import "unsafe"

// %[1]s calls the kernel for r's types and operator, and reports whether there is one.
func (r *Reduction) %[1]s(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) bool {
	op := r.Op.Step()
	switch r.In {
`, set)
	const call = "%s(dst, srcs, from, to, r.Divisor, op, stream)\n"
	const endSwitch = "default:\nreturn false\n}\n"
	ins, groups := lists.GroupBy(forms(), func(f form) elem.Type { return f.in })
	for i, group := range groups {
		fmt.Fprintf(&b, "case %s:\n", identifier(ins[i]))
		ops := group[0].ops()
		fmt.Fprintf(&b, "if op < %s || op > %s {\nreturn false\n}\n", identifier(ops[0]), identifier(ops[len(ops)-1]))
		if len(group) == 1 {
			fmt.Fprintf(&b, call, group[0].kernel(set))
			continue
		}
		b.WriteString("switch r.Out {\n")
		for _, f := range group {
			fmt.Fprintf(&b, "case %s:\n"+call, identifier(f.out), f.kernel(set))
		}
		b.WriteString(endSwitch)
	}
	b.WriteString(endSwitch + "return true\n}\n")
	for _, f := range forms() {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %s%s\n", f.kernel(set), kernelParams)
	}
	if streams {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %sStream%s\n", set, copyParams)
	}
	return format.Source(b.Bytes())
}

// cudaHeader returns the lists of types and operators from which move.cu makes its kernels.
func cudaHeader() ([]byte, error) {
	var b bytes.Buffer
	b.WriteString("enum {\n")
	for _, op := range elem.Ops {
		fmt.Fprintf(&b, "\t%s = %d,\n", identifier(op), op)
	}
	b.WriteString("};\n")

	// The kernels of all types of a class have the same operators as that of t.
	listOps := func(macro string, t elem.Type) {
		fmt.Fprintf(&b, "\n// X(operator, method)\n#define %s(X)", macro)
		for _, op := range t.Ops() {
			if info := op.Info(); info.CUDA != "" && op.KernelType(t) == t {
				fmt.Fprintf(&b, " \\\n\tX(%s, %s)", identifier(op), info.CUDA)
			}
		}
		b.WriteString("\n")
	}
	listOps("INTEGER_OPS", elem.Int32)
	listOps("FLOAT_OPS", elem.Float32)
	listOps("COMPLEX_OPS", elem.Complex64)
	listOps("LOGICAL_OPS", elem.Bool)

	b.WriteString("\n// X(name, struct)\n#define ELEMENT_TYPES(X)")
	for _, t := range elem.Types {
		if info := t.Info(); info.CUDA != "" {
			fmt.Fprintf(&b, " \\\n\tX(%s, %s)", info.Name, info.CUDA)
		}
	}
	b.WriteString("\n")
	return b.Bytes(), nil
}
