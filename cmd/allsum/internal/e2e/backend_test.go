package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
	"github.com/allsum-go/allsum/internal/testenv/wheeltest"
)

// These tests have allsum as PyTorch's backend. Those of the backend itself are in python/.

// onBackend returns the variables that make a script for Gloo use allsum.
func onBackend(t *testing.T) []string {
	return []string{"PYTHONPATH=" + wheeltest.Dir(t), "ALLSUM_REPLACE=gloo"}
}

func trainOnBackend(t *testing.T, ranks int, flags, args string) *training {
	t.Helper()
	return train(t, ranks, flags+" -x "+strings.Join(onBackend(t), " -x "), args)
}

func TestWatchSeesTheBackendsCalls(t *testing.T) {
	t.Parallel()
	tr := trainOnBackend(t, 3, soon, "ddp gil --culprit 2").interruptAfter("in load_batch <- faulty.py")
	tr.failsBy("job.stuck-rank", "ranks 0,1 wait for it in all_reduce #", 2)
}

func TestWatchSeesTheBackendsMessages(t *testing.T) {
	t.Parallel()
	tr := trainOnBackend(t, 4, soon, "groups receive-first --culprit 0").interruptAfter("wait for each other")
	tr.failsBy("job.deadlock", "rank 1 waits in recv from rank 0 (256 x float32, default group), at faulty.py:", 0, 1, 2, 3)
}

func TestWatchNamesAStragglerOnTheBackend(t *testing.T) {
	t.Parallel()
	tr := trainOnBackend(t, 3, "", "loop slow --culprit 2 --work 0.1 --slowdown 4 --steps 1000")
	tr.interruptAfter("keeps arriving last").warnsOf("job.straggler", 2)
}

func TestRunReportsTheBackendsVerdict(t *testing.T) {
	t.Parallel()
	tr := trainOnBackend(t, 3, "", "loop type").exits(1, "allsum.CollectiveError: rank 1 is at fault")
	tr.failsBy("job.mismatch", "rank 1 on a called allreduce(sum, 1024 x int32) at faulty.py:", 1)
}

func TestRunNamesARankThatLeavesTheBackendEarly(t *testing.T) {
	t.Parallel()
	trainOnBackend(t, 3, "", "loop leave").exits(1).failsBy("job.stuck-rank", "the same number of steps", 1)
}

func TestRunNamesACrashOnTheBackend(t *testing.T) {
	t.Parallel()
	trainOnBackend(t, 3, "", "loop raise --culprit 2").exits(1).failsBy("job.crashed", "ValueError: bad batch", 2)
}

func TestWatchFindsNothingInAHealthyJobOnTheBackend(t *testing.T) {
	t.Parallel()
	job := trainOnBackend(t, 4, "", "groups --work 0.5").exits(0).report()
	if job.Status != report.Passed || len(job.Findings)+len(job.NotSeen) > 0 {
		t.Errorf("got %+v", job)
	}
}

func TestStatusShowsTheBackendsJobOnceUnderAnyLauncher(t *testing.T) {
	t.Parallel()
	python, script := need.Peer(t, "torch", "python"), absolute(t, "testdata/faulty.py")
	for _, launcher := range [][]string{{python, "-m", "torch.distributed.run"}, {"PYTHON_EXEC=" + python, allsum, "run"}} {
		host := netns.New(t, 1).Hosts[0]
		p := start(t, host, slices.Concat(onBackend(t), launcher, []string{"--nproc-per-node=2", "--master-port=29500", script, "loop", "stuck"})...)
		p.awaitMatch("fault at")
		var view struct {
			Jobs []struct {
				Culprits []int
				Findings []report.Finding
			}
		}
		p.await("a culprit", func() bool {
			err := json.Unmarshal([]byte(status(t, host, "--json").exits(0).stdout.String()), &view)
			return err == nil && len(view.Jobs[0].Culprits) > 0
		})
		if job := view.Jobs[0]; len(view.Jobs) != 1 || !slices.Equal(job.Culprits, []int{1}) || !strings.Contains(job.Findings[0].Message, "faulty.py:") {
			t.Errorf("under %q: %+v", launcher, view.Jobs)
		}
		p.signal(syscall.SIGTERM)
		<-p.exited
	}
}

// None of the ranks calls destroy_process_group.
func TestBackendAtExit(t *testing.T) {
	t.Parallel()
	script := write(t, filepath.Join(t.TempDir(), "t.py"), `
import sys, torch, torch.distributed as dist
dist.init_process_group("allsum")
rank = dist.get_rank()
try:
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    exec(sys.argv[1])
except dist.DistBackendError as error:
    print(error)
    raise
`)
	job := func(code string) *process {
		return start(t, nil, "PYTHONPATH="+wheeltest.Dir(t), "PYTHON_EXEC="+need.Peer(t, "torch", "python"),
			allsum, "run", "--nproc-per-node=2", script, code)
	}
	job("dist.irecv(torch.ones(1))").exits(0).prints()
	job("dist.broadcast(torch.ones(1), rank)").exits(1, "the root differs")
	job("dist.barrier() if rank else 1 / 0").exits(1).matches("aborted by rank 0 on .*: ZeroDivisionError: division by zero")
}

func TestShareGPUs(t *testing.T) {
	t.Parallel()
	const show = `echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES $ALLSUM_SHARE_GPUS $NCCL_HOSTID`
	two := append(gputest.Double(t), gputest.GPUs+"=2")
	run(t, nil, "--share-gpus --nproc-per-node 3", show, two...).exits(0, "3 ranks share 2 GPUs", "LOCAL_RANK=0").
		prints("0 0 0 1 allsum-rank-0", "1 0 1 1 allsum-rank-1", "2 0 0 1 allsum-rank-2")
	run(t, nil, "--share-gpus --nproc-per-node 2", show, append(two, "CUDA_VISIBLE_DEVICES=1,0")...).
		exits(0, "a GPU of its own").prints("0 0 1 1", "1 0 0 1")
	run(t, nil, "--share-gpus", show, append(two, "CUDA_VISIBLE_DEVICES=")...).exits(1, "--share-gpus: ").prints()
}
