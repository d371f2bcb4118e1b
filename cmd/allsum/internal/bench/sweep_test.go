package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
)

func newBenchmark(g *allsum.Group, name string, bytes int) (*benchmark, error) {
	b := &benchmark{
		Plan:    Plan{Program: name, Buffers: Slice, Iters: 2, AggIters: 1, Sweep: Sweep{MaxBytes: bytes, Checks: 1}},
		program: find(name), world: g, group: g, typ: elem.Int32, op: elem.Sum,
	}
	return b, b.allocate()
}

// A corrupting arena flips a bit in the last element of everything that is read.
type corrupting struct{ conformance.Arena }

func (c corrupting) Read(dst []byte, off int) error {
	err := c.Arena.Read(dst, off)
	dst[len(dst)-1] ^= 1
	return err
}

// A misdirecting arena gives calls other memory, so that no result arrives in it.
type misdirecting struct {
	conformance.Arena
	elsewhere conformance.Arena
}

func (m misdirecting) View(off, n int) allsum.Raw { return m.elsewhere.View(off, n) }

func TestWrongElementsAreCounted(t *testing.T) {
	const elements = 1 << 20 // two chunks
	for want, injectFault := range map[int]func(*benchmark){
		0: func(*benchmark) {},
		2: func(b *benchmark) { b.arena = corrupting{b.arena} },
		elements: func(b *benchmark) {
			b.arena = misdirecting{b.arena, conformance.SliceArena(b.typ, make([]byte, 2*b.half*b.typ.Size()))}
		},
	} {
		allsumtest.Run(t, 2, func(g *allsum.Group) error {
			b, err := newBenchmark(g, "broadcast", 4*elements)
			if err != nil {
				return err
			}
			if g.Rank() == 1 {
				injectFault(b)
			}
			var row Row
			if err := b.measure(t.Context(), &row.OutOfPlace, b.MaxBytes, false); err != nil {
				return err
			}
			r := runner{emit: func(Event) {}}
			r.addRow(row)
			if got, code := *row.OutOfPlace.Wrong, r.ending(nil).Code; got != want || code != 3*min(want, 1) {
				return fmt.Errorf("%d wrong elements and exit code %d, want %d elements", got, code, want)
			}
			return nil
		})
	}
}

func TestTimingAllocatesNothing(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	for _, name := range Programs() {
		b, err := newBenchmark(g, name, 1024)
		if err != nil {
			t.Fatal(err)
		}
		l := b.newLoop(64, false, 100, 1)
		samples := make([]float64, 100)
		allocs := testing.AllocsPerRun(20, func() {
			for _, samples := range [][]float64{nil, samples} {
				if _, err := l.time(t.Context(), 100, samples); err != nil {
					t.Fatal(err)
				}
			}
		})
		if allocs != 0 {
			t.Errorf("%s: %v allocations", name, allocs)
		}
	}
}

func TestUnevenPartsKeepTheTotal(t *testing.T) {
	for ranks, want := range map[int][]int{1: {40}, 2: {20, 20}, 4: {8, 0, 8, 16}, 5: {8, 0, 8, 8, 16}} {
		if got := find("alltoallv").shape(160, elem.Float32, ranks, 1).uneven; !slices.Equal(got, want) {
			t.Errorf("%d ranks: %v, want %v", ranks, got, want)
		}
	}
}

func TestPercentiles(t *testing.T) {
	times := make([]float64, 200)
	for i := range times {
		times[i] = float64(200 - i)
	}
	if s := summarize(times); s.Min != 1 || s.P50 != 100 || s.P95 != 190 || s.P99 != 198 || s.Max != 200 || s.Mean != 100.5 {
		t.Errorf("%+v", s)
	}
}
