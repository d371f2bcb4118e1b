package shm

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// A bitmap allocates runs of bits. Processes share it without a lock, so one that
// is stopped or killed at any point holds up no other.
type bitmap []atomic.Uint64

// claim sets the first run of n clear bits, and returns where that starts.
func (b bitmap) claim(n int) (first int, ok bool) {
	end := 64 * len(b)
	for {
		first = b.find(false, first, end)
		if n > end-first {
			return 0, false
		}
		if taken := b.find(true, first, first+n); taken < first+n {
			first = taken
		} else if b.trySet(first, first+n) {
			return first, true
		}
	}
}

// find returns the first bit in [from, to) that has the given value, or else to.
func (b bitmap) find(set bool, from, to int) int {
	for at := from; at < to; at = nextWord(at) {
		word := b[at/64].Load()
		if !set {
			word = ^word
		}
		if found := word & mask(at, to); found != 0 {
			return at&^63 + bits.TrailingZeros64(found)
		}
	}
	return to
}

// trySet sets the bits [from, to). It sets none if another process has taken one of them.
func (b bitmap) trySet(from, to int) bool {
	for at := from; at < to; {
		old := b[at/64].Load()
		if old&mask(at, to) != 0 {
			b.clear(from, at)
			return false
		}
		if b[at/64].CompareAndSwap(old, old|mask(at, to)) {
			at = nextWord(at)
		}
	}
	return true
}

// clear clears the bits [from, to).
func (b bitmap) clear(from, to int) {
	for at := from; at < to; at = nextWord(at) {
		b[at/64].And(^mask(at, to))
	}
}

// nextWord returns the first bit of the word after that of a bit.
func nextWord(bit int) int { return bit&^63 + 64 }

// mask returns those of the bits [from, to) that are in the first one's word.
func mask(from, to int) uint64 {
	return math.MaxUint64 >> (64 - min(to-from, 64)) << (from % 64)
}
