package main

import (
	"bytes"
	"fmt"
	"go/format"
	"strings"

	"github.com/allsum-go/allsum/internal/elem"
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
	var ops []string
	for _, op := range kernelOps {
		ops = append(ops, identifier(op.String()))
	}
	var b bytes.Buffer
	fmt.Fprintf(&b, `package elem

import "unsafe"

// %[1]s calls the kernel for r's types and operator, and reports whether there is one.
func (r *Reduction) %[1]s(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) bool {
	op := r.Op.Step()
	switch op {
	case %[2]s:
	default:
		return false
	}
	switch r.In {
`, set, strings.Join(ops, ", "))
	for _, in := range elem.Types {
		fmt.Fprintf(&b, "case %s:\nswitch r.Out {\n", identifier(in.String()))
		for _, f := range forms() {
			if f.in == in {
				fmt.Fprintf(&b, "case %s:\n", identifier(f.out.String()))
				fmt.Fprintf(&b, "%s(dst, srcs, from, to, r.Divisor, op, stream)\nreturn true\n", f.kernel(set))
			}
		}
		b.WriteString("}\n")
	}
	b.WriteString("}\nreturn false\n}\n")
	for _, f := range forms() {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %s%s\n", f.kernel(set), kernelParams)
	}
	if streams {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %sStream%s\n", set, copyParams)
	}
	return format.Source(b.Bytes())
}
