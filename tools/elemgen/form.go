package main

// A typ is an element type, named as in package elem.
type typ struct {
	name string
	size int
	kind kind
}

type kind int

const (
	signed kind = iota
	unsigned
	float
)

var (
	i8   = typ{"Int8", 1, signed}
	u8   = typ{"Uint8", 1, unsigned}
	i32  = typ{"Int32", 4, signed}
	u32  = typ{"Uint32", 4, unsigned}
	i64  = typ{"Int64", 8, signed}
	u64  = typ{"Uint64", 8, unsigned}
	f16  = typ{"Float16", 2, float}
	bf16 = typ{"BFloat16", 2, float}
	f32  = typ{"Float32", 4, float}
	f64  = typ{"Float64", 8, float}
)

// nan holds the bits that stand for every NaN in an accumulator. Narrowing
// turns the float32 one into those that package elem wants of the half floats.
var nan = map[typ]uint64{f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000}

// A form is what one kernel reads, accumulates and writes.
type form struct{ in, acc, out typ }

var forms = []form{
	{i8, i8, i8}, {u8, u8, u8},
	{i32, i32, i32}, {u32, u32, u32},
	{i64, i64, i64}, {u64, u64, u64},
	{f16, f32, f16}, {f16, f32, f32}, {f32, f32, f16},
	{bf16, f32, bf16}, {bf16, f32, f32}, {f32, f32, bf16},
	{f32, f32, f32}, {f64, f64, f64},
}

// kernel returns the name of f's kernel in a set.
func (f form) kernel(set string) string {
	if f.in == f.out {
		return set + f.in.name
	}
	return set + f.in.name + "To" + f.out.name
}

// An op is an operator, with the value that it has in package elem.
type op uint8

const (
	opSum op = iota + 1
	opProd
	opMin
	opMax
)

func (o op) String() string {
	return [...]string{opSum: "sum", opProd: "prod", opMin: "min", opMax: "max"}[o]
}

// unroll is the number of accumulators in a kernel's main loop.
const unroll = 4
