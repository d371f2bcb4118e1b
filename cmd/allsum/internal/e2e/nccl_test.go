package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// twoNCCLHosts returns a function that checks two hosts with one GPU each. Its
// variables are for both, and then for the second alone.
func twoNCCLHosts(t *testing.T) func(code int, flags string, both []string, second ...string) checkReport {
	if testing.Short() {
		t.Skip("-short leaves out the double")
	}
	hosts := netns.New(t, 2).Hosts
	double := append(gputest.Double(t), "CUDA_VISIBLE_DEVICES=0")
	return func(code int, flags string, both []string, second ...string) checkReport {
		t.Helper()
		return checkEach(t, hosts, code, "--backend nccl "+flags, slices.Concat(double, both), slices.Concat(double, both, second))
	}
}

// fourGPUs checks one host with four GPUs. Variables are split at spaces.
func fourGPUs(t *testing.T, code int, variables, flags string) checkReport {
	t.Helper()
	return onDouble(t, gputest.GPUs+"=4 "+variables+" "+smallCheck+" --nproc-per-node 4 "+flags).exits(code).checkReport()
}

func (v checkReport) lacks(phrases ...string) checkReport {
	v.t.Helper()
	for _, f := range v.Findings {
		for _, phrase := range phrases {
			if strings.Contains(f.Summary+f.Message+f.Fix, phrase) {
				v.t.Errorf("%q is in %+v", phrase, f)
			}
		}
	}
	return v
}

func TestRDMAThroughAPluginCounts(t *testing.T) {
	t.Parallel()
	check := twoNCCLHosts(t)
	const flags = "--strict --require-transport rdma"
	for _, network := range []string{"NCCL RDMA Plugin v10", "Libfabric", "FasTrak"} {
		if v := check(0, flags, []string{gputest.Net + "=" + network + "/GDRDMA"}); slices.Contains(v.NotTested, "RDMA") {
			t.Errorf("through %s, not tested: %q", network, v.NotTested)
		}
	}
	check(1, flags, []string{gputest.Net + "=Libfabric", "FI_PROVIDER=tcp"}).tells("error require.transport []", "nccl/socket")
	check(0, flags, []string{gputest.Net + "=IB/GDRDMA", "NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=GRAPH"})
}

func TestGPUDirectIsJudgedByNCCLsLog(t *testing.T) {
	t.Parallel()
	check := twoNCCLHosts(t)
	check(0, "", []string{gputest.Net + "=IBext_v8/GDRDMA"}, gputest.Net+"=IBext_v8").tells("warning rdma.no-gpudirect [b]").findsOnly(1)
	check(0, "--strict", []string{gputest.Net + "=NCCL RDMA Plugin v10", gputest.Model + "=NVIDIA GB10"})
}

func TestBrokenFabricIsNamedInNCCLsWords(t *testing.T) {
	t.Parallel()
	check := twoNCCLHosts(t)
	// With NCCL's own number of retries, these sleeps would outlast the test's share of the time.
	check(1, "--timeout-seconds 40", []string{gputest.Net + "=IBext_v8/GDRDMA", gputest.Broken + "=rdma", "NCCL_IB_MQP_RETRY_SLEEP_MSEC=35"}).
		tells("error nccl.failed []", "ibv_modify_qp failed with 110", "NCCL_IB_GID_INDEX", "export NCCL_NET=Socket (tested").
		lacks("allow TCP", "to rank 0").findsOnly(1)
	check(1, "", []string{gputest.Net + "=Libfabric/GDRDMA"}, gputest.Broken+"=memlock").
		tells("error nccl.failed [b]", "ibv_reg_mr", "ulimit -l", "export NCCL_NET=Socket (tested").findsOnly(1)
	check(1, "", nil, "NCCL_NET=gIB").tells("error nccl.failed [b]", "unset NCCL_NET")
}

