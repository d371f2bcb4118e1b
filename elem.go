package allsum

import (
	"strconv"

	"github.com/allsum-go/allsum/internal/elem"
)

// Elem is the element types. An int travels as an int64.
//
// A type that is defined from one of them, as in "type ID int32" or "type Weight Float16", travels
// as that one. Give a call its slices through [RawOf], and its Arrays through [Array.Raw].
// A type that is defined from uint16 is an integer, and never a half float.
type Elem interface {
	~bool | ~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~int |
		Float16 | BFloat16 | definedHalf | ~float32 | ~float64 | ~complex64 | ~complex128
}

// definedHalf is the types that are defined from Float16 or BFloat16. Since the fields
// are not exported, no other struct is among them.
type definedHalf interface {
	~struct{ bits uint16 } | ~struct{ upper uint16 }
}

// An int must have 64 bits, or this does not compile.
const _ int = 1 << 62

// An Op says how a reduction combines the ranks' elements.
type Op uint8

// The operators, and the types that they fit. With any other type, a call fails with [ErrArgument].
// So does one on the GPU that NCCL would have to compute, and cannot: see package gpu.
const (
	Sum  = Op(elem.Sum)  // all numbers
	Prod = Op(elem.Prod) // all numbers
	Min  = Op(elem.Min)  // integers and floats
	Max  = Op(elem.Max)  // integers and floats
	Avg  = Op(elem.Avg)  // all numbers: the sum, divided by the number of ranks
	And  = Op(elem.And)  // integers, bit by bit, and bool
	Or   = Op(elem.Or)   // integers, bit by bit, and bool
	Xor  = Op(elem.Xor)  // integers, bit by bit, and bool: true if an odd number of ranks have true
)

func (o Op) String() string { return elem.Op(o).String() }

// A Float16 is an IEEE 754 half-precision number.
type Float16 struct{ bits uint16 }

// ToFloat16 rounds to the nearest Float16, and a tie to the even one.
func ToFloat16(f float32) Float16 { return Float16{elem.ToFloat16(f)} }

// Float16FromBits undoes [Float16.Bits].
func Float16FromBits(bits uint16) Float16 { return Float16{bits} }

// Float32 returns the number exactly.
func (h Float16) Float32() float32 { return elem.FromFloat16(h.bits) }

// Bits returns the number's encoding.
func (h Float16) Bits() uint16 { return h.bits }

func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// A BFloat16 is the upper half of a float32.
type BFloat16 struct{ upper uint16 } // the field's name differs from Float16's, so that Go refuses a conversion

// ToBFloat16 rounds to the nearest BFloat16, and a tie to the even one.
func ToBFloat16(f float32) BFloat16 { return BFloat16{elem.ToBFloat16(f)} }

// BFloat16FromBits undoes [BFloat16.Bits].
func BFloat16FromBits(bits uint16) BFloat16 { return BFloat16{bits} }

// Float32 returns the number exactly.
func (h BFloat16) Float32() float32 { return elem.FromBFloat16(h.upper) }

// Bits returns the number's encoding.
func (h BFloat16) Bits() uint16 { return h.upper }

func (h BFloat16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }
