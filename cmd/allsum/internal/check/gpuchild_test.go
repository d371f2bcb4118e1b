package check

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		double()
	}
	jobtest.Serve(map[string]jobtest.Program{"links": linksOnGPU})
	m.Run()
}

// double stands in for Child. The name of the library says how it behaves.
func double() {
	orders, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "reports"))
	var o order
	_ = orders.Decode(&o)
	for _, step := range []string{"opening", "using"} {
		behaviour, cure, _ := strings.Cut(o.Library, " without ")
		if cure != "" && !slices.ContainsFunc(strings.Fields(cure), func(name string) bool { return os.Getenv(name) != "1" }) {
			behaviour = ""
		}
		switch behaviour {
		case "crash " + step:
			fmt.Println("fatal: in the driver")
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			fallthrough
		case "hang " + step:
			time.Sleep(10 * time.Minute)
		case "babble " + step:
			_ = reports.Encode(gpuState{Trouble: strings.Repeat("x", longestState)})
		}
		_ = reports.Encode(gpuState{Devices: 1, Info: gpu.Info{UUID: strconv.Itoa(o.Config.Rank), Library: "nccl"}})
		_ = orders.Decode(new(goAhead))
	}
	os.Exit(0)
}

// A dueContext has a deadline that it does not enforce, so that a slow machine
// cannot change an outcome.
type dueContext struct {
	context.Context
	due time.Time
}

func (c dueContext) Deadline() (time.Time, bool) { return c.due, true }

// gpuStage runs that stage with a double for each rank, and returns the reports.
func gpuStage(t *testing.T, limit time.Duration, doubles ...string) []*report.Report {
	t.Helper()
	reports := make([]*report.Report, len(doubles))
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, len(doubles)) {
		ranks.Go(func() {
			c := &run{
				Options: Options{Library: doubles[rank]}, cfg: allsum.Config{Rank: rank}, group: g,
				log: newLogger(io.Discard, rank, false), report: judged(nil, make([]int, len(doubles))...),
			}
			if err := c.stage(dueContext{t.Context(), time.Now().Add(limit)}, stageGPU, c.gpu); err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
			reports[rank] = c.report.finish(0)
		})
	}
	ranks.Wait()
	if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); err == nil {
		t.Error("a child is left")
	}
	return reports
}

func TestGPUChildren(t *testing.T) {
	for _, c := range []struct {
		doubles  []string
		limit    time.Duration
		code     int
		findings []string
		says     string
	}{
		{[]string{"", ""}, time.Hour, 0, nil, ""},
		{[]string{"", "crash opening"}, time.Hour, 2, []string{"gpu.unavailable[1][a]"}, "while opening the GPU (signal: killed): fatal: in the driver"},
		{[]string{"crash using", ""}, time.Hour, 1, []string{"gpu.failed[0][a]"}, "while using the GPU (signal: killed): fatal: in the driver"},
		{[]string{"crash using", "crash using"}, time.Hour, 1, []string{"gpu.failed[0 1][a]"}, "no better with P2P, shared memory or RDMA off"},
		{[]string{"", "crash using without NCCL_IB_DISABLE"}, time.Hour, 1, []string{"gpu.failed[1][a]"}, "export NCCL_IB_DISABLE=1 (tested"},
		{[]string{"", "crash using without NCCL_P2P_DISABLE NCCL_SHM_DISABLE"}, time.Hour, 1, []string{"gpu.failed[1][a]"}, "export NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 (tested"},
		{[]string{"", "babble opening"}, time.Hour, 2, []string{"gpu.unavailable[1][a]"}, "longer than the limit of 1 MiB"},
		{[]string{"hang opening", "hang opening"}, 300 * time.Millisecond, 2, []string{"gpu.unavailable[0 1][a]"}, "hung while opening"},
	} {
		t.Run(strings.Join(c.doubles, ","), func(t *testing.T) {
			for _, r := range gpuStage(t, c.limit, c.doubles...) {
				wantReport(t, r, c.code, c.findings...)
				if !strings.Contains(fmt.Sprint(r.Findings), c.says) || (r.Stages[4].Status == report.Passed) != (c.code == 0) {
					t.Errorf("got %+v\nwant %q", r, c.says)
				}
			}
		})
	}
}

func TestWaitForAHungChildEndsWithTheGroup(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	c := &run{Options: Options{Library: "hang opening"}, group: groups[0]}
	groups[1].Abort(io.EOF)
	if _, err := c.gpu(dueContext{t.Context(), time.Now().Add(time.Hour)}); err == nil {
		t.Error("no error")
	}
}
