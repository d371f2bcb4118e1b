package rdma

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyGapsThatCanEmptyTheQueueCount(t *testing.T) {
	const took, gap = 200 * time.Millisecond, 4 * time.Millisecond
	gaps := slices.Repeat([]time.Duration{gap}, 25) // the process ran for half of the time
	if idle := (stream{75_000, took, gaps}).mayHaveIdled(); idle < 95*time.Millisecond {
		t.Errorf("at 400 Gbit/s, the queue was empty for %v, want nearly all of the gaps", idle)
	}
	for _, written := range []int{0, 400} {
		if idle := (stream{written, took, gaps}).mayHaveIdled(); idle != 0 {
			t.Errorf("with %d writes, the queue was empty for %v, want never", written, idle)
		}
	}
}
