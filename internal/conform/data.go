package conform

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
	hash := coll.Mix(coll.Mix(d.salt, uint64(rank)), uint64(pos))
	if d.Op == 0 || !d.Type.IsFloat() && d.Op != elem.Avg {
		if d.Op == elem.Prod {
			hash |= 1 // or the product would wrap to zero
		}
		return hash
	}
	sign, turn := float64(int(hash&2)-1), (rank+pos)%d.size
	hash >>= 8
	var value float64
	switch {
	case d.Op == elem.Min || d.Op == elem.Max:
		value = sign * float64(1+hash%(1<<exactBits(d.Type)))
	case d.Op == elem.Prod && turn < 4:
		value = sign * [...]float64{0.5, 2, 3}[hash%3]
	case d.Op == elem.Prod:
		value = sign
	case turn < d.terms():
		if value = float64(1 + hash%uint64((1<<exactBits(d.Type)-1)/d.terms())); d.Op == elem.Sum {
			value *= sign
		}
	}
	return encode(d.Type, value)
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
	value := func(bits uint64) float64 { return decode(d.Type, bits) }
	return encode(d.Type, fold(d, pos, value, func(sum float64) float64 { return sum / float64(d.size) }))
}

type integer interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64
}

func foldInt[T integer](d *data, pos int) uint64 {
	return uint64(fold(d, pos, func(bits uint64) T { return T(bits) }, func(sum T) T { return T(int(sum) / d.size) }))
}

func fold[T integer | float64](d *data, pos int, value func(uint64) T, average func(T) T) T {
	result := value(d.element(0, pos))
	for rank := 1; rank < d.size; rank++ {
		switch x := value(d.element(rank, pos)); d.Op {
		case elem.Sum, elem.Avg:
			result += x
		case elem.Prod:
			result *= x
		case elem.Min:
			result = min(result, x)
		case elem.Max:
			result = max(result, x)
		}
	}
	if d.Op == elem.Avg {
		return average(result)
	}
	return result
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
