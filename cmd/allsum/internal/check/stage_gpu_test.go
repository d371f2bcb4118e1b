package check

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// onGPUs returns a book of four ranks on two hosts, and the states of their
// children, each with a GPU of its own.
func onGPUs(require Requirements) (*reportBuilder, []gpuState) {
	b := judged(func(_ int, f *greeting) { f.Options.Backend, f.Options.Require = NCCL, require }, 0, 0, 1, 1)
	all := make([]gpuState, 4)
	for rank := range all {
		all[rank] = gpuState{Devices: 2, Info: gpu.Info{Model: "X", UUID: fmt.Sprint(rank), BusID: fmt.Sprint(rank % 2), Library: "nccl", LibraryVersion: "2"}}
	}
	return b, all
}

func TestEachReasonForNoGPUIsAFinding(t *testing.T) {
	b, all := onGPUs(Requirements{})
	all[1].Trouble, all[2].Trouble, all[3].Trouble = "busy", "no driver", "no driver"
	if b.gpusOpened(all) {
		t.Error("the test would go on")
	}
	wantReport(t, b.finish(0), 2, "gpu.unavailable[1][a]", "gpu.unavailable[2 3][b]")
}

func TestStubBeforeTheDriverIsAWarning(t *testing.T) {
	b, all := onGPUs(Requirements{})
	if all[3].Stub = "/stubs/libcuda.so.1"; !b.gpusOpened(all) {
		t.Error("the test would not go on")
	}
	wantReport(t, b.finish(0), 0, "gpu.stub[3][b]")
}

func TestGPUsAreCountedAndGrouped(t *testing.T) {
	b, all := onGPUs(Requirements{GPUs: 4})
	all[3].Info.LibraryVersion = "3"
	b.gpusOpened(all)
	r := b.finish(0)
	if wantReport(t, r, 0); len(r.GPUs) != 2 || r.GPUs[0].Devices != 3 || !slices.Equal(r.GPUs[1].Ranks, []int{3}) || r.CUDADevices != 2 {
		t.Errorf("got %+v", r)
	}

	b, all = onGPUs(Requirements{GPUs: 2})
	b.gpusOpened(slices.Repeat(all[:1], 4))
	r = b.finish(0)
	if wantReport(t, r, 1, "require.gpus[][]"); !slices.Contains(r.NotTested, "links between GPUs") || slices.Contains(r.NotTested, "GPUs") {
		t.Errorf("with one GPU for all, not tested: %q", r.NotTested)
	}
}

func TestGPUTestIsJudged(t *testing.T) {
	lost := &fault.Fault{Reason: fault.Timeout, Culprits: []int{2}, Text: "after 1s"}
	for name, c := range map[string]struct {
		change   func([]gpuState)
		code     int
		findings []string
	}{
		"all well":  {func([]gpuState) {}, 0, nil},
		"a verdict": {func(all []gpuState) { all[1].Verdict = lost }, 1, []string{"call.timeout[2][b]"}},
		"no time left": {func(all []gpuState) {
			all[1].Verdict = &fault.Fault{Reason: fault.Aborted, Culprits: []int{0}, Deadline: true}
		}, 1, []string{"call.timeout[0][a]"}},
		"its cause":  {func(all []gpuState) { all[0].Verdict, all[3].Trouble = lost, "it hung" }, 1, []string{"gpu.failed[3][b]"}},
		"wrong data": {func(all []gpuState) { all[1].Outcome = wrongFrom(0, 2) }, 3, []string{"data.wrong[1][a]"}},
	} {
		t.Run(name, func(t *testing.T) {
			b, all := onGPUs(Requirements{})
			b.gpusOpened(all)
			c.change(all)
			b.gpusTested(all)
			wantReport(t, b.finish(0), c.code, c.findings...)
		})
	}
}

func TestRequiredTransportIsNCCLs(t *testing.T) {
	for _, c := range []struct {
		required string
		took     []string
		met      bool
	}{
		{"rdma", []string{"nccl/ib", "nccl/p2p", "tcp"}, true},
		{"rdma", []string{"nccl/ib", "nccl/socket"}, false},
		{"p2p", []string{"nccl/p2p"}, true},
		{"tcp", []string{"nccl/socket"}, true},
		{"shm", []string{"shm", "nccl/socket"}, false},
	} {
		b, all := onGPUs(Requirements{Transports: []string{c.required}})
		b.gpusOpened(all)
		all[2].Outcome.Transports = c.took
		b.gpusTested(all)
		if r := b.finish(0); (r.ExitCode() == 0) != c.met {
			t.Errorf("%+v gives %+v", c, r.Findings)
		}
	}
}

func TestGPUThatNoRankCanSeeIsIdle(t *testing.T) {
	b, all := onGPUs(Requirements{})
	all[1].Info = all[0].Info
	all[0].Devices, all[1].Devices = 1, 1
	if b.gpusOpened(all); len(b.idleGPUs()) > 0 {
		t.Errorf("on a host with one GPU, got %+v", b.idleGPUs())
	}
	b.Hosts[0].Facts = &hostinfo.Host{GPUs: make([]hostinfo.GPU, 2)}
	b.add(b.idleGPUs())
	wantReport(t, b.finish(0), 0, "gpu.idle[0 1][a]")
}
