package elem

import (
	"math"
	"reflect"
	"unsafe"
)

// This file is the plain Go twin of the assembly kernels. It defines the bits that
// they must produce, and does the work wherever they do not: for the last few
// elements, on other processors, and for a type or an operator without a kernel.

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type float interface{ float32 | float64 }

// twin reduces the elements [from, to), which are of the operator's KernelType.
// Like the kernels, it leaves the division of integers to divideIntegers.
func (r *Reduction) twin(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	op := r.Op.Step()
	switch reflect.Kind(packed[r.Out].kind) {
	case reflect.Int8:
		reduceIntegers[int8](op, dst, srcs, from, to)
	case reflect.Uint8:
		reduceIntegers[uint8](op, dst, srcs, from, to)
	case reflect.Int16:
		reduceIntegers[int16](op, dst, srcs, from, to)
	case reflect.Uint16:
		reduceIntegers[uint16](op, dst, srcs, from, to)
	case reflect.Int32:
		reduceIntegers[int32](op, dst, srcs, from, to)
	case reflect.Uint32:
		reduceIntegers[uint32](op, dst, srcs, from, to)
	case reflect.Int64:
		reduceIntegers[int64](op, dst, srcs, from, to)
	case reflect.Uint64:
		reduceIntegers[uint64](op, dst, srcs, from, to)
	case reflect.Float64:
		reduceFloats(op, r.Divisor, dst, srcs, from, to, math.Float64frombits(nanFloat64))
	case reflect.Bool:
		words := (to - from) &^ 7
		reduceBits[uint64](op, dst, srcs, from, from+words)
		reduceBits[uint8](op, dst, srcs, from+words, to)
	case reflect.Complex64:
		multiplyComplex(op, dst, srcs, from, to, math.Float32frombits(nanFloat32))
	case reflect.Complex128:
		multiplyComplex(op, dst, srcs, from, to, math.Float64frombits(nanFloat64))
	default:
		if r.In == Float32 && r.Out == Float32 {
			reduceFloats(op, r.Divisor, dst, srcs, from, to, math.Float32frombits(nanFloat32))
		} else {
			r.reduceHalves(op, dst, srcs, from, to)
		}
	}
}

const (
	unknownType = "elem: no code reduces this type"
	unknownOp   = "elem: no code reduces this type with this operator"
)

// at returns the address of element i of the vector at p.
func at[T any](p unsafe.Pointer, i int) *T {
	var x T
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(x))))
}

// combine has the operators that the kernels have for numbers. It must stay small enough to be
// inlined, and so it cannot call the table's functions.
func combine[T integer | float](op Op, a, b T) T {
	switch op {
	case Sum:
		return a + b
	case Max:
		return max(a, b)
	case Min:
		return min(a, b)
	case Prod:
		return a * b
	}
	panic(unknownOp)
}

func reduceIntegers[T integer](op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	if op > Max {
		reduceByTable[T](op, dst, srcs, from, to)
		return
	}
	for i := from; i < to; i++ {
		acc := *at[T](srcs[0], i)
		for _, src := range srcs[1:] {
			acc = combine(op, acc, *at[T](src, i))
		}
		*at[T](dst, i) = acc
	}
}

// reduceByTable is reduceIntegers for an operator that only the table defines.
// If the operator does not fit the type, its function is nil, and the call panics.
func reduceByTable[T integer](op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	row := op.Info()
	signed := ^T(0) < 0
	for i := from; i < to; i++ {
		acc := *at[T](srcs[0], i)
		for _, src := range srcs[1:] {
			if signed {
				acc = T(row.Signed(int64(acc), int64(*at[T](src, i))))
			} else {
				acc = T(row.Unsigned(uint64(acc), uint64(*at[T](src, i))))
			}
		}
		*at[T](dst, i) = acc
	}
}