func TestNCCLsErrorsGetTheirFixAndATestedSetting(t *testing.T) {
	t.Parallel()
	for variables, phrases := range map[string][]string{
		"nvls DOUBLE_LOCAL=NVLS DOUBLE_VERSION=23007": {"Fabric Manager or NVSwitches", "fabric manager", "export NCCL_NVLS_ENABLE=0 (tested"},
		"nvls DOUBLE_LOCAL=NVLS DOUBLE_VERSION=21805": {"nvls.cc", "fabric manager", "export NCCL_NVLS_ENABLE=0 (tested"},
		"imex DOUBLE_LOCAL=NVLS":                      {"nvidia-imex", "export NCCL_MNNVL_ENABLE=0 (tested"},
		"nvlink DOUBLE_LOCAL=NVLS":                    {"nvidia-smi nvlink", "export NCCL_P2P_DISABLE=1 (tested"},
		"numa":                                        {"SYS_NICE", "export NCCL_CUMEM_HOST_ENABLE=0 (tested"},
		"shm":                                         {"--shm-size", "export NCCL_SHM_DISABLE=1 (tested"},
	} {
		v := fourGPUs(t, 1, gputest.Broken+"="+variables, "")
		v.tells("error nccl.failed ["+v.Hosts[0].Name+"]", phrases...).findsOnly(1)
	}
}

func TestNVLSThatNCCLGivesUpIsAWarning(t *testing.T) {
	t.Parallel()
	v := fourGPUs(t, 0, "DOUBLE_BROKEN=nvls DOUBLE_LOCAL=NVLS", "")
	v.tells("warning gpu.nvls-failed ["+v.Hosts[0].Name+"]", "Failed to bind", "fabric manager").findsOnly(1)
}

func TestTasksThatSeeOneGPUAreToldToShare(t *testing.T) {
	t.Parallel()
	script := "CUDA_VISIBLE_DEVICES=$RANK exec " + strings.Replace(smallCheck, "allsum", allsum, 1)
	run(t, nil, "--nproc-per-node 2", script, append(gputest.Double(t), "DOUBLE_GPUS=2", "DOUBLE_LOCAL=P2P", "DOUBLE_BROKEN=cgroup")...).
		exits(1).matches(`"nccl.failed"`, `--gpus-per-node and not --gpus-per-task`).checkReport().lacks("IOMMU", "LOCAL_RANK").findsOnly(1)
}

func TestSlowStartLeavesAFallbackItsTime(t *testing.T) {
	t.Parallel()
	// An even share of the time would be too short for the start.
	v := fourGPUs(t, 1, "DOUBLE_BROKEN=p2p DOUBLE_LOCAL=P2P DOUBLE_START_MS=4000", "--timeout-seconds 38")
	v.tells("error call.timeout []", "export NCCL_P2P_DISABLE=1 (tested").lacks("NCCL_SHM_DISABLE", "firewalls")
}

func TestFallbackThatRanOutOfTimeProvesNothing(t *testing.T) {
	t.Parallel()
	fourGPUs(t, 1, "DOUBLE_START_MS=600000", "--timeout-seconds 10").
		tells("error call.timeout []", "NCCL had not finished starting", "not tested to the end", "raise --timeout-seconds").lacks("also fails")
}

func TestWrongDataFromGPUToGPUIsTracedToP2P(t *testing.T) {
	t.Parallel()
	v := fourGPUs(t, 3, "DOUBLE_BROKEN=p2p-data DOUBLE_LOCAL=P2P", "")
	if f := v.Findings[0]; strings.Contains(f.Summary, "passes") || !strings.Contains(f.Message, "passed once with NCCL_P2P_DISABLE=1") || !strings.Contains(f.Fix, "IOMMU") {
		t.Errorf("got %+v", f)
	}
}

func TestCheckTestsTheUsersInterfaceForNCCL(t *testing.T) {
	t.Parallel()
	const flags = " --nproc-per-node 1 --interface lo"
	onDouble(t, "NCCL_DEBUG=INFO NCCL_SOCKET_IFNAME=ib0 "+smallCheck+flags).exits(0, "NCCL_SOCKET_IFNAME set by environment to ib0")
	onDouble(t, "NCCL_DEBUG=INFO "+smallCheck+flags).exits(0, "NCCL_SOCKET_IFNAME set by environment to lo")
}

func TestMIGInstancesAreGPUsOfTheirOwn(t *testing.T) {
	t.Parallel()
	const oneCard = gputest.GPUs + "=2 " + gputest.Buses + "=0000:13:00.0,0000:13:00.0 "
	onDouble(t, oneCard+smallCheck+" --nproc-per-node 2 --require-gpus 2 --strict").exits(0).matches(`cases on 2 GPUs, 0 wrong elements"`)
}

func TestWithheldGPUsAreAskedForInEveryLauncher(t *testing.T) {
	t.Parallel()
	v := fourGPUs(t, 2, gputest.Fail+"=cuInit=100", "")
	v.tells("error gpu.unavailable ["+v.Hosts[0].Name+"]", "--gpus-per-node", "nvidia.com/gpu", "--backend cpu")
}
