package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/elem"
)

func newSweeper(g *allsum.Group, name string, bytes int) (*sweeper, error) {
	s := &sweeper{
		Plan:    Plan{Program: name, Buffers: Slice, MaxBytes: bytes, Iters: 2, AggIters: 1, Checks: 1},
		program: find(name), world: g, group: g, typ: elem.Int32, op: elem.Sum, half: bytes / 4,
	}
	var err error
	s.arena, err = alloc[int32](s, 2*s.half)
	return s, err
}

// A damaging arena flips a bit in the last element of everything that is read.
type damaging struct{ arena }

func (d damaging) Read(dst []byte, off int) error {
	err := d.arena.Read(dst, off)
	dst[len(dst)-1] ^= 1
	return err
}

// An idle arena gives calls other memory, so that no result arrives.
type idle struct {
	arena
	elsewhere arena
}

func (i idle) View(off, n int) allsum.Raw { return i.elsewhere.View(off, n) }

func TestWrongElementsAreCounted(t *testing.T) {
	const elements = 1 << 20 // two chunks
	for want, spoil := range map[int]func(arena) arena{
		0:        func(a arena) arena { return a },
		2:        func(a arena) arena { return damaging{a} },
		elements: func(a arena) arena { return idle{a, slices.Clone(a.(sliceArena[int32]))} },
	} {
		allsumtest.Run(t, 2, func(g *allsum.Group) error {
			s, err := newSweeper(g, "broadcast", 4*elements)
			if err != nil {
				return err
			}
			if g.Rank() == 1 {
				s.arena = spoil(s.arena)
			}
			var row Row
			if err := s.measure(t.Context(), &row.OutOfPlace, s.MaxBytes, false); err != nil {
				return err
			}
			r := run{emit: func(Event) {}}
			r.row(row)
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
		s, err := newSweeper(g, name, 1024)
		if err != nil {
			t.Fatal(err)
		}
		l, samples := s.loop(64, false, 100, 1), make([]float64, 100)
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

func TestUnevenSharesKeepTheTotal(t *testing.T) {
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
