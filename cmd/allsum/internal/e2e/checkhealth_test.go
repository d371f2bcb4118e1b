package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
)

// underLoad is --gpu-health on three H100, with little memory.
func underLoad(flags string, variables ...string) machineCase {
	return machineCase{
		machine: alike(hosttest.H100), ranks: 3, flags: "--gpu-health " + flags,
		plant: sets(slices.Concat([]string{gputest.Health + "=good", gputest.Memory + "=20000000"}, variables)...),
	}
}

func TestHealthyGPUsPassUnderLoad(t *testing.T) {
	t.Parallel()
	v := underLoad("", "DOUBLE_FAULT=others_xid").run(t, machineLibraries(t), 0)
	v.findsOnly(0)
	if len(v.GPUHealth) != 3 {
		t.Fatalf("got %+v", v.GPUHealth)
	}
	for i, g := range v.GPUHealth {
		if g.Index != i || g.VerifiedBytes < 18e6 || int(g.MemoryGB+5)/10 != 300 || g.UploadGB != 50 || g.TFLOPS == 0 || len(g.NotTested) > 0 || g.Watts != 390 {
			t.Errorf("got %+v", g)
		}
	}
}

func TestRanksThatShareAGPUTestItOnce(t *testing.T) {
	t.Parallel()
	c := underLoad("", "CUDA_VISIBLE_DEVICES=5", gputest.Memory+"=40000000")
	v := c.run(t, machineLibraries(t), 1) // for the idle GPUs
	if g := v.GPUHealth; len(g) != 1 || g[0].Index != 5 || len(g[0].Ranks) != 3 {
		t.Errorf("got %+v", g)
	}
	if !slices.Contains(v.NotTested, "the speed of a GPU that has no peer of its model on a") {
		t.Errorf("not tested: %q", v.NotTested)
	}
}

func TestFaultsUnderLoadNameTheGPU(t *testing.T) {
	t.Parallel()
	libraries := machineLibraries(t)
	for fault, c := range map[string]struct{ want, phrase string }{
		"DOUBLE_HEALTH=memory-bit":            {"error gpu.wrong", "its memory had wrong bits 0x20 in 1 of"},
		"DOUBLE_HEALTH=tensor-bit":            {"error gpu.wrong", "in 1 of 1280 results, on multiprocessor 2"},
		"DOUBLE_HEALTH=link-bit":              {"error gpu.wrong", "and the host's memory had wrong bits"},
		"DOUBLE_HEALTH=slow":                  {"error gpu.slow", "TFLOP/s, where its peers have"},
		"DOUBLE_HEALTH=slow-memory":           {"error gpu.slow", "2000 GB/s in memory, where its peers have 3000"},
		"DOUBLE_HEALTH=slow-link":             {"warning gpu.slow-host-link", "25.0 GB/s from the host, where its peers have 50.0"},
		"DOUBLE_HEALTH=crash":                 {"error gpu.failed", "its process ended while computing at full power"},
		"DOUBLE_HEALTH=error":                 {"error gpu.failed", "it failed while computing at full power: cuLaunchKernel"},
		"DOUBLE_FAULT=xid":                    {"error gpu.xid", "Xid 94 under load"},
		"DOUBLE_FAULT=uncorrected_under_load": {"error gpu.memory-errors", "ECC could not correct 3 errors"},
		"DOUBLE_FAULT=corrected_under_load":   {"warning gpu.corrected-errors", "3 errors under load"},
		"DOUBLE_FAULT=hot_under_load":         {"warning gpu.throttled", "slowed by heat"},
		"DOUBLE_FAULT=low_limit":              {"warning gpu.power-limit", "400 W, where others have 700 W"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			v := underLoad("", fault).run(t, libraries, 1)
			v.tells(c.want+" [a]", "GPU 1 of a (0000:23:00.0, serial 1654123012341): ", c.phrase).findsOnly(1)
			if ranks := v.Findings[0].Ranks; !slices.Equal(ranks, []int{1}) {
				t.Errorf("it names the ranks %v", ranks)
			}
		})
	}
}

func TestGPUWithoutTimeIsNoPassAndNoCulprit(t *testing.T) {
	t.Parallel()
	underLoad("--timeout-seconds 25", gputest.Health+"=hang").run(t, machineLibraries(t), 1).
		tells("error gpu.not-tested []", "GPU 1 of a", "ended while it was computing at full power").findsOnly(1)
}

func TestOldDriverIsNoFaultOfTheGPU(t *testing.T) {
	t.Parallel()
	underLoad("", gputest.Fail+"=cuModuleLoadDataEx=222").run(t, machineLibraries(t), 1).
		tells("error gpu.not-tested []", "the driver is too old").findsOnly(1)
}

func TestOldGPUHasOnlyItsMemoryTested(t *testing.T) {
	t.Parallel()
	v := underLoad("", gputest.Health+"=old").run(t, machineLibraries(t), 0)
	if v.GPUHealth[1].VerifiedBytes == 0 || !slices.Contains(v.NotTested, "the tensor cores (the test needs Ampere or later) on a") {
		t.Errorf("got %+v; not tested: %q", v.GPUHealth[1], v.NotTested)
	}
}

func TestRedactionHidesSerialNumbers(t *testing.T) {
	t.Parallel()
	v := underLoad("--redact", gputest.Health+"=slow").run(t, machineLibraries(t), 1)
	serial := v.GPUHealth[1].Serial
	if message := v.Findings[0].Message; !strings.HasPrefix(serial, "secret") || !strings.Contains(message, "serial "+serial+")") {
		t.Errorf("the serial number is %q, and the finding says %q", serial, message)
	}
}

func TestGPUHealthNeedsAGPU(t *testing.T) {
	t.Parallel()
	v := check(t, nil, "--gpu-health --json", noGPU).exits(2).checkReport()
	if fix := v.Findings[0].Fix; strings.Contains(fix, "--backend cpu") {
		t.Errorf("the fix is %q, but that flag is refused", fix)
	}
}

func TestAMDIsNotTestedUnderLoad(t *testing.T) {
	t.Parallel()
	v := machineCase{machine: alike(hosttest.MI300X), ranks: 2, flags: "--gpu-health"}.run(t, machineLibraries(t), 0)
	if !slices.Contains(v.NotTested, "the GPUs under load") {
		t.Errorf("not tested: %q", v.NotTested)
	}
}
