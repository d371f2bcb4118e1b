package conformance

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// period is after how many elements the data repeats, so that long buffers fill
// at the speed of a copy. It is prime, and so no multiple of any slice's length.
const period = 4099

// data is what the ranks put into one case. It depends on the case, the rank
// and the position, so that a stale or misplaced piece shows. Floats are chosen
// so that a sum or product is exact in any order and at any precision.
type data struct {
	Case
	size   int
	salt   uint64
	uneven func(from, to int) int // if not nil, what count returns
}

// exactBits returns the bits in which a type counts without rounding or wrapping.
func exactBits(t elem.Type) int {
	switch t {
	case elem.Int8, elem.Uint8:
		return 7
	case elem.Float8E5M2:
		return 3
	case elem.Float8E4M3:
		return 4
	case elem.BFloat16:
		return 8
	case elem.Float16:
		return 11
	}
	return 24
}

// terms returns how many ranks give a sum something other than zero.
func (d *data) terms() int { return min(d.size, 1<<(exactBits(d.Type)-3)) }

// element returns the bits that a rank has at a position.
func (d *data) element(rank, pos int) uint64 {
	if d.arbitrary() {
		return d.bits(rank, pos)
	}
	return encode(d.Type, d.value(rank, pos, (rank+pos)%d.size, d.scale()))
}

// arbitrary reports whether any bits will do, since nothing can round.
func (d *data) arbitrary() bool { return d.Op == 0 || !d.Type.IsFloat() && d.Op != elem.Avg }

func (d *data) hash(rank, pos int) uint64 {
	return coll.Mix(coll.Mix(d.salt, uint64(rank)), uint64(pos))
}

func (d *data) bits(rank, pos int) uint64 {
	if d.Op == elem.Prod {
		return d.hash(rank, pos) | 1 // or the product would wrap to zero
	}
	return d.hash(rank, pos)
}

// A scale is what the values of a case have in common.
type scale struct {
	terms   int
	largest uint64
}

func (d *data) scale() scale {
	if d.Op == elem.Min || d.Op == elem.Max {
		return scale{d.size, 1 << exactBits(d.Type)}
	}
	return scale{d.terms(), uint64((1<<exactBits(d.Type) - 1) / d.terms())}
}

// value returns a number that the type holds exactly. The turn is (rank+pos)%size.
func (d *data) value(rank, pos, turn int, s scale) float64 {
	hash := d.hash(rank, pos)
	sign := float64(int(hash&2) - 1)
	switch {
	case d.Op == elem.Prod && turn < 4 && isFloat8(d.Type):
		return sign * [...]float64{0.5, 2}[(hash>>8)%2]
	case d.Op == elem.Prod && turn < 4:
		return sign * [...]float64{0.5, 2, 3}[(hash>>8)%3]
	case d.Op == elem.Prod:
		return sign
	case turn >= s.terms:
		return 0
	case d.Op == elem.Avg:
		sign = 1
	}
	return sign * float64(int64(1+(hash>>8)%s.largest))
}

// reduced returns the bits of the reduction at a position, one rank at a time.
func (d *data) reduced(pos int) uint64 {
	switch d.Type {
	case elem.Int8:
		return foldInt[int8](d, pos)
	case elem.Uint8:
		return foldInt[uint8](d, pos)
	case elem.Int32:
		return foldInt[int32](d, pos)
	case elem.Uint32:
		return foldInt[uint32](d, pos)
	case elem.Int64:
		return foldInt[int64](d, pos)
	case elem.Uint64:
		return foldInt[uint64](d, pos)
	}
	return encode(d.Type, d.foldValues(pos))
}

type integer interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64
}

func foldInt[T integer](d *data, pos int) uint64 {
	if !d.arbitrary() {
		return uint64(d.foldValues(pos)) // an average of positive numbers, which this truncates
	}
	result := T(d.bits(0, pos))
	for rank := 1; rank < d.size; rank++ {
		result = combine(d.Op, result, T(d.bits(rank, pos)))
	}
	return uint64(result)
}

func (d *data) foldValues(pos int) float64 {
	s, turn := d.scale(), pos%d.size
	result := d.value(0, pos, turn, s)
	for rank := 1; rank < d.size; rank++ {
		if turn++; turn == d.size {
			turn = 0
		}
		result = combine(d.Op, result, d.value(rank, pos, turn, s))
	}
	if d.Op == elem.Avg {
		return result / float64(d.size)
	}
	return result
}

func combine[T integer | float64](op elem.Op, a, b T) T {
	switch op {
	case elem.Prod:
		return a * b
	case elem.Min:
		return min(a, b)
	case elem.Max:
		return max(a, b)
	}
	return a + b
}

// near reports whether two averages differ only by rounding, as they may under
// NCCL, which divides each term before it adds them.
func (d *data) near(want, got uint64) bool {
	w, g := decode(d.Type, want), decode(d.Type, got)
	return math.Abs(w-g) <= math.Ldexp(w*float64(d.terms()+2), -exactBits(d.Type))
}

func encode(t elem.Type, value float64) uint64 {
	switch t {
	case elem.Float16:
		return uint64(elem.ToFloat16(float32(value)))
	case elem.BFloat16:
		return uint64(elem.ToBFloat16(float32(value)))
	case elem.Float32:
		return uint64(math.Float32bits(float32(value)))
	case elem.Float64:
		return math.Float64bits(value)
	case elem.Float8E4M3, elem.Float8E5M2:
		return encodeFloat8(t, value)
	}
	return uint64(value)
}

func decode(t elem.Type, bits uint64) float64 {
	switch t {
	case elem.Float16:
		return float64(elem.FromFloat16(uint16(bits)))
	case elem.BFloat16:
		return float64(elem.FromBFloat16(uint16(bits)))
	case elem.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case elem.Float8E4M3, elem.Float8E5M2:
		return decodeFloat8(t, bits)
	}
	return math.Float64frombits(bits)
}

// show writes an element for people. A float comes with its bits, since two
// NaNs, or two zeros, look alike.
func show(t elem.Type, bits uint64) string {
	switch unused := 64 - 8*t.Size(); {
	case t == elem.Float64:
		return strconv.FormatFloat(decode(t, bits), 'g', -1, 64) + " (0x" + strconv.FormatUint(bits, 16) + ")"
	case t.IsFloat():
		return strconv.FormatFloat(decode(t, bits), 'g', -1, 32) + " (0x" + strconv.FormatUint(bits, 16) + ")"
	case t == elem.Int8 || t == elem.Int32 || t == elem.Int64:
		return strconv.FormatInt(int64(bits<<unused)>>unused, 10)
	}
	return strconv.FormatUint(bits, 10)
}

func load(mem []byte, size int) uint64 {
	var word [8]byte
	copy(word[:], mem[:size])
	return binary.LittleEndian.Uint64(word[:])
}

// fill writes the elements from a position on into mem.
func fill(mem []byte, t elem.Type, from int, element func(pos int) uint64) {
	size := t.Size()
	done := min(len(mem), period*size)
	var word [8]byte
	for i := 0; i*size < done; i++ {
		binary.LittleEndian.PutUint64(word[:], element((from+i)%period))
		copy(mem[i*size:], word[:size])
	}
	for done < len(mem) {
		done += copy(mem[done:], mem[:done])
	}
}
