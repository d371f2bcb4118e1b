package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// Lengths that take each algorithm, and the bodies and tails of the kernels.
var lengths = []int{1, 67, 3001, 100_003}

func TestHalfFloatsRoundOnce(t *testing.T) {
	onRealLinks(t, 8, func(t *testing.T, g *allsum.Group) error {
		for _, n := range lengths {
			bf, f := make([]allsum.BFloat16, n), make([]allsum.Float16, n)
			for i := range n {
				if bf[i], f[i] = allsum.ToBFloat16(1), allsum.ToFloat16(1); (i+n)%8 == g.Rank() {
					bf[i], f[i] = allsum.ToBFloat16(256), allsum.ToFloat16(2048)
				}
			}
			err := errors.Join(g.Do(t.Context(), allsum.AllReduce(bf, allsum.Sum), allsum.AllReduce(f, allsum.Sum)),
				expect(slices.Compact(bf), allsum.ToBFloat16(264)), expect(slices.Compact(f), allsum.ToFloat16(2056)))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func TestNaNWinsAndIntegersWrap(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		for _, n := range lengths {
			for _, op := range []allsum.Op{allsum.Min, allsum.Max} {
				x := make([]float32, n)
				for i := g.Rank(); i < n; i += 3 {
					x[i] = float32(math.NaN())
				}
				if err := g.Do(t.Context(), allsum.AllReduce(x, op)); err != nil {
					return err
				}
				if i := slices.IndexFunc(x, func(f float32) bool { return !math.IsNaN(float64(f)) }); i >= 0 {
					return fmt.Errorf("%v: element %d of %d is %v", op, i, n, x[i])
				}
			}
		}
		sum, avg := []int8{100}, []int{-g.Rank() * g.Rank()}
		return errors.Join(g.Do(t.Context(), allsum.AllReduce(sum, allsum.Sum), allsum.AllReduce(avg, allsum.Avg)), expect(sum, 44), expect(avg, -1))
	})
}

func TestBoolsBitsAndComplexNumbers(t *testing.T) {
	type mask uint16
	allsumtest.Run(t, 3, func(g *allsum.Group) error {
		rank := g.Rank()
		votes := []bool{false, rank < 1, rank < 2, true}
		all, some, odd := make([]bool, 4), make([]bool, 4), make([]bool, 4)
		masks, least := []mask{0x100 << rank}, []int16{int16(-1000 * rank)}
		mean, product := []complex64{complex(float32(rank), 3)}, []complex128{1 + 1i}
		err := g.Do(t.Context(),
			allsum.AllReduceInto(all, votes, allsum.And), allsum.AllReduceInto(some, votes, allsum.Or), allsum.AllReduceInto(odd, votes, allsum.Xor),
			allsum.AllReduce(allsum.RawOf(masks), allsum.Or), allsum.AllReduce(least, allsum.Min),
			allsum.AllReduce(mean, allsum.Avg), allsum.AllReduce(product, allsum.Prod))
		return errors.Join(err,
			expect(all, false, false, false, true), expect(some, false, true, true, true), expect(odd, false, true, false, true),
			expect(masks, 0x700), expect(least, -2000), expect(mean, 1+3i), expect(product, -2+2i))
	})
}

// inexact returns a rank's terms for sums that depend on the order of their terms.
func inexact(rank, n int) []float32 {
	x, rng := make([]float32, n), rand.New(rand.NewPCG(uint64(rank), 0))
	for i := range x {
		x[i] = float32(math.Ldexp(rng.NormFloat64(), rng.IntN(20)))
	}
	return x
}

func TestReduceScatterVHasTheBitsOfReduceScatter(t *testing.T) {
	onRealLinks(t, 5, func(t *testing.T, g *allsum.Group) error {
		for _, n := range lengths {
			x, even, want := inexact(g.Rank(), 5*n), make([]float32, n), make([]float32, 5*n)
			counts := []int{3*n - 1, 0, 1, 2 * n, 0}
			from := []int{0, 3*n - 1, 3*n - 1, 3 * n, 5 * n}[g.Rank()]
			to := from + counts[g.Rank()]
			mine := want[g.Rank()*n:][:n]
			err := g.Do(t.Context(),
				allsum.ReduceScatter(mine, x, allsum.Sum), allsum.AllGather(want, mine),
				allsum.ReduceScatterV(even, x, slices.Repeat([]int{n}, 5), allsum.Sum),
				allsum.ReduceScatterV(x[from:to], x, counts, allsum.Sum))
			if err := errors.Join(err, expect(even, mine...), expect(x[from:to], want[from:to]...)); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestReduceScatterVNamesTheRankWithOtherCounts(t *testing.T) {
	groups := allsumtest.Groups(t, 3)
	var works []allsum.Work
	for rank, counts := range [][]int{{1, 2, 0}, {1, 2, 0}, {2, 1, 0}} {
		works = append(works, groups[rank].Start(t.Context(), allsum.ReduceScatterV(make([]int, counts[rank]), make([]int, 3), counts, allsum.Sum)))
	}
	for _, w := range works {
		wantError(t, w.Wait(), allsum.ErrMismatch, "the counts differ: rank 2")
	}
}

func TestAllRanksAndRerunsGetTheSameBits(t *testing.T) {
	onRealLinks(t, 5, func(t *testing.T, g *allsum.Group) error {
		for _, n := range lengths {
			x := inexact(g.Rank(), n)
			first, again, rank0 := make([]float32, n), make([]float32, n), make([]float32, n)
			err := errors.Join(
				g.Do(t.Context(), allsum.AllReduceInto(first, x, allsum.Sum), allsum.AllReduceInto(again, x, allsum.Sum), allsum.BroadcastInto(rank0, first, 0)),
				expect(again, first...), expect(first, rank0...))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func sumHuge(ctx context.Context, g *allsum.Group, _ []string) error {
	const n, period = 1<<31 + 5, 251 << 12
	x := make([]uint8, n)
	pattern := func(times int) []uint8 {
		p := make([]uint8, period)
		for i := range p {
			p[i] = uint8(i % 251 * times)
		}
		return p
	}
	mine, want := pattern(g.Rank()+1), pattern(3)
	for part := range slices.Chunk(x, period) {
		copy(part, mine)
	}
	if err := g.Do(ctx, allsum.AllReduce(x, allsum.Sum)); err != nil {
		return err
	}
	for i := 0; i < n; i += period {
		if part := x[i:min(i+period, n)]; string(part) != string(want[:len(part)]) {
			return fmt.Errorf("wrong from element %d on", i)
		}
	}
	return nil
}

func TestMoreThanTwoToThe31Elements(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out 4 GiB of data")
	}
	if shm.HostMemory() < 12<<30 {
		need.Missing(t, "12 GiB of memory")
	}
	for _, transport := range []string{"auto", "tcp"} {
		(&jobtest.Job{Program: "huge", Size: 2, Env: []string{"ALLSUM_TRANSPORT=" + transport}}).Run(t)
	}
}

// Output this large takes the stores that bypass the caches.
func TestLongCallsOutOfPlace(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		const n = 3<<20 + 7
		src, want, dst, array := make([]int32, n), make([]int32, n), make([]int32, n), alloc[int32](t, g, n)
		for i := range src {
			src[i], want[i] = int32(i+g.Rank()), int32(3*i+3)
		}
		err := g.Do(t.Context(), allsum.AllReduceInto(dst, src, allsum.Sum), allsum.AllReduceInto(array.Raw(), allsum.RawOf(src), allsum.Sum))
		return errors.Join(err, expect(dst, want...), expect(array.Host(), want...), array.Free())
	})
}

func TestEachRankChoosesItsMemory(t *testing.T) {
	type vector []int64
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		const n = 50_000
		array, ints, named := alloc[int64](t, g, n), make([]int, n), make(vector, n)
		array.Host()[n-1], ints[n-1], named[n-1] = 1, 10, 100
		call := []allsum.Call{allsum.AllReduce(array, allsum.Sum), allsum.AllReduce(ints, allsum.Sum), allsum.AllReduce(named, allsum.Sum)}[g.Rank()]
		err := g.Do(t.Context(), call)
		got := []int64{array.Host()[n-1], int64(ints[n-1]), named[n-1]}[g.Rank()]
		return errors.Join(err, expect([]int64{got}, 111), array.Free())
	})
}

func TestRootRunsAheadAndOverwrites(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		array := alloc[int](t, g, 1000)
		for i := range 700 {
			x := array.Host()[:1+i%2*999]
			if g.Rank() == 1 {
				x[0] = i
			}
			if err := errors.Join(g.Do(t.Context(), allsum.Broadcast(array.Slice(0, len(x)), 1)), expect(x[:1], i)); err != nil {
				return err
			}
		}
		return array.Free()
	})
}

func TestMessagesArriveInOrderAndBesideCollectives(t *testing.T) {
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		ctx, other := t.Context(), 1-g.Rank()
		// Each rank's long message is received only after a collective of the same Do.
		out, in, count := slices.Repeat([]int32{int32(g.Rank() + 1)}, 3<<20), make([]int32, 3<<20), []int{1}
		calls := []allsum.Call{allsum.Send(out, other), allsum.AllReduce(count, allsum.Sum), allsum.Recv(in, other)}
		if err := errors.Join(g.Do(ctx, calls...), expect(slices.Compact(in), int32(other+1)), expect(count, 2)); err != nil {
			return err
		}
		// A short one that nobody has asked for yet holds up no collective.
		if g.Rank() == 1 {
			err := errors.Join(g.Do(ctx, allsum.Send([]int{-1}, 0)), g.Do(ctx, allsum.Barrier()))
			for i := 0; i < 600 && err == nil; i++ {
				err = g.Do(ctx, allsum.Send([]int{i}, 0))
			}
			return err
		}
		err := g.Do(ctx, allsum.Barrier())
		for i := -1; i < 600 && err == nil; i++ {
			err = errors.Join(g.Do(ctx, allsum.Recv(count, 1)), expect(count, i))
		}
		return err
	})
}

func TestBytesOfUnknownLength(t *testing.T) {
	allsumtest.Run(t, 3, func(g *allsum.Group) error {
		long := slices.Repeat([]byte("abc"), 400_000)
		msg, all := []byte("to be replaced"), [][]byte{nil}
		if g.Rank() == 2 {
			msg = slices.Clone(long)
		}
		if err := g.Do(t.Context(), allsum.BroadcastBytes(&msg, 2), allsum.AllGatherBytes(&all, long[:g.Rank()*500_000])); err != nil {
			return err
		}
		all[1] = append(all[1], 0) // must not reach into the next
		return errors.Join(expect(msg, long...), expect(all[0]), expect(all[2], long[:1_000_000]...))
	})
}

func TestHalfFloatConversions(t *testing.T) {
	h, b := allsum.ToFloat16(-1.5), allsum.ToBFloat16(-1.5)
	if h.Bits() != 0xbe00 || b.Bits() != 0xbfc0 || allsum.Float16FromBits(0xbe00) != h || allsum.BFloat16FromBits(0xbfc0) != b {
		t.Errorf("-1.5 is %#x and %#x", h.Bits(), b.Bits())
	}
	if got := fmt.Sprint(h, b, allsum.Avg); got != "-1.5 -1.5 avg" {
		t.Errorf("they print as %q", got)
	}
}
