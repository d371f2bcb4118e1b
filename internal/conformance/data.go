package conformance

import (
	"math"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// period is the number of elements after which the data repeats, so that long buffers fill at
// the speed of a copy. It is prime, so that data misplaced by a whole pipeline slice still differs.
const period = 4099

// data is what the ranks put into one case. It depends on the case, the rank and
// the position, so that stale or misplaced data is noticed. Floats are chosen
// so that a sum or product is exact in any order and at any precision.
type data struct {
	Case
	scalarType elem.Type // Type, or that of its parts
	size       int       // ranks in the group
	seed       uint64
	uneven     func(from, to int) int // if not nil, what count returns

	// These bound the values, so that their reduction is exact.
	exactBits int // the type holds every integer of so many bits exactly
	terms     int // the ranks whose value is not zero
	largest   uint64
}

func newData(c Case, size int, seed uint64, uneven func(from, to int) int) data {
	scalar, _ := scalarsOf(c.Type)
	d := data{Case: c, scalarType: scalar, size: size, seed: seed, uneven: uneven, exactBits: min(8*scalar.Size()-1, 24)}
	if scalar.IsFloat() {
		d.exactBits = min(int(scalar.Info().Precision), 24)
	}
	d.terms = min(size, 1<<(d.exactBits-3))
	d.largest = uint64((1<<d.exactBits - 1) / d.terms)
	if c.Op == elem.Min || c.Op == elem.Max {
		d.terms, d.largest = size, 1<<d.exactBits
	}
	return d
}

// count returns the elements that one rank sends to another.
func (d *data) count(from, to int) int {
	switch {
	case !slices.Contains([]coll.Kind{coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.ReduceScatterV, coll.AllToAllV}, d.Kind):
		return d.N
	case d.uneven != nil:
		return d.uneven(from, to)
	}
	return [...]int{d.N, 0, d.N / 2, min(d.N, 1), d.N}[(from+2*to+int(d.seed%5))%5]
}

// scalar returns the bits that a rank has at an index.
func (d *data) scalar(rank, index int) uint64 {
	switch {
	case d.anyBits():
		return d.bits(rank, index)
	case d.multipliesComplex():
		return d.encodePart(d.factor(rank, index/2), index)
	}
	return encode(d.scalarType, d.value(rank, index, (rank+index)%d.size))
}

// anyBits reports whether the elements may be any bits, because nothing can be rounded.
func (d *data) anyBits() bool { return d.Op == 0 || !d.scalarType.IsFloat() && d.Op != elem.Avg }

func (d *data) hash(rank, index int) uint64 {
	return coll.Mix(coll.Mix(d.seed, uint64(rank)), uint64(index))
}

func (d *data) bits(rank, index int) uint64 {
	bits := d.hash(rank, index)
	// The bits of many ranks would make every And 0, and every Or 1. So only two ranks count at each index.
	neutral := (d.Op == elem.And || d.Op == elem.Or) && (rank+index)%d.size >= 2
	switch {
	case d.Op == elem.Prod:
		bits |= 1 // a product of many even numbers would wrap to zero
	case neutral && d.Op == elem.And:
		bits = math.MaxUint64
	case neutral:
		bits = 0
	}
	if d.Type == elem.Bool {
		return bits >> 63
	}
	return bits
}

func (d *data) multipliesComplex() bool { return d.Op == elem.Prod && d.Type != d.scalarType }

// factor returns the complex number that a rank has at a position, for a product. Neither part
// of the product can be zero, whose sign would depend on the order of the factors.
func (d *data) factor(rank, pos int) complex128 {
	hash := d.hash(rank, pos) >> 8
	unit := [...]complex128{1, 1i, -1, -1i}[hash%4]
	if (rank+pos)%d.size >= 4 {
		return unit
	}
	return unit * [...]complex128{2 + 1i, 3 + 2i}[hash/4%2]
}

// encodePart returns the bits of the part of a complex number that belongs at an index.
func (d *data) encodePart(z complex128, index int) uint64 {
	return encode(d.scalarType, [...]float64{real(z), imag(z)}[index%2])
}

// value returns a number that the type holds exactly. The turn is (rank+index)%size. To keep the
// result small, ranks with a high turn have 0 for a sum, and 1 or -1 for a product. Since the
// turn changes with the index, every rank has values that matter somewhere.
func (d *data) value(rank, index, turn int) float64 {
	hash := d.hash(rank, index)
	sign := float64(int(hash&2) - 1)
	switch {
	case d.Op == elem.Prod && turn < 4 && d.Type.Size() == 1: // an 8-bit float cannot hold 3^4
		return sign * [...]float64{0.5, 2}[(hash>>8)%2]
	case d.Op == elem.Prod && turn < 4:
		return sign * [...]float64{0.5, 2, 3}[(hash>>8)%3]
	case d.Op == elem.Prod:
		return sign
	case turn >= d.terms:
		return 0
	case d.Op == elem.Avg:
		sign = 1
	}
	return sign * float64(int64(1+(hash>>8)%d.largest))
}

// reduced returns the bits of the reduction at an index. It applies the operator's
// definition in elem's table, one rank at a time, and so uses none of the code under test.
func (d *data) reduced(index int) uint64 {
	op := d.Op.Info()
	if d.multipliesComplex() {
		product := d.factor(0, index/2)
		for rank := 1; rank < d.size; rank++ {
			product = op.Complex(product, d.factor(rank, index/2))
		}
		return d.encodePart(product, index)
	}
	if !d.anyBits() {
		return encode(d.scalarType, d.reduceValues(index)) // for an average of integers, this truncates
	}
	signed := d.Type.Info().Class == elem.Signed
	result := extend(d.Type, d.bits(0, index))
	for rank := 1; rank < d.size; rank++ {
		x := extend(d.Type, d.bits(rank, index))
		if signed {
			result = uint64(op.Signed(int64(result), int64(x)))
		} else {
			result = op.Unsigned(result, x)
		}
	}
	return result
}

func (d *data) reduceValues(index int) float64 {
	combine := d.Op.Step().Info().Float
	turn := index % d.size
	result := d.value(0, index, turn)
	for rank := 1; rank < d.size; rank++ {
		turn++
		if turn == d.size {
			turn = 0
		}
		result = combine(result, d.value(rank, index, turn))
	}
	if d.Op == elem.Avg {
		return result / float64(d.size)
	}
	return result
}

// accepts reports whether the element at the start of got is right, given that of the reference.
func (d *data) accepts(want, got []byte, onGPU bool) bool {
	size := d.scalarType.Size()
	for at := 0; at < d.Type.Size(); at += size {
		if !d.acceptsScalar(load(want[at:], size), load(got[at:], size), onGPU) {
			return false
		}
	}
	return true
}

// acceptsScalar asks for the reference's bits, except that an average on a GPU may
// differ by rounding: NCCL divides each term before it adds them.
func (d *data) acceptsScalar(want, got uint64, onGPU bool) bool {
	if want == got || !onGPU || d.Op != elem.Avg || !d.scalarType.IsFloat() {
		return want == got
	}
	w, g := decode(d.scalarType, want), decode(d.scalarType, got)
	return math.Abs(w-g) <= math.Ldexp(w*float64(d.terms+2), -d.exactBits)
}
