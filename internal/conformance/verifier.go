package conformance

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
// verifies buffers of any length, on the GPU or else a few MiB at a time.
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

func (t Trial) view(s stretch) allsum.Raw { return t.arena.View(s.off, s.n) }

// Calls returns the case as calls, on the buffers as they are now placed.
func (t Trial) Calls() []allsum.Call { return t.l.calls(t.view) }

// chunkPeriods is how much data is moved at a time. A whole number of periods
// makes all chunks of a stroke alike.
const chunkPeriods = 128

// chunks calls f for each chunk of each stroke, with what belongs there.
func (t Trial) chunks(strokes []stroke, f func(off int, want []byte) error) error {
	size := t.l.Type.Size()
	for _, s := range strokes {
		want := make([]byte, min(s.n, chunkPeriods*period)*size)
		fill(want, t.l.Type, s.pos, s.element)
		for done := 0; done < s.n; done += chunkPeriods * period {
			if err := f(s.off+done, want[:min(len(want), (s.n-done)*size)]); err != nil {
				return err
			}
		}
	}
	return nil
}

// results returns what belongs in dst, with the bits of a mask flipped.
func (t Trial) results(mask uint64) (strokes []stroke) {
	for _, p := range t.l.pieces {
		s := t.l.stroke(p)
		strokes = append(strokes, stroke{s.stretch, s.pos, func(pos int) uint64 { return s.element(pos) ^ mask }})
	}
	return strokes
}

// Load fills src with this rank's data, and the rest of dst with what is wrong.
func (t Trial) Load() error {
	strokes := append(t.results(^uint64(0)), t.l.srcStroke())
	if painted, err := paintDevice(t.view, strokes); painted || err != nil {
		return err
	}
	return t.chunks(strokes, t.arena.Write)
}

// Wrong counts, after Load and the calls, the elements of dst that differ from the reference.
func (t Trial) Wrong() (wrong int, err error) {
	l, size, strokes := t.l, t.l.Type.Size(), t.results(0)
	if right, err := rightOnDevice(t.view, strokes); right || err != nil {
		return 0, err
	}
	rounded := t.arena.OnGPU() && l.Op == elem.Avg && l.Type.IsFloat()
	got := make([]byte, min(l.dst.n, chunkPeriods*period)*size)
	err = t.chunks(strokes, func(off int, want []byte) error {
		if err := t.arena.Read(got[:len(want)], off); err != nil || bytes.Equal(got[:len(want)], want) {
			return err
		}
		for i := 0; i < len(want); i += size {
			if w, g := load(want[i:], size), load(got[i:], size); w != g && (!rounded || !l.near(w, g)) {
				wrong++
			}
		}
		return nil
	})
	return wrong, err
}
