package conform

import (
	"bytes"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/elem"
)

// An Arena is memory for the buffers of a Trial. Offsets count elements.
type Arena interface {
	View(off, n int) allsum.Raw
	Write(off int, src []byte) error
	Read(dst []byte, off int) error
	OnGPU() bool
}

// A Trial is one rank's side of one case, in memory that the caller owns. It
// verifies buffers of any length, a few MiB at a time.
type Trial struct {
	l     *layout
	arena Arena
}

// NewTrial lays out a case. All ranks give the same salt, which chooses the
// data. For AllToAllV, count says how many elements one rank has for another.
func NewTrial(c Case, rank, size int, salt uint64, count func(from, to int) int, arena Arena) Trial {
	return Trial{newLayout(data{Case: c, size: size, salt: salt, uneven: count}, rank), arena}
}

// Place puts the buffers at two offsets; in place, the larger is at the first.
func (t Trial) Place(dst, src int) {
	l := t.l
	if l.dst.off, l.src.off = dst, src; l.InPlace {
		l.dst.off, l.src.off = dst+max(-l.shift, 0), dst+max(l.shift, 0)
	}
}

// Calls returns the case as calls, on the buffers as they are now placed.
func (t Trial) Calls() []allsum.Call {
	return t.l.calls(func(s stretch) allsum.Raw { return t.arena.View(s.off, s.n) })
}

// chunkPeriods is how much data is moved at a time. A whole number of periods
// makes all chunks of a piece alike.
const chunkPeriods = 128

// chunks calls f for each chunk of a piece of a buffer, with what belongs there.
func (t Trial) chunks(buffer stretch, p piece, mask uint64, f func(off int, want []byte) error) error {
	l, size := t.l, t.l.Type.Size()
	want := make([]byte, min(p.n, chunkPeriods*period)*size)
	fill(want, l.Type, p.pos, func(pos int) uint64 {
		if p.rank == everyone {
			return l.reduced(pos) ^ mask
		}
		return l.element(p.rank, pos) ^ mask
	})
	for done := 0; done < p.n; done += chunkPeriods * period {
		if err := f(buffer.off+p.off+done, want[:min(len(want), (p.n-done)*size)]); err != nil {
			return err
		}
	}
	return nil
}

// Load fills src with this rank's data, and the rest of dst with what is wrong.
func (t Trial) Load() error {
	l := t.l
	for _, p := range l.pieces {
		if err := t.chunks(l.dst, p, ^uint64(0), t.arena.Write); err != nil {
			return err
		}
	}
	return t.chunks(l.src, piece{stretch{0, l.src.n}, l.rank, 0}, 0, t.arena.Write)
}

// Wrong counts, after Load and the calls, the elements of dst that differ from the reference.
func (t Trial) Wrong() (wrong int, err error) {
	l, size := t.l, t.l.Type.Size()
	rounded := t.arena.OnGPU() && l.Op == elem.Avg && l.Type.IsFloat()
	got := make([]byte, min(l.dst.n, chunkPeriods*period)*size)
	compare := func(off int, want []byte) error {
		if err := t.arena.Read(got[:len(want)], off); err != nil || bytes.Equal(got[:len(want)], want) {
			return err
		}
		for i := 0; i < len(want); i += size {
			if w, g := load(want[i:], size), load(got[i:], size); w != g && (!rounded || !l.near(w, g)) {
				wrong++
			}
		}
		return nil
	}
	for _, p := range l.pieces {
		if err := t.chunks(l.dst, p, 0, compare); err != nil {
			return 0, err
		}
	}
	return wrong, nil
}
