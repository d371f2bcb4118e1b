package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

// onDouble starts a command whose GPUs are doubles. Variables may come before it.
func onDouble(t *testing.T, command string) *process {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the double")
	}
	words := strings.Fields(command)
	words[slices.Index(words, "allsum")] = allsum
	return start(t, nil, append(gputest.Double(t), words...)...)
}

const smallCheck = "allsum check --backend nccl --tensor-elements 1000 --json"

func TestCheckVerifiesBothPathsOfASharedGPU(t *testing.T) {
	t.Parallel()
	onDouble(t, smallCheck+" --nproc-per-node 3").exits(0).
		matches(`cases on 1 GPU, 0 wrong elements; \d+ cases through CUDA IPC, 0 wrong elements`, `"cuda-ipc"`, `"nccl/socket"`)
	onDouble(t, gputest.Fail+"=cuIpcGetMemHandle=801 "+smallCheck+" --nproc-per-node 2").exits(0).matches(`0 wrong elements; no CUDA IPC`)
	onDouble(t, gputest.Fail+"=cuLaunchKernel=719 "+smallCheck+" --nproc-per-node 2").exits(1).matches(`"gpu.ipc-failed"`, `cuLaunchKernel`)
}

// The double fails any call that is made on another GPU than its memory's or its stream's.
func TestEachRankTakesItsOwnGPU(t *testing.T) {
	t.Parallel()
	const four = gputest.GPUs + "=4 "
	onDouble(t, four+smallCheck+" --nproc-per-node 4 --require-gpus 4").exits(0).matches(`cases on 4 GPUs, 0 wrong elements"`)
	onDouble(t, four+"CUDA_VISIBLE_DEVICES=3,1 allsum bench all_gather --backend nccl -g 3 -b 1K -e 1K").exits(0).
		matches(`Rank +0 .* device +0 \[0000:43:00\]`, `Rank +1 .* device +1 \[0000:23:00\]`, `Rank +2 .* device +0 \[0000:43:00\]`)

	// As under Slurm's --gpus-per-task, each rank sees one GPU, or some see the same.
	tasks := func(visible string) *process {
		return run(t, nil, "--nproc-per-node 3", fmt.Sprintf("CUDA_VISIBLE_DEVICES=%s exec %s", visible, strings.Replace(smallCheck, "allsum", allsum, 1)),
			append(gputest.Double(t), strings.TrimSpace(four))...)
	}
	if p := tasks("$RANK").exits(0).matches(`cases on 3 GPUs, 0 wrong elements"`); strings.Contains(p.stdout.String(), "gpu.idle") {
		t.Error("ranks with a GPU each were warned of sharing")
	}
	tasks("$((RANK % 2)),$((RANK / 2)),3").exits(0).matches(`"gpu.idle"`, `3 ranks use 2 of 3 GPUs`)
}

func TestBenchOnAStream(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{
		"all_reduce --backend nccl -m 3 -I 1", "alltoallv -G 2 --percentiles", "hypercube -G 2 -R 1", "sendrecv -R 1 -z 1", "broadcast -d f8e4m3 -z 2",
	} {
		onDouble(t, "allsum bench -g 2 -b 8 -e 64K -f 64 -n 3 "+flags).exits(0).matches(`nccl 2\.28\.9`, `Transports.*nccl/socket`, `Out of bounds values : 0 OK`)
	}
	onDouble(t, gputest.Corrupt+"=5000 allsum bench all_reduce -g 2 -b 1K -e 64K -f 64 -G 1").exits(3).matches(`Out of bounds values : 2 FAILED`)
}

func TestGPUErrorsSayWhatToDo(t *testing.T) {
	t.Parallel()
	for setting, phrase := range map[string]string{
		gputest.Fail + "=cuDriverGetVersion=34": "stub, not a driver",
		gputest.Fail + "=cuInit=100":            "docker run --gpus all",
		gputest.Fail + "=cuInit=802":            "systemctl status nvidia-fabricmanager",
		gputest.Fail + "=cuInit=803":            "upgrade without a reboot",
		"CUDA_VISIBLE_DEVICES=7":                `CUDA_VISIBLE_DEVICES is "7"`,
		gputest.Version + "=20905":              "the oldest supported is 2.10.0",
	} {
		onDouble(t, setting+" allsum bench reduce -g 1 --backend nccl").exits(2, phrase)
	}
	onDouble(t, gputest.Memory+"=3000000 "+smallCheck+" --nproc-per-node 1 --tensor-elements 1000000").exits(1).
		matches("2 of its 2 MiB are free.*out of memory.*`nvidia-smi` shows who")
	run(t, nil, "--nproc-per-node 3", gputest.Version+"=2280$((RANK % 2)) exec "+strings.Replace(smallCheck, "allsum", allsum, 1), gputest.Double(t)...).
		exits(1).matches(`rank 1 .*has NCCL 2\.28\.1, from .*, and others have NCCL 2\.28\.0`)
}

func TestLinksBetweenGPUsAreMeasured(t *testing.T) {
	t.Parallel()
	const host = gputest.GPUs + "=4 " + gputest.Local + "=NVLS "
	onDouble(t, host+gputest.Gbit+"=gpus=50 "+smallCheck+" --nproc-per-node 4 --links").exits(0).matches(`"nccl/nvls"`, `"nccl/p2p"`, `between GPUs: 12`)
}
