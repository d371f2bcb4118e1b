package elem

import (
	"math"
	"unsafe"
)

// This file is the plain Go twin of the kernels: it defines the bits that they
// must produce, and does the work wherever they do not.

type integer interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64
}

type float interface{ float32 | float64 }

// twin reduces the elements [from, to). Like the kernels, it leaves the
// division of integers to divideIntegers.
func (r *Reduction) twin(dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	switch r.In {
	case Int8:
		reduceIntegers[int8](r.Op, dst, srcs, from, to)
	case Uint8:
		reduceIntegers[uint8](r.Op, dst, srcs, from, to)
	case Int32:
		reduceIntegers[int32](r.Op, dst, srcs, from, to)
	case Uint32:
		reduceIntegers[uint32](r.Op, dst, srcs, from, to)
	case Int64:
		reduceIntegers[int64](r.Op, dst, srcs, from, to)
	case Uint64:
		reduceIntegers[uint64](r.Op, dst, srcs, from, to)
	case Float64:
		reduceFloats(r, dst, srcs, from, to, math.Float64frombits(nanFloat64))
	case Float16, BFloat16, Float32:
		if r.In == Float32 && r.Out == Float32 {
			reduceFloats(r, dst, srcs, from, to, math.Float32frombits(nanFloat32))
		} else {
			reduceHalves(r, dst, srcs, from, to)
		}
	}
}

// at returns the address of element i of the vector at p.
func at[T any](p unsafe.Pointer, i int) *T {
	var x T
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(x))))
}

func combine[T integer | float](op Op, a, b T) T {
	switch op {
	case Prod:
		return a * b
	case Min:
		return min(a, b)
	case Max:
		return max(a, b)
	}
	return a + b
}

func reduceIntegers[T integer](op Op, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	for i := from; i < to; i++ {
		acc := *at[T](srcs[0], i)
		for _, src := range srcs[1:] {
			acc = combine(op, acc, *at[T](src, i))
		}
		*at[T](dst, i) = acc
	}
}

func reduceFloats[T float](r *Reduction, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, nan T) {
	op, divisor := r.Op, r.Divisor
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

// reduceHalves handles the forms that read or write a half float.
func reduceHalves(r *Reduction, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int) {
	for i := from; i < to; i++ {
		var acc float32
		for k, src := range srcs {
			var x float32
			switch r.In {
			case Float16:
				x = FromFloat16(*at[uint16](src, i))
			case BFloat16:
				x = FromBFloat16(*at[uint16](src, i))
			default:
				x = *at[float32](src, i)
			}
			if k > 0 {
				x = combine(r.Op, acc, x)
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
		case acc != acc:
			*at[uint32](dst, i) = nanFloat32
		default:
			*at[float32](dst, i) = acc
		}
	}
}

// divideIntegers divides the elements [from, to) of dst by r.Divisor.
func (r *Reduction) divideIntegers(dst unsafe.Pointer, from, to int) {
	switch r.Out {
	case Int8:
		divide[int8](dst, from, to, int64(r.Divisor))
	case Uint8:
		divide[uint8](dst, from, to, int64(r.Divisor))
	case Int32:
		divide[int32](dst, from, to, int64(r.Divisor))
	case Uint32:
		divide[uint32](dst, from, to, int64(r.Divisor))
	case Int64:
		divide[int64](dst, from, to, int64(r.Divisor))
	case Uint64:
		divide[uint64](dst, from, to, uint64(r.Divisor))
	}
}

// divide works in W because the divisor need not fit in T.
func divide[T integer, W int64 | uint64](dst unsafe.Pointer, from, to int, divisor W) {
	for i := from; i < to; i++ {
		p := at[T](dst, i)
		*p = T(W(*p) / divisor)
	}
}
