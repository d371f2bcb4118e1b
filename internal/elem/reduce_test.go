package elem

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

func TestKnownAnswers(t *testing.T) {
	inf, nan, minusZero := math.Inf(1), math.NaN(), math.Copysign(0, -1)
	floats := []Type{Float16, BFloat16, Float32, Float64}
	integers := where(func(t Type) bool { return t != Bool && Xor.Fits(t) })
	type known struct {
		name    string
		types   []Type
		op      Op
		divisor int
		srcs    []float64
		want    float64
	}
	cases := []known{
		{"sum", realTypes, Sum, 0, []float64{1, 2, 3}, 6},
		{"prod", realTypes, Prod, 1, []float64{2, 3, 4}, 24},
		{"min", realTypes, Min, 0, []float64{5, 2, 9}, 2},
		{"max", realTypes, Max, 0, []float64{5, 9, 2}, 9},
		{"avg", realTypes, Avg, 3, []float64{1, 2, 9}, 4},
		{"avg alone sums", realTypes, Avg, 0, []float64{1, 2}, 3},
		{"one source is divided", realTypes, Avg, 4, []float64{12}, 3},
		{"and", integers, And, 0, []float64{-2, 13, 7}, 4},
		{"or", integers, Or, 0, []float64{-8, 1, 3}, -5},
		{"xor", integers, Xor, 0, []float64{-1, 1, 3}, -3},
		{"all", []Type{Bool}, And, 0, []float64{1, 0, 1}, 0},
		{"any", []Type{Bool}, Or, 0, []float64{1, 0, 1}, 1},
		{"an odd number", []Type{Bool}, Xor, 0, []float64{1, 1, 1}, 1},
		{"signed min", []Type{Int8, Int16, Int32, Int64}, Min, 0, []float64{1, -1}, -1},
		{"unsigned min", []Type{Uint8, Uint16, Uint32, Uint64}, Min, 0, []float64{1, -1}, 1},
		{"toward zero", []Type{Int8, Int16, Int32, Int64}, Avg, 2, []float64{-3, -4}, -3},
		{"wraps before dividing", []Type{Int8}, Avg, 2, []float64{100, 100}, -28},
		{"divisor beyond the type", []Type{Int8, Uint8}, Avg, 256, []float64{100, 1}, 0},
		{"left to right", []Type{Float32, BFloat16}, Sum, 0, []float64{0x1p30, 1, -0x1p30, 1}, 1},
		{"no overflow midway", []Type{Float16}, Avg, 2, []float64{60000, 60000}, 60000},
		{"tie down to even", []Type{Float16}, Sum, 0, []float64{2048, 1}, 2048},
		{"tie up to even", []Type{Float16}, Sum, 0, []float64{2050, 1}, 2052},
		{"opposite infinities", floats, Sum, 0, []float64{inf, -inf}, nan},
		{"sum of -0", floats, Sum, 0, []float64{minusZero, minusZero}, minusZero},
		{"min of zeros", floats, Min, 0, []float64{0, minusZero, 0}, minusZero},
		{"max of zeros", floats, Max, 0, []float64{minusZero, 0, minusZero}, 0},
		{"max of -0", floats, Max, 0, []float64{minusZero, minusZero}, minusZero},
		{"min with a NaN", floats, Min, 0, []float64{1, nan, -inf}, nan},
		{"max with a NaN", floats, Max, 0, []float64{1, nan, inf}, nan},
	}
	for i := range 8 {
		srcs := slices.Repeat([]float64{1}, 8)
		srcs[i] = 256
		cases = append(cases, known{"rounds once", []Type{BFloat16}, Sum, 0, srcs, 264})
	}
	const n = 256 + 64 + 3 // for every type: blocks, single vectors and a tail
	filled := func(t Type, x float64) []byte {
		element := make([]byte, t.Size())
		put(t, element, 0, encode(t, x))
		return slices.Repeat(element, n)
	}
	eachSet(t, func(t *testing.T, set kernelSet) {
		for _, c := range cases {
			for _, typ := range c.types {
				var srcs [][]byte
				for _, x := range c.srcs {
					srcs = append(srcs, filled(typ, x))
				}
				r, got := Reduction{Op: c.op, In: typ, Out: typ, Divisor: c.divisor}, filled(typ, 77)
				r.run(set, pointer(got), pointers(srcs), n)
				if d := difference(typ, got, filled(typ, c.want)); d != "" {
					t.Errorf("%s: %v %v of %v: %s", c.name, typ, c.op, c.srcs, d)
				}
			}
		}
	})
}

// expectFloat computes element i in float64. That is wide enough for rounding
// each step again, to float32, to give what float32 arithmetic gives.
func expectFloat(r Reduction, srcs [][]byte, i int) uint64 {
	round := func(x float64) float64 { return decode(r.In.Wide(), encode(r.In.Wide(), x)) }
	acc := decode(r.In, get(r.In, srcs[0], i))
	for _, src := range srcs[1:] {
		x := decode(r.In, get(r.In, src, i))
		switch {
		case x != x || acc != acc: // math.Min and math.Max let an infinity beat NaN
			acc = math.NaN()
		case r.Op == Min:
			acc = math.Min(acc, x)
		case r.Op == Max:
			acc = math.Max(acc, x)
		case r.Op == Prod:
			acc = round(acc * x)
		case r.Op.Step() == Sum:
			acc = round(acc + x)
		default:
			acc = round(r.Op.Info().Float(acc, x))
		}
	}
	return encode(r.Out, acc/float64(r.Divisor))
}

