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
	size   int // ranks in the group
	seed   uint64
	uneven func(from, to int) int // if not nil, what count returns

	// These bound the values, so that their reduction is exact.
	exactBits int // the type holds every integer of so many bits exactly
	terms     int // the ranks whose value is not zero
	largest   uint64
}

func newData(c Case, size int, seed uint64, uneven func(from, to int) int) data {
	d := data{Case: c, size: size, seed: seed, uneven: uneven, exactBits: min(8*c.Type.Size()-1, 24)}
	if c.Type.IsFloat() {
		d.exactBits = min(int(c.Type.Info().Precision), 24)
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
	case !slices.Contains([]coll.Kind{coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.AllToAllV}, d.Kind):
		return d.N
	case d.uneven != nil:
		return d.uneven(from, to)
	}
	return [...]int{d.N, 0, d.N / 2, min(d.N, 1), d.N}[(from+2*to+int(d.seed%5))%5]
}

// element returns the bits that a rank has at a position.
func (d *data) element(rank, pos int) uint64 {
	if d.anyBits() {
		return d.bits(rank, pos)
	}
	return encode(d.Type, d.value(rank, pos, (rank+pos)%d.size))
}

// anyBits reports whether the elements may be any bits, because nothing can be rounded.
func (d *data) anyBits() bool { return d.Op == 0 || !d.Type.IsFloat() && d.Op != elem.Avg }

func (d *data) hash(rank, pos int) uint64 {
	return coll.Mix(coll.Mix(d.seed, uint64(rank)), uint64(pos))
}

func (d *data) bits(rank, pos int) uint64 {
	if d.Op == elem.Prod {
		return d.hash(rank, pos) | 1 // a product of many even numbers would wrap to zero
	}
	return d.hash(rank, pos)
}

// value returns a number that the type holds exactly. The turn is (rank+pos)%size. To keep the
// result small, ranks with a high turn have 0 for a sum, and 1 or -1 for a product. Since the
// turn changes with the position, every rank has values that matter somewhere.
func (d *data) value(rank, pos, turn int) float64 {
	hash := d.hash(rank, pos)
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

// reduced returns the bits of the reduction at a position. It applies the operator's
// definition in elem's table, one rank at a time, and so uses none of the code under test.
func (d *data) reduced(pos int) uint64 {
	if !d.anyBits() {
		return encode(d.Type, d.reduceValues(pos)) // for an average of integers, this truncates
	}
	op := d.Op.Info()
	signed := d.Type.Info().Class == elem.Signed
	result := extend(d.Type, d.bits(0, pos))
	for rank := 1; rank < d.size; rank++ {
		x := extend(d.Type, d.bits(rank, pos))
		if signed {
			result = uint64(op.Signed(int64(result), int64(x)))
		} else {
			result = op.Unsigned(result, x)
		}
	}
	return result
}

func (d *data) reduceValues(pos int) float64 {
	combine := d.Op.Step().Info().Float
	turn := pos % d.size
	result := d.value(0, pos, turn)
	for rank := 1; rank < d.size; rank++ {
		turn++
		if turn == d.size {
			turn = 0
		}
		result = combine(result, d.value(rank, pos, turn))
	}
	if d.Op == elem.Avg {
		return result / float64(d.size)
	}
	return result
}

// accepts reports whether an element of the result is right. It must have the reference's bits,
// except that an average on a GPU may differ by rounding: NCCL divides each term before it adds them.
func (d *data) accepts(want, got uint64, onGPU bool) bool {
	if want == got || !onGPU || d.Op != elem.Avg || !d.Type.IsFloat() {
		return want == got
	}
	w, g := decode(d.Type, want), decode(d.Type, got)
	return math.Abs(w-g) <= math.Ldexp(w*float64(d.terms+2), -d.exactBits)
}
