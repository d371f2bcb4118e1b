package check

import (
	"context"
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
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func TestMain(m *testing.M) {
	gpuHelper.Serve(fakeChild)
	jobtest.Serve(map[string]jobtest.Program{"links": linksOnGPU})
	m.Run()
}

// fakeChild replaces the real child. The name of the library says how it behaves, as
// in "crash using without NCCL_NET": it then works if that variable is set. With
// " once" at its end, it works in all tests but the first.
func fakeChild(parent *subproc.Parent[gpuRequest, gpuResult]) error {
	request, _ := parent.Receive() // the process exits if the parent has gone
	behaviour, needed, _ := strings.Cut(request.Library, " without ")
	isUnset := func(name string) bool { return os.Getenv(name) == "" }
	if needed != "" && !slices.ContainsFunc(strings.Fields(needed), isUnset) {
		behaviour = ""
	}
	if request.Config.JobID == "/gpu" {
		behaviour = strings.TrimSuffix(behaviour, " once")
	}
	for _, step := range []string{"opening", "using"} {
		switch behaviour {
		case "crash " + step:
			fmt.Println("fatal: in the driver")
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			fallthrough
		case "hang " + step:
			time.Sleep(10 * time.Minute)
		case "long response " + step:
			_ = parent.Send(gpuResult{Error: strings.Repeat("x", maxGPUResult)})
		}
		_ = parent.Send(gpuResult{Devices: 1, Info: gpu.Info{UUID: strconv.Itoa(request.Config.Rank), Library: "nccl"}})
		_, _ = parent.Receive()
	}
	return nil
}

// A softDeadline is a context that does not enforce its deadline, so that a slow
// machine cannot change an outcome.
type softDeadline struct {
	context.Context
	deadline time.Time
}

func (c softDeadline) Deadline() (time.Time, bool) { return c.deadline, true }

// gpuStage runs that stage with a fake child for each rank, and returns the reports.
func gpuStage(t *testing.T, timeout time.Duration, behaviours ...string) []*report.Report {
	t.Helper()
	reports := make([]*report.Report, len(behaviours))
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, len(behaviours)) {
		ranks.Go(func() {
			c := &checker{
				Options: Options{Library: behaviours[rank]}, cfg: allsum.Config{Rank: rank}, group: g,
				log: newLogger(io.Discard, rank, false), report: judged(nil, make([]int, len(behaviours))...),
			}
			c.runStage(softDeadline{t.Context(), time.Now().Add(timeout)}, stage{name: "gpu", run: runGPU})
			if c.err != nil {
				t.Errorf("rank %d: %v", rank, c.err)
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
		behaviours []string
		timeout    time.Duration
		code       int
		findings   []string
		says       string
	}{
		{[]string{"", ""}, time.Hour, 0, nil, ""},
		{[]string{"", "crash opening"}, time.Hour, 2, []string{"gpu.unavailable[1][a]"}, "while opening the GPU (signal: killed): fatal: in the driver"},
		{[]string{"crash using", ""}, time.Hour, 1, []string{"gpu.failed[0][a]"}, "while using the GPU (signal: killed): fatal: in the driver"},
		{[]string{"crash using", "crash using"}, time.Hour, 1, []string{"gpu.failed[0 1][a]"}, "also fails with NCCL_NVLS_ENABLE=0, NCCL_P2P_DISABLE=1"},
		{[]string{"", "crash using without NCCL_NET"}, time.Hour, 1, []string{"gpu.failed[1][a]"}, "export NCCL_NET=Socket (tested"},
		{[]string{"", "crash using without NCCL_P2P_DISABLE NCCL_SHM_DISABLE"}, time.Hour, 1, []string{"gpu.failed[1][a]"}, "export NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 (tested"},
		{[]string{"", "crash using once"}, time.Hour, 1, []string{"gpu.failed[1][a]"}, "so the fault may be intermittent " + gpuFailed.fix},
		{[]string{"", "long response opening"}, time.Hour, 2, []string{"gpu.unavailable[1][a]"}, "longer than the limit of 1 MiB"},
		{[]string{"hang opening", "hang opening"}, 300 * time.Millisecond, 2, []string{"gpu.unavailable[0 1][a]"}, "hung while opening"},
	} {
		t.Run(strings.Join(c.behaviours, ","), func(t *testing.T) {
			for _, r := range gpuStage(t, c.timeout, c.behaviours...) {
				wantReport(t, r, c.code, c.findings...)
				passed := slices.ContainsFunc(r.Stages, func(s report.Stage) bool { return s.Name == "gpu" && s.Status == report.Passed })
				if !strings.Contains(fmt.Sprint(r.Findings), c.says) || passed != (c.code == 0) {
					t.Errorf("got %+v\nwant %q", r, c.says)
				}
			}
		})
	}
}

func TestWaitForAHungChildEndsWithTheGroup(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	c := &checker{Options: Options{Library: "hang opening"}, group: groups[0]}
	groups[1].Abort(io.EOF)
	if _, err := runGPU(softDeadline{t.Context(), time.Now().Add(time.Hour)}, c); err == nil {
		t.Error("no error")
	}
}
