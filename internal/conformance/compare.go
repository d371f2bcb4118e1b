package conformance

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// compare records how the span of the arena that belongs to a case differs from the reference.
func (r *runner) compare(l *layout, own span, got, want []byte, onGPU bool) {
	size := l.Type.Size()
	w := Wrong{Case: r.Cases, Call: l.String()}
	// In these calls, each segment of dst comes straight from the rank that had it.
	direct := l.Kind == coll.AllToAll || l.Kind == coll.AllToAllV || l.Kind == coll.Send
	segments := l.segments
	for i := own.off; own.has(i); i++ {
		wanted, found := want[i*size:], got[i*size:]
		if l.accepts(wanted, found, onGPU && l.dst.has(i)) {
			continue
		}
		index := i - l.dst.off
		w.Elements++
		if w.Elements == 1 {
			w.Want, w.Got = formatElement(l.Type, wanted), formatElement(l.Type, found)
			w.Buffer, w.Index = "dst", index
			if !l.dst.has(i) && l.src.has(i) {
				w.Buffer, w.Index = "src", i-l.src.off
			}
		}
		for direct && len(segments) > 0 && segments[0].off <= index {
			if s := segments[0]; s.has(index) && !slices.Contains(r.Senders, s.rank) {
				r.Senders = append(r.Senders, s.rank)
			}
			segments = segments[1:]
		}
	}
	r.record(w)
}

// compareBytes records how a message differs from what it should be.
func (r *runner) compareBytes(call string, got, want []byte) {
	at := func(mem []byte, i int) string {
		if i >= len(mem) {
			return "nothing"
		}
		return format(elem.Uint8, uint64(mem[i]))
	}
	w := Wrong{Case: r.Cases, Call: call, Buffer: "dst"}
	for i := range max(len(got), len(want)) {
		if i < min(len(got), len(want)) && got[i] == want[i] {
			continue
		}
		w.Elements++
		if w.Elements == 1 {
			w.Index = i
			w.Want, w.Got = at(want, i), at(got, i)
		}
	}
	r.record(w)
}

func (r *runner) record(w Wrong) {
	r.Elements += w.Elements
	if w.Elements > 0 && len(r.Wrong) < maxWrong {
		r.Wrong = append(r.Wrong, w)
	}
}
