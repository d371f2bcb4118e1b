package conformance

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// compare records how a case's stretch of the arena differs from the reference.
func (r *runner) compare(l *layout, own stretch, got, want []byte, onGPU bool) {
	size := l.Type.Size()
	w := Wrong{Case: r.Cases, Call: l.String()}
	pieces := l.pieces
	for i := own.off; own.has(i); i++ {
		wanted, found := load(want[i*size:], size), load(got[i*size:], size)
		if wanted == found || onGPU && l.Op == elem.Avg && l.Type.IsFloat() && l.dst.has(i) && l.near(wanted, found) {
			continue
		}
		if w.Elements++; w.Elements == 1 {
			w.Buffer, w.Index, w.Want, w.Got = "dst", i-l.dst.off, show(l.Type, wanted), show(l.Type, found)
			if !l.dst.has(i) && l.src.has(i) {
				w.Buffer, w.Index = "src", i-l.src.off
			}
		}
		direct := l.Kind == coll.AllToAll || l.Kind == coll.AllToAllV || l.Kind == coll.Send
		for ; direct && len(pieces) > 0 && pieces[0].off <= i-l.dst.off; pieces = pieces[1:] {
			if pieces[0].has(i-l.dst.off) && !slices.Contains(r.Senders, pieces[0].rank) {
				r.Senders = append(r.Senders, pieces[0].rank)
			}
		}
	}
	r.note(w)
}

func (r *runner) note(w Wrong) {
	if r.Elements += w.Elements; w.Elements > 0 && len(r.Wrong) < mostWrong {
		r.Wrong = append(r.Wrong, w)
	}
}

func (r *runner) compareBytes(call string, got, want []byte) {
	at := func(mem []byte, i int) string {
		if i >= len(mem) {
			return "nothing"
		}
		return show(elem.Uint8, uint64(mem[i]))
	}
	w := Wrong{Case: r.Cases, Call: call, Buffer: "dst"}
	for i := max(len(got), len(want)) - 1; i >= 0; i-- {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			w.Elements, w.Index, w.Got, w.Want = w.Elements+1, i, at(got, i), at(want, i)
		}
	}
	r.note(w)
}