// expectInteger computes element i without limits, and wraps it at the end.
func expectInteger(r Reduction, srcs [][]byte, i int) uint64 {
	modulus := new(big.Int).Lsh(big.NewInt(1), uint(8*r.In.Size()))
	wrap := func(x *big.Int) *big.Int {
		x.Mod(x, modulus)
		if r.In.Info().Class == Signed && x.BitLen() == 8*r.In.Size() {
			x.Sub(x, modulus)
		}
		return x
	}
	value := func(src []byte) *big.Int { return wrap(new(big.Int).SetUint64(get(r.In, src, i))) }
	acc := value(srcs[0])
	for _, src := range srcs[1:] {
		switch x := value(src); {
		case r.Op == Sum, r.Op == Avg:
			acc.Add(acc, x)
		case r.Op == Prod:
			acc.Mul(acc, x)
		case r.Op == Min && x.Cmp(acc) < 0, r.Op == Max && x.Cmp(acc) > 0:
			acc = x
		case r.Op == Min, r.Op == Max:
		case r.In.Info().Class == Signed:
			acc.SetInt64(r.Op.Info().Signed(acc.Int64(), x.Int64()))
		default:
			acc.SetUint64(r.Op.Info().Unsigned(acc.Uint64(), x.Uint64()))
		}
	}
	acc.Quo(wrap(acc), big.NewInt(int64(r.Divisor)))
	return acc.Mod(acc, modulus).Uint64()
}

func TestTwinMatchesWideArithmetic(t *testing.T) {
	const n = 500
	rng := rand.New(rand.NewPCG(2, 2))
	for _, r := range typePairs() {
		expect := expectInteger
		switch r.In.Info().Class {
		case Float:
			expect = expectFloat
		case Complex:
			continue
		}
		for _, r.Op = range r.In.Ops() {
			for _, r.Divisor = range []int{1, 2, 7} {
				if r.Op.bitwise() {
					r.Divisor = 1
				}
				srcs := make([][]byte, 2+rng.IntN(4))
				for k := range srcs {
					srcs[k] = trickyValues(rng, r.In, n)
				}
				got, want := make([]byte, n*r.Out.Size()), make([]byte, n*r.Out.Size())
				for i := range n {
					put(r.Out, want, i, expect(r, srcs, i))
				}
				r.run(setGo, pointer(got), pointers(srcs), n)
				if d := difference(r.Out, got, want); d != "" {
					t.Errorf("%+v of %d sources: %s", r, len(srcs), d)
				}
			}
		}
	}
}

func TestComplexNumbersFollowGo(t *testing.T) {
	followsGo[complex64](t, Complex64)
	followsGo[complex128](t, Complex128)
}

func followsGo[T complex64 | complex128](t *testing.T, typ Type) {
	const n = 67
	rng := rand.New(rand.NewPCG(4, 4))
	var srcs [3][n]T
	for i := range 3 * n { // few enough bits that Go's product is the same, fused or not
		srcs[i/n][i%n] = T(complex(float64(rng.IntN(1<<16)-1<<15), float64(rng.IntN(1<<16)-1<<15)))
	}
	args := []unsafe.Pointer{pointer(srcs[0][:]), pointer(srcs[1][:]), pointer(srcs[2][:])}
	for _, set := range sets {
		var sum, avg, prod [n]T
		(&Reduction{Op: Sum, In: typ, Out: typ}).run(set, pointer(sum[:]), args, n)
		(&Reduction{Op: Avg, In: typ, Out: typ, Divisor: 4}).run(set, pointer(avg[:]), args, n)
		(&Reduction{Op: Prod, In: typ, Out: typ}).run(set, pointer(prod[:]), args, n)
		for i := range n {
			if a, b, c := srcs[0][i], srcs[1][i], srcs[2][i]; sum[i] != a+b+c || avg[i] != (a+b+c)/4 || prod[i] != a*b*c {
				t.Fatalf("%v: of the %v %v, %v and %v, the sum is %v, its quarter %v, and the product %v", set, typ, a, b, c, sum[i], avg[i], prod[i])
			}
		}
	}
}

func TestOneSourceKeepsItsBits(t *testing.T) {
	src, dst := []uint32{0xff80_0001, 1 << 31, 1}, make([]uint32, 3)
	Reduction{Op: Max, In: Float32, Out: Float32}.Run(pointer(dst), []unsafe.Pointer{pointer(src)}, len(src))
	if !slices.Equal(dst, src) {
		t.Errorf("Run gave %#x, want %#x", dst, src)
	}
}

func TestNothingIsAllocated(t *testing.T) {
	allocs := testing.AllocsPerRun(10, func() {
		var a, b, dst [4096]float32 // these move to the heap if an argument escapes
		srcs := []unsafe.Pointer{unsafe.Pointer(&a), unsafe.Pointer(&b)}
		for _, n := range []int{1, 100, len(dst)} {
			Reduction{Op: Avg, In: Float32, Out: Float32, Divisor: 2, Stream: true}.Run(unsafe.Pointer(&dst), srcs, n)
			Copy(unsafe.Pointer(&dst), unsafe.Pointer(&a), 4*n, true)
		}
	})
	if allocs != 0 {
		t.Errorf("Run and Copy allocate %v times, want 0", allocs)
	}
}
