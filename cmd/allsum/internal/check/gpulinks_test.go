package check

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// measureInGroup has a group measure the links of two made-up hosts. The first has
// two GPUs for three ranks. Arrays in host memory take the same calls as on GPUs.
func measureInGroup(t *testing.T, timeout time.Duration) (r linkResult) {
	t.Helper()
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, 4) {
		ranks.Go(func() {
			request := gpuLinksRequest{Links: Links{Measure: true}, Deadline: time.Now().Add(timeout)}
			if rank == 0 {
				request.Hosts = []report.Host{{Name: "a", Ranks: []int{0, 2, 3}}, {Name: "b", Ranks: []int{1}}}
				request.GPUs = []int{0, 0, 0, 1}
			}
			mine, err := request.run(t.Context(), g)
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
	for _, l := range measureInGroup(t, time.Hour).Links {
		got += fmt.Sprint(l.From, l.To, l.GPUs)
		if l.GbitPerS <= 0 || l.RTTMicro <= 0 || l.Over != "nccl" {
			t.Errorf("got %+v", l)
		}
	}
	if want := "ab[]ba[]aa[0 1]aa[1 0]"; got != want {
		t.Errorf("measured %s, want %s", got, want)
	}
}

func TestLinksWithoutTimeAreNoPass(t *testing.T) {
	if r := measureInGroup(t, 0); len(r.Links) > 0 || len(r.Findings) == 0 || r.Findings[0].ID != "link.unfinished" || r.Findings[0].ExitCode() != 1 {
		t.Errorf("got %+v", r)
	}
}

func linksOnGPU(ctx context.Context, cfg allsum.Config, args []string) (err error) {
	if cfg.Device, err = gpu.Open(0, gpu.WithOnlyNCCL()); err != nil {
		return err
	}
	return jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		request := gpuLinksRequest{Links: Links{Measure: true}, Deadline: time.Now().Add(time.Minute)}
		if g.Rank() == 0 {
			request.Hosts = []report.Host{{Name: "a", Ranks: []int{0}}, {Name: "b", Ranks: []int{1}}}
			request.GPUs = []int{0, 0}
		}
		r, err := request.run(ctx, g)
		jobtest.Say(fmt.Sprintf("measured %d, by %v: %+v", len(r.Links), g.Transports(), r))
		return err
	})(ctx, cfg, args)
}

func TestLinksThroughNCCL(t *testing.T) {
	if _, err := gpu.Count(); err != nil {
		need.MissingGPU(t, err)
	}
	ranks := (&jobtest.Job{Program: "links", Size: 2}).StartAll(t)
	said := ranks[0].Await("measured ")
	t.Log(said)
	if !strings.HasPrefix(said, "2, ") || !strings.Contains(said, "nccl/") {
		t.Error("want two links, through NCCL")
	}
	ranks[0].Succeeds()
	ranks[1].Succeeds()
}
