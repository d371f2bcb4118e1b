package check

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/report"
)

// sweepThrough has a group measure the links of made-up hosts, whose first has
// two GPUs for three ranks. Arrays in host memory take the same calls as on GPUs.
func sweepThrough(t *testing.T, left time.Duration) (r linkReport) {
	t.Helper()
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, 4) {
		ranks.Go(func() {
			o := linkOrder{Links: Links{Measure: true}, Until: time.Now().Add(left)}
			if rank == 0 {
				o.Hosts, o.GPUs = []report.Host{{Name: "a", Ranks: []int{0, 2, 3}}, {Name: "b", Ranks: []int{1}}}, []int{0, 0, 0, 1}
			}
			mine, err := o.run(t.Context(), g)
			if err != nil {
				t.Error(err)
			} else if rank == 0 {
				r = mine
			}
		})
	}
	ranks.Wait()
	return r
}

func TestLinksThroughAGroup(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves it out, since the race detector is slow on large buffers")
	}
	got := ""
	for _, l := range sweepThrough(t, time.Hour).Links {
		if got += fmt.Sprint(l.From, l.To, l.GPUs); l.GbitPerS <= 0 || l.RTTMicro <= 0 || l.Over != "nccl" {
			t.Errorf("got %+v", l)
		}
	}
	if want := "ab[]ba[]aa[0 1]aa[1 0]"; got != want {
		t.Errorf("measured %s, want %s", got, want)
	}
}

func TestSweepWithoutTimeIsNoPass(t *testing.T) {
	if r := sweepThrough(t, 0); len(r.Links) > 0 || len(r.Findings) == 0 || r.Findings[0].ID != "link.unfinished" || r.Findings[0].ExitCode() != 1 {
		t.Errorf("got %+v", r)
	}
}
