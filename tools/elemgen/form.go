package main

import (
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/elem"
)

// The floats for which the generator knows the instructions.
const (
	f16  = elem.Float16
	bf16 = elem.BFloat16
	f32  = elem.Float32
	f64  = elem.Float64
)

// kernelOps are the operators for which it knows them. Package elem does the others in plain Go.
// The kernels rely on this order of the operators' values.
var kernelOps = []elem.Op{elem.Sum, elem.Prod, elem.Min, elem.Max}

// nan holds the bits that stand for every NaN in an accumulator. Narrowing
// turns the float32 one into those that package elem wants of the half floats.
var nan = map[elem.Type]uint64{f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000}

// A form is the types that one kernel reads, accumulates in and writes.
type form struct{ in, acc, out elem.Type }

// forms lists the kernels of a set. Package elem does the other types in plain Go.
func forms() (all []form) {
	for _, t := range elem.Types {
		isInteger := t.Info().Class&(elem.Signed|elem.Unsigned) != 0
		if !isInteger && !slices.Contains([]elem.Type{f16, bf16, f32, f64}, t) {
			continue
		}
		acc := t.Wide()
		all = append(all, form{t, acc, t})
		if acc != t { // partial results travel in the accumulator's type
			all = append(all, form{t, acc, acc}, form{acc, acc, t})
		}
	}
	return all
}

// kernel returns the name of f's kernel in a set.
func (f form) kernel(set string) string {
	if f.in == f.out {
		return set + identifier(f.in.String())
	}
	return set + identifier(f.in.String()) + "To" + identifier(f.out.String())
}

// identifier returns the name of the constant in package elem for a type's or an operator's name.
func identifier(name string) string {
	return strings.Replace(strings.ToUpper(name[:1])+name[1:], "Bfloat", "BFloat", 1)
}

// unroll is the number of accumulators in a kernel's main loop.
const unroll = 4
