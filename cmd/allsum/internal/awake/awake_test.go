package awake

import (
	"testing"
	"time"
)

func TestPausesDoNotCount(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	h := &history{seen: start}
	for _, ms := range []int{100, 200, 5200, 5300, 9300} { // two pauses, of 5 s and 4 s
		h.since(start, at(ms))
	}
	for from, want := range map[int]time.Duration{0: 400, 200: 200, 3000: 200, 5250: 150, 9350: 50} {
		if got := h.since(at(from), at(9400)); got != want*time.Millisecond {
			t.Errorf("since %d ms: %v, want %d ms", from, got, want)
		}
	}
}
