package conformance

import (
	"bytes"

	"github.com/allsum-go/allsum"
)

// A Verifier sets up and verifies one rank's side of one case, in an arena that the caller
// owns. The buffers may have any length: it works on the GPU, or else a few MiB at a time.
type Verifier struct {
	*layout
	arena Arena
}

// NewVerifier lays out a case. All ranks give the same seed, which chooses the
// data. For AllToAllV, count says how many elements one rank sends to another.
func NewVerifier(c Case, rank, size int, seed uint64, count func(from, to int) int, arena Arena) Verifier {
	return Verifier{newLayout(newData(c, size, seed, count), rank), arena}
}

// Place puts dst and src at two offsets in the arena. For a case that works in
// place, the larger buffer starts at dst, and the other lies inside it.
func (v Verifier) Place(dst, src int) {
	v.dst.off, v.src.off = dst, src
	if v.InPlace {
		v.dst.off, v.src.off = dst+max(-v.shift, 0), dst+max(v.shift, 0)
	}
}

// Calls returns the case as calls, on the buffers as they are now placed.
func (v Verifier) Calls() []allsum.Call { return v.calls(v.arena) }

// chunkElements is how much data is copied at a time. It is a whole number of
// periods, so that all chunks of a pattern are equal.
const chunkElements = 128 * period

// chunks calls f for each chunk of each pattern, with the data that belongs there.
func (v Verifier) chunks(patterns []pattern, f func(off int, want []byte) error) error {
	size := v.Type.Size()
	for _, p := range patterns {
		want := make([]byte, min(p.n, chunkElements)*size)
		fill(want, v.Type, p.pos, p.scalar)
		for done := 0; done < p.n; done += chunkElements {
			if err := f(p.off+done, want[:min(len(want), (p.n-done)*size)]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Fill writes this rank's data to src. The rest of dst gets the result with all
// bits flipped, so that an element which the calls do not write counts as wrong.
func (v Verifier) Fill() error {
	patterns := v.dstPatterns()
	for i, p := range patterns {
		patterns[i].scalar = func(index int) uint64 { return ^p.scalar(index) }
	}
	patterns = append(patterns, v.srcPattern())
	if filled, err := fillOnGPU(v.arena, patterns); filled || err != nil {
		return err
	}
	return v.chunks(patterns, v.arena.Write)
}

// Wrong counts the elements of dst that differ from the reference, after Fill and the calls.
func (v Verifier) Wrong() (wrong int, err error) {
	patterns := v.dstPatterns()
	if right, err := verifyOnGPU(v.arena, patterns); right || err != nil {
		return 0, err
	}
	size := v.Type.Size()
	onGPU := v.arena.OnGPU()
	buffer := make([]byte, min(v.dst.n, chunkElements)*size)
	err = v.chunks(patterns, func(off int, want []byte) error {
		got := buffer[:len(want)]
		if err := v.arena.Read(got, off); err != nil || bytes.Equal(got, want) {
			return err
		}
		for i := 0; i < len(want); i += size {
			if !v.accepts(want[i:], got[i:], onGPU) {
				wrong++
			}
		}
		return nil
	})
	return wrong, err
}
