package elem

import "reflect"

// This file is the one list of element types and the one list of operators. To add
// either, add a constant and its row at the end, and run go generate here and in
// internal/backend/gpu/kernels. Then offer it in the public package.
//
// The constants' values travel between ranks and are saved in reports, so they never change.

// The element types. There is room for 127, since the digest of a message has 7 bits for its type.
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
	Float8E4M3
	Float8E5M2
	Bool
	Int16
	Uint16
	Complex64
	Complex128
)

// types has a row for every value of a Type, so that a lookup needs no bounds check.
var types = [256]TypeInfo{
	Int8:   {Name: "int8", Size: 1, Class: Signed, Kind: reflect.Int8, NCCL: new(0), CUDA: "Integer<signed char, int, u32>"},
	Uint8:  {Name: "uint8", Size: 1, Class: Unsigned, Kind: reflect.Uint8, NCCL: new(1), CUDA: "Integer<u8, u32, u32>"},
	Int32:  {Name: "int32", Size: 4, Class: Signed, Kind: reflect.Int32, NCCL: new(2), CUDA: "Integer<int, int, u32>"},
	Uint32: {Name: "uint32", Size: 4, Class: Unsigned, Kind: reflect.Uint32, NCCL: new(3), CUDA: "Integer<u32, u32, u32>"},
	Int64:  {Name: "int64", Size: 8, Class: Signed, Kind: reflect.Int64, NCCL: new(4), CUDA: "Integer<long long, long long, u64>"},
	Uint64: {Name: "uint64", Size: 8, Class: Unsigned, Kind: reflect.Uint64, NCCL: new(5), CUDA: "Integer<u64, u64, u64>"},

	Float16:  {Name: "float16", Size: 2, Class: Float, Precision: 11, Wide: Float32, NCCL: new(6), Alias: "half", CUDA: "Float16"},
	BFloat16: {Name: "bfloat16", Size: 2, Class: Float, Precision: 8, Wide: Float32, NCCL: new(9), CUDA: "BFloat16"},
	Float32:  {Name: "float32", Size: 4, Class: Float, Precision: 24, Kind: reflect.Float32, NCCL: new(7), Alias: "float", CUDA: "Float32"},
	Float64:  {Name: "float64", Size: 8, Class: Float, Precision: 53, Kind: reflect.Float64, NCCL: new(8), Alias: "double", CUDA: "Float64"},

	Float8E4M3: {Name: "f8e4m3", Size: 1, Class: Float, Precision: 4, NCCL: new(10), OnlyNCCL: true},
	Float8E5M2: {Name: "f8e5m2", Size: 1, Class: Float, Precision: 3, NCCL: new(11), OnlyNCCL: true},

	Bool:   {Name: "bool", Size: 1, Class: Logical, Kind: reflect.Bool, CUDA: "Bits"},
	Int16:  {Name: "int16", Size: 2, Class: Signed, Kind: reflect.Int16, CUDA: "Integer<short, int, u32>"},
	Uint16: {Name: "uint16", Size: 2, Class: Unsigned, Kind: reflect.Uint16, CUDA: "Integer<u16, u32, u32>"},

	Complex64:  {Name: "complex64", Size: 8, Class: Complex, Part: Float32, Kind: reflect.Complex64, CUDA: "Complex<Float32>"},
	Complex128: {Name: "complex128", Size: 16, Class: Complex, Part: Float64, Kind: reflect.Complex128, CUDA: "Complex<Float64>"},
}

// The operators.
const (
	Sum Op = iota + 1
	Prod
	Min
	Max
	Avg
	And
	Or
	Xor
)

// ops has a row for every value of an Op, so that a lookup needs no bounds check.
var ops = [256]OpInfo{
	Sum: {
		Name: "sum", Classes: reals | Complex, NCCL: new(0), CUDA: "sum",
		Signed: add[int64], Unsigned: add[uint64], Float: add[float64], Complex: add[complex128],
	},
	Prod: {
		Name: "prod", Classes: reals | Complex, NCCL: new(1), CUDA: "prod",
		Signed: mul[int64], Unsigned: mul[uint64], Float: mul[float64], Complex: mul[complex128],
	},
	Min: {Name: "min", Classes: reals, Signed: least[int64], Unsigned: least[uint64], Float: least[float64], NCCL: new(3), CUDA: "least"},
	Max: {Name: "max", Classes: reals, Signed: most[int64], Unsigned: most[uint64], Float: most[float64], NCCL: new(2), CUDA: "most"},
	Avg: {Name: "avg", Classes: reals | Complex, NCCL: new(4)}, // the rest is in the row of its Step, which is Sum
	And: {Name: "and", Classes: integers | Logical, Signed: and[int64], Unsigned: and[uint64], CUDA: "bitAnd"},
	Or:  {Name: "or", Classes: integers | Logical, Signed: or[int64], Unsigned: or[uint64], CUDA: "bitOr"},
	Xor: {Name: "xor", Classes: integers | Logical, Signed: xor[int64], Unsigned: xor[uint64], CUDA: "bitXor"},
}

const (
	integers = Signed | Unsigned
	reals    = integers | Float
)

func add[T integer | float | complex128](a, b T) T { return a + b }
func mul[T integer | float | complex128](a, b T) T { return a * b }
func least[T integer | float](a, b T) T            { return min(a, b) }
func most[T integer | float](a, b T) T             { return max(a, b) }
func and[T integer](a, b T) T                      { return a & b }
func or[T integer](a, b T) T                       { return a | b }
func xor[T integer](a, b T) T                      { return a ^ b }