// reduceBits reduces the bytes [from, to), a whole T at a time.
func reduceBits[T uint8 | uint64](op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	for offset := from; offset < to; offset += int(unsafe.Sizeof(T(0))) {
		acc := *(*T)(unsafe.Add(srcs[0], offset))
		for _, src := range srcs[1:] {
			x := *(*T)(unsafe.Add(src, offset))
			switch op {
			case And:
				acc &= x
			case Or:
				acc |= x
			case Xor:
				acc ^= x
			default:
				panic(unknownOp)
			}
		}
		*(*T)(unsafe.Add(dst, offset)) = acc
	}
}

func reduceFloats[T float](op Op, divisor int, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, nan T) {
	for i := from; i < to; i++ {
		acc := *at[T](srcs[0], i)
		for _, src := range srcs[1:] {
			acc = combine(op, acc, *at[T](src, i))
		}
		if divisor > 1 {
			acc /= T(divisor)
		}
		if acc != acc {
			acc = nan
		}
		*at[T](dst, i) = acc
	}
}

// multiplyComplex multiplies complex numbers whose parts are of type T. Like Go's own product, it computes
// each step in float64. The conversions keep the compiler from fusing, which only some processors could.
func multiplyComplex[T float](op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, nan T) {
	if op != Prod {
		panic(unknownOp)
	}
	for i := from; i < to; i++ {
		re, im := *at[T](srcs[0], 2*i), *at[T](srcs[0], 2*i+1)
		for _, src := range srcs[1:] {
			a, b := float64(re), float64(im)
			c, d := float64(*at[T](src, 2*i)), float64(*at[T](src, 2*i+1))
			re = T(float64(a*c) - float64(b*d))
			im = T(float64(a*d) + float64(b*c))
		}
		if re != re {
			re = nan
		}
		if im != im {
			im = nan
		}
		*at[T](dst, 2*i), *at[T](dst, 2*i+1) = re, im
	}
}

// reduceHalves does the reductions that read or write a half float.
func (r *Reduction) reduceHalves(op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	for i := from; i < to; i++ {
		var acc float32
		for k, src := range srcs {
			var x float32
			switch r.In {
			case Float16:
				x = FromFloat16(*at[uint16](src, i))
			case BFloat16:
				x = FromBFloat16(*at[uint16](src, i))
			case Float32:
				x = *at[float32](src, i)
			default:
				panic(unknownType)
			}
			if k > 0 {
				x = combine(op, acc, x)
			}
			acc = x
		}
		if r.Divisor > 1 {
			acc /= float32(r.Divisor)
		}
		switch {
		case r.Out == Float16:
			*at[uint16](dst, i) = ToFloat16(acc)
		case r.Out == BFloat16:
			*at[uint16](dst, i) = ToBFloat16(acc)
		case r.Out != Float32:
			panic(unknownType)
		case acc != acc:
			*at[uint32](dst, i) = nanFloat32
		default:
			*at[float32](dst, i) = acc
		}
	}
}

// divideIntegers divides the elements [from, to) of dst by r.Divisor.
func (r *Reduction) divideIntegers(dst unsafe.Pointer, from, to int) {
	switch reflect.Kind(packed[r.Out].kind) {
	case reflect.Int8:
		divide[int8](dst, from, to, int64(r.Divisor))
	case reflect.Uint8:
		divide[uint8](dst, from, to, int64(r.Divisor))
	case reflect.Int16:
		divide[int16](dst, from, to, int64(r.Divisor))
	case reflect.Uint16:
		divide[uint16](dst, from, to, int64(r.Divisor))
	case reflect.Int32:
		divide[int32](dst, from, to, int64(r.Divisor))
	case reflect.Uint32:
		divide[uint32](dst, from, to, int64(r.Divisor))
	case reflect.Int64:
		divide[int64](dst, from, to, int64(r.Divisor))
	case reflect.Uint64:
		divide[uint64](dst, from, to, uint64(r.Divisor))
	default:
		panic(unknownType)
	}
}

// divide works in W because the divisor need not fit in T.
func divide[T integer, W int64 | uint64](dst unsafe.Pointer, from, to int, divisor W) {
	for i := from; i < to; i++ {
		p := at[T](dst, i)
		*p = T(W(*p) / divisor)
	}
}
