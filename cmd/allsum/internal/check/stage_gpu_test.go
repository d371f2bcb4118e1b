package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// onGPUs returns a report builder for four ranks on two hosts, and the results of
// their children, each of which has opened a GPU of its own.
func onGPUs(require Requirements) (*reportBuilder, []gpuResult) {
	b := judged(func(_ int, setup *rankSetup) {
		setup.Options.Backend = NCCL
		setup.Options.Require = require
	}, 0, 0, 1, 1)
	all := make([]gpuResult, 4)
	for rank := range all {
		all[rank] = gpuResult{Devices: 2, Info: gpu.Info{Model: "X", UUID: fmt.Sprint(rank), BusID: fmt.Sprint(rank % 2), Library: "nccl", LibraryVersion: "2"}}
	}
	return b, all
}

func TestEachReasonForNoGPUIsAFinding(t *testing.T) {
	b, all := onGPUs(Requirements{})
	all[1].Error = "busy"
	all[2].Error = "no driver"
	all[3].Error = "no driver"
	if b.judgeGPUsOpened(all) {
		t.Error("the test would go on")
	}
	wantReport(t, b.finish(0), 2, "gpu.unavailable[1][a]", "gpu.unavailable[2 3][b]")
}

func TestStubBeforeTheDriverIsAWarning(t *testing.T) {
	b, all := onGPUs(Requirements{})
	all[3].Stub = "/stubs/libcuda.so.1"
	if !b.judgeGPUsOpened(all) {
		t.Error("the test would not go on")
	}
	wantReport(t, b.finish(0), 0, "gpu.stub[3][b]")
}

func TestGPUsAreCountedAndGrouped(t *testing.T) {
	b, all := onGPUs(Requirements{GPUs: 4})
	all[3].Info.LibraryVersion = "3"
	b.judgeGPUsOpened(all)
	r := b.finish(0)
	wantReport(t, r, 0)
	if len(r.GPUs) != 2 || r.GPUs[0].Devices != 3 || !slices.Equal(r.GPUs[1].Ranks, []int{3}) || r.CUDADevices != 2 {
		t.Errorf("got %+v", r)
	}

	b, all = onGPUs(Requirements{GPUs: 2})
	b.judgeGPUsOpened(slices.Repeat(all[:1], 4))
	r = b.finish(0)
	wantReport(t, r, 1, "require.gpus[][]")
	if !slices.Contains(r.NotTested, "links between GPUs") || slices.Contains(r.NotTested, "GPUs") {
		t.Errorf("with one GPU for all, not tested: %q", r.NotTested)
	}
}

func TestGPUTestIsJudged(t *testing.T) {
	lost := &fault.Fault{Reason: fault.Timeout, Culprits: []int{2}, Text: "after 1s"}
	for name, c := range map[string]struct {
		change   func([]gpuResult)
		code     int
		findings []string
	}{
		"all well":  {func([]gpuResult) {}, 0, nil},
		"a verdict": {func(all []gpuResult) { all[1].Verdict = lost }, 1, []string{"call.timeout[2][b]"}},
		"no time left": {func(all []gpuResult) {
			all[1].Verdict = &fault.Fault{Reason: fault.Aborted, Culprits: []int{0}, Deadline: true}
		}, 1, []string{"call.timeout[0][a]"}},
		"a verdict and its cause": {func(all []gpuResult) {
			all[0].Verdict = lost
			all[3].Error = "it hung"
		}, 1, []string{"gpu.failed[3][b]"}},
		"wrong data": {func(all []gpuResult) { all[1].Data = wrongFrom(0, 2) }, 3, []string{"data.wrong[1][a]"}},
	} {
		t.Run(name, func(t *testing.T) {
			b, all := onGPUs(Requirements{})
			b.judgeGPUsOpened(all)
			c.change(all)
			b.judgeGPUTest(all)
			wantReport(t, b.finish(0), c.code, c.findings...)
		})
	}
}

func TestKnownErrorOfNCCLHasItsOwnFix(t *testing.T) {
	const noShm = "ncclCommInitRank: unhandled system error: Error while creating shared memory segment /dev/shm/nccl-a"
	const peerLost = "ncclAllReduce: unhandled system error: socketProgress: Connection closed by remote peer b<1>"
	for _, c := range []struct {
		result gpuResult
		fix    string
	}{
		{gpuResult{Error: noShm}, "--shm-size"},
		{gpuResult{Verdict: &fault.Fault{Reason: fault.Failed, Text: noShm}}, "--shm-size"},
		{gpuResult{Verdict: &fault.Fault{Reason: fault.Failed, Text: noShm, Fix: "its own"}}, "its own"},
		{gpuResult{Error: peerLost}, gpuFailed.fix},
	} {
		b, all := onGPUs(Requirements{})
		b.judgeGPUsOpened(all)
		all[1] = c.result
		b.judgeGPUTest(all)
		if len(b.Findings) != 1 || !strings.Contains(b.Findings[0].Fix, c.fix) {
			t.Errorf("got %+v, want a fix with %q", b.Findings, c.fix)
		}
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
		b.judgeGPUsOpened(all)
		all[2].Data.Transports = c.took
		b.judgeGPUTest(all)
		if r := b.finish(0); (r.ExitCode() == 0) != c.met {
			t.Errorf("%+v gives %+v", c, r.Findings)
		}
	}
}

func TestGPUThatNoRankCanSeeIsIdle(t *testing.T) {
	b, all := onGPUs(Requirements{})
	all[1].Info = all[0].Info
	all[0].Devices, all[1].Devices = 1, 1
	b.judgeGPUsOpened(all)
	if len(b.idleGPUs()) > 0 {
		t.Errorf("on a host with one GPU, got %+v", b.idleGPUs())
	}
	b.Hosts[0].Facts = &hostinfo.Host{GPUs: make([]hostinfo.GPU, 2)}
	b.addForHosts(b.idleGPUs())
	wantReport(t, b.finish(0), 0, "gpu.idle[0 1][a]")
}
