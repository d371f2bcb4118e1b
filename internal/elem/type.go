// Package elem knows the element types and the operators, and combines
// vectors of them with the fastest instructions that the processor has.
package elem

import (
	"math/bits"
	"strconv"
)

// A Type is an element type. The zero Type is no type.
type Type uint8

// The element types.
const (
	Int8 Type = iota + 1
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	// Only allsum bench has these, and only NCCL reduces them.
	Float8E4M3
	Float8E5M2
)

// Types lists every element type that the library has.
var Types = []Type{Int8, Uint8, Int32, Uint32, Int64, Uint64, Float16, BFloat16, Float32, Float64}

var typeNames = [...]string{
	Int8: "int8", Uint8: "uint8", Int32: "int32", Uint32: "uint32", Int64: "int64", Uint64: "uint64",
	Float16: "float16", BFloat16: "bfloat16", Float32: "float32", Float64: "float64",
	Float8E4M3: "f8e4m3", Float8E5M2: "f8e5m2",
}

var typeSizes = [16]uint8{
	Int8: 1, Uint8: 1, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float16: 2, BFloat16: 2, Float32: 4, Float64: 8, Float8E4M3: 1, Float8E5M2: 1,
}

// Size returns the bytes in one element, and 0 for the zero Type.
func (t Type) Size() int { return int(typeSizes[t&15]) }

// Shift returns the binary logarithm of Size.
func (t Type) Shift() int { return bits.Len8(typeSizes[t&15] >> 1) }

// IsFloat reports whether t is a floating-point type.
func (t Type) IsFloat() bool { return t >= Float16 }

// Wide returns the type in which partial results over t are kept:
// Float32 for the half floats, and otherwise t.
func (t Type) Wide() Type {
	if t == Float16 || t == BFloat16 {
		return Float32
	}
	return t
}

func (t Type) String() string {
	if t < Int8 || t > Float8E5M2 {
		return "type(" + strconv.Itoa(int(t)) + ")"
	}
	return typeNames[t]
}

// An Op is a reduction operator. The zero Op is no operator.
type Op uint8

// The operators.
const (
	Sum Op = iota + 1
	Prod
	Min
	Max
	Avg
)

// Ops lists every operator.
var Ops = []Op{Sum, Prod, Min, Max, Avg}

var opNames = [...]string{Sum: "sum", Prod: "prod", Min: "min", Max: "max", Avg: "avg"}

// Valid reports whether o is one of Ops.
func (o Op) Valid() bool { return o >= Sum && o <= Avg }

func (o Op) String() string {
	if !o.Valid() {
		return "op(" + strconv.Itoa(int(o)) + ")"
	}
	return opNames[o]
}
