package e2e

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

func TestVersionShowsTheBuild(t *testing.T) {
	t.Parallel()
	line := start(t, nil, allsum, "--version").exits(0).shows(runtime.GOOS+"/"+runtime.GOARCH, runtime.Version()).stdout.String()
	if text := start(t, nil, noGPU, allsum, "version").exits(0).shows("cpu kernels").stdout.String(); !strings.HasPrefix(text, line) {
		t.Errorf("%q does not begin with %q", text, line)
	}
	start(t, nil, allsum, "version", "--timeout-seconds", "soon").exits(64, `"soon"`)
	start(t, nil, allsum, "version", "1").exits(64)
}

func TestVersionShowsTheLibraries(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	h, plain := hosts[0], hosts[1]
	equip(t, h, hosttest.InfiniBand(2))
	equip(t, plain, hosttest.Tree{})
	libraries := "LD_LIBRARY_PATH=" + hosttest.Libraries(t, 22809)

	start(t, plain, allsum, "version").exits(0).shows("library none needed")
	start(t, h, libraries, allsum, "version").exits(0).shows("GPU driver 580.65.06, for CUDA up to 13.0", "NCCL 2.28.9 from", "libibverbs 1.14.50.0")
	var info struct {
		Schema     int
		GPUSupport bool `json:"gpu_support"`
		GPUsOnBus  int  `json:"gpus_on_bus"`
		NCCL       *hostinfo.Library
	}
	err := json.Unmarshal([]byte(start(t, h, libraries, allsum, "version", "--json").exits(0).stdout.String()), &info)
	if err != nil || info.Schema != 1 || !info.GPUSupport || info.GPUsOnBus != 2 || info.NCCL == nil || info.NCCL.Version != "2.28.9" {
		t.Errorf("got %+v, %v", info, err)
	}
	start(t, h, libraries, allsum, "version", "--nccl-lib", "/absent.so").exits(0).shows("/absent.so")
	start(t, h, libraries, "DOUBLE_FAULT=crash", allsum, "version").exits(0).shows("it crashed", "NCCL: NVML failed first")
	hung := start(t, h, libraries, "DOUBLE_FAULT=hang", allsum, "version", "--timeout-seconds", "5")
	hung.exits(0).shows("it gave no answer").leftNothing(h)
}
