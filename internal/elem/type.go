// Package elem defines the element types and the reduction operators, and reduces
// vectors with the fastest instructions that the processor has.
//
// All that allsum knows of a type or an operator is in one row of table.go.
package elem

import (
	"cmp"
	"fmt"
	"math/bits"
	"reflect"
	"strconv"
	"strings"
)

// A Type is an element type. The zero Type is no type.
type Type uint8

// A Class is a kind of number. Classes are bits, so that several make a set.
type Class uint8

// The classes.
const (
	Signed Class = 1 << iota
	Unsigned
	Float
	Complex
	Logical // a byte that is 0 or 1
)

// A TypeInfo is a row of the table of types.
type TypeInfo struct {
	Name      string
	Size      int // in bytes
	Class     Class
	Precision uint8        // the bits in a float's significand, with the implicit one
	Wide      Type         // the accumulator's type, if that is another one
	Part      Type         // the type of a complex number's two parts
	OnlyNCCL  bool         // only allsum bench offers the type, and only NCCL reduces it
	Kind      reflect.Kind // that of Go's built-in type, if there is one
	NCCL      *int         // its ncclDataType_t; nil if NCCL lacks the type
	Alias     string       // its name in nccl-tests, if that is not Name
	CUDA      string       // the struct in move.cu that has its arithmetic; empty if the GPU kernels lack it
}

// The rows of the tables, in order.
var (
	AllTypes = where(func(t Type) bool { return types[t].Name != "" })
	Types    = where(func(t Type) bool { return types[t].Name != "" && !types[t].OnlyNCCL }) // those that the library offers
	Ops      = where(Op.Valid)
)

// where returns the types or operators that satisfy keep.
func where[T Type | Op](keep func(T) bool) (all []T) {
	for i := range 256 {
		if keep(T(i)) {
			all = append(all, T(i))
		}
	}
	return all
}

// packed holds the columns of types that every call reads, in rows of 8 bytes,
// so that one instruction finds and loads a value.
var packed = func() (p [256]packedType) {
	for i, row := range types {
		shift := bits.Len(uint(row.Size) >> 1)
		p[i] = packedType{size: uint8(row.Size), shift: uint8(shift), kind: uint8(row.Kind), class: row.Class, wide: cmp.Or(row.Wide, Type(i))}
	}
	return p
}()

type packedType struct {
	size, shift, kind uint8
	class             Class
	wide              Type
	_                 [3]byte
}

// Info returns t's row, which must not be changed. The row of an unknown type is empty.
func (t Type) Info() *TypeInfo { return &types[t] }

// Size returns the bytes in one element, and 0 for an unknown type.
func (t Type) Size() int { return int(packed[t].size) }

// Shift returns the binary logarithm of Size. The mask spares a shift by it the check of its range.
func (t Type) Shift() int { return int(packed[t].shift & 63) }

// IsFloat reports whether t is a floating-point type.
func (t Type) IsFloat() bool { return packed[t].class == Float }

// Wide returns the type of the accumulator, in which partial results over t are
// kept. It is Float32 for the half floats, and otherwise t.
func (t Type) Wide() Type { return packed[t].wide }

func (t Type) String() string {
	if types[t].Name == "" {
		return "type(" + strconv.Itoa(int(t)) + ")"
	}
	return types[t].Name
}

// An Op is a reduction operator. The zero Op is no operator.
type Op uint8

// An OpInfo is a row of the table of operators.
type OpInfo struct {
	Name    string
	Classes Class // the classes of the types that it fits

	// These define the operator on each of those classes. The conformance suite computes
	// its reference with them. Integers are reduced with them where no faster code
	// has the operator; an operator for other classes also needs its code in twin.go.
	Signed   func(a, b int64) int64
	Unsigned func(a, b uint64) uint64 // also for the class Logical
	Float    func(a, b float64) float64
	Complex  func(a, b complex128) complex128

	NCCL *int   // its ncclRedOp_t; nil if NCCL lacks the operator
	CUDA string // the method of the structs in move.cu that does it; empty if the GPU kernels lack it
}

// Ops returns the operators that fit t.
func (t Type) Ops() []Op { return where(func(o Op) bool { return o.Fits(t) }) }

// Info returns o's row, which must not be changed. The row of an unknown operator is empty.
func (o Op) Info() *OpInfo { return &ops[o] }

// Valid reports whether o is one of Ops.
func (o Op) Valid() bool { return ops[o].Classes != 0 }

// Fits reports whether o can reduce elements of type t. It is false if either is unknown.
func (o Op) Fits(t Type) bool { return ops[o].Classes&packed[t].class != 0 }

// Unfit returns the error for an operator that does not fit t.
func (o Op) Unfit(t Type) error {
	var names []string
	for _, op := range t.Ops() {
		names = append(names, op.String())
	}
	return fmt.Errorf("the operator %v does not work on %v, whose operators are %s", o, t, strings.Join(names, ", "))
}

// bitwise reports whether o treats each bit of an element apart from the others.
func (o Op) bitwise() bool { return ops[o].Classes&Logical != 0 }

// KernelType returns the type whose kernels reduce the memory of elements of type t with o.
// That is t, except that complex numbers are summed as their parts, and that all
// bitwise work is left to the kernels of Bool, which compute all 8 bits of each byte.
func (o Op) KernelType(t Type) Type {
	switch class := packed[t].class; {
	case class == Complex && o.Step() == Sum:
		return types[t].Part
	case class&integers != 0 && o.bitwise():
		return Bool
	}
	return t
}

// ForNCCL returns the operator and the type with which NCCL is asked to reduce the memory
// of elements of type t with o. It knows neither bools nor complex numbers.
func (o Op) ForNCCL(t Type) (Op, Type) {
	switch {
	case t == Bool && o == And:
		return Min, Uint8
	case t == Bool && o == Or:
		return Max, Uint8
	}
	return o, o.KernelType(t)
}

// InNCCL reports whether NCCL can reduce elements of type t with o.
func (o Op) InNCCL(t Type) bool {
	op, typ := o.ForNCCL(t)
	return o.Fits(t) && types[typ].NCCL != nil && ops[op].NCCL != nil
}

// InCUDA reports whether allsum's own GPU kernels can.
func (o Op) InCUDA(t Type) bool {
	return o.Fits(t) && types[o.KernelType(t)].CUDA != "" && ops[o.Step()].CUDA != ""
}

// Step returns the operator that combines two elements in a reduction with o.
// That is o itself, except that Avg sums, and divides at the end.
func (o Op) Step() Op {
	if o == Avg {
		return Sum
	}
	return o
}

func (o Op) String() string {
	if !o.Valid() {
		return "op(" + strconv.Itoa(int(o)) + ")"
	}
	return ops[o].Name
}
