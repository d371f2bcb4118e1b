package elem

import (
	"math/bits"
	"slices"
	"testing"
	"unsafe"
)

func TestTypeRowsAreComplete(t *testing.T) {
	codes := map[int]bool{}
	for i, row := range types {
		typ := Type(i)
		if !slices.Contains(AllTypes, typ) {
			if row != (TypeInfo{}) {
				t.Errorf("type %d has no name, or follows a gap in the table", i)
			}
			continue
		}
		if i > 127 || row.Size != 1<<typ.Shift() || bits.OnesCount8(uint8(row.Class)) != 1 || typ.IsFloat() != (row.Precision > 0) {
			t.Errorf("type %d is %+v", i, row)
		}
		if row.NCCL != nil {
			if codes[*row.NCCL] {
				t.Errorf("%v has the NCCL code of another type", typ)
			}
			codes[*row.NCCL] = true
		}
	}
}

func TestOperatorsAreDefinedOnTheirClasses(t *testing.T) {
	for _, op := range Ops {
		step := op.Step().Info()
		for class, defined := range map[Class]bool{
			Signed: step.Signed != nil, Unsigned: step.Unsigned != nil, Float: step.Float != nil, Complex: step.Complex != nil,
		} {
			if fits := op.Info().Classes&class != 0; fits != defined {
				t.Errorf("%v fits class %d: %t; is defined on it: %t", op, class, fits, defined)
			}
		}
	}
}

func TestUnknownTypesAndOperatorsAreRefused(t *testing.T) {
	eachSet(t, func(t *testing.T, set kernelSet) {
		for _, r := range []Reduction{
			{Op: 0, In: Int32, Out: Int32},
			{Op: 99, In: Float32, Out: Float32},
			{Op: 99, In: BFloat16, Out: BFloat16},
			{Op: Xor, In: Float32, Out: Float32},
			{Op: Max, In: Complex64, Out: Complex64},
			{Op: Sum, In: Bool, Out: Bool},
			{Op: Sum, In: 99, Out: 99},
			{Op: Sum, In: Float8E4M3, Out: Float8E4M3},
		} {
			var vector [64]uint64
			p := unsafe.Pointer(&vector)
			if !panics(func() { r.run(set, p, []unsafe.Pointer{p, p}, len(vector)) }) {
				t.Errorf("%+v was carried out", r)
			}
		}
	})
	if Op(99).Fits(Int32) || Sum.Fits(99) || (Int8+128).Size() != 0 {
		t.Error("an unknown type or operator is taken for a known one")
	}
}

func panics(f func()) (panicked bool) {
	defer func() { panicked = recover() != nil }()
	f()
	return false
}

// An operator that only the table defines works with every set of kernels.
func TestOperatorWithoutAKernel(t *testing.T) {
	const andNot Op = 200
	ops[andNot] = OpInfo{
		Name: "andnot", Classes: Signed | Unsigned,
		Signed: func(a, b int64) int64 { return a &^ b }, Unsigned: func(a, b uint64) uint64 { return a &^ b },
	}
	t.Cleanup(func() { ops[andNot] = OpInfo{} })
	eachSet(t, func(t *testing.T, set kernelSet) {
		for _, typ := range []Type{Int8, Uint32, Int64} {
			a, b := slices.Repeat([]byte{0xfc}, 800), slices.Repeat([]byte{0x66}, 800)
			r := Reduction{Op: andNot, In: typ, Out: typ}
			r.run(set, pointer(a), pointers([][]byte{a, b}), len(a)/typ.Size())
			if d := difference(typ, a, slices.Repeat([]byte{0x98}, 800)); d != "" {
				t.Errorf("%v: %s", typ, d)
			}
		}
	})
}
