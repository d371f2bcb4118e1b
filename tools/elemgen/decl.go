package main

import (
	"bytes"
	"fmt"
	"go/format"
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
// picks among them. It switches, because a call through a table of functions
// would make the arguments escape.
func declare(set string, streams bool) ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, `package elem

import "unsafe"

// %[1]s calls the kernel for r's types.
func (r *Reduction) %[1]s(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) {
	op := r.Op
	if op == Avg {
		op = Sum
	}
	switch r.In<<4 | r.Out {
`, set)
	for _, f := range forms {
		fmt.Fprintf(&b, "case %s<<4 | %s:\n%s(dst, srcs, from, to, r.Divisor, op, stream)\n", f.in.name, f.out.name, f.kernel(set))
	}
	b.WriteString("}\n}\n")
	for _, f := range forms {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %s%s\n", f.kernel(set), kernelParams)
	}
	if streams {
		fmt.Fprintf(&b, "\n//go:noescape\nfunc %sStream%s\n", set, copyParams)
	}
	return format.Source(b.Bytes())
}
