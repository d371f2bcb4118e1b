// These tests run the programs in testdata on the installed wheel. Those of allsum run
// and allsum status with the wheel are in cmd/allsum/internal/e2e.
package python_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
	"github.com/allsum-go/allsum/internal/testenv/wheeltest"
)

func TestMain(m *testing.M) {
	defer wheeltest.Remove()
	m.Run()
}

// oldestAndNewest are the environments with PyTorch 2.10 on Python 3.10, and with the newest PyTorch.
var oldestAndNewest = []string{"torch-oldest", "torch-newest"}

// run runs a program in a new directory, on a test host or with a nil host on this machine. It logs the output.
func run(t *testing.T, host *netns.Host, env []string, program string, args ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute) // decides only how long a broken test takes
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	if host != nil {
		cmd = host.Command(ctx, program, args...)
	}
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "TMPDIR=" + cmd.Dir, "PYTHONPATH=" + wheeltest.Dir(t),
		"PYTHONDONTWRITEBYTECODE=1", "PYTHONWARNINGS=ignore", "CUDA_VISIBLE_DEVICES=",
	}, env...)
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.CombinedOutput()
	t.Log(string(out))
	if err != nil {
		t.Errorf("%s %s: %v", filepath.Base(program), strings.Join(args, " "), err)
	}
}

func script(t *testing.T, name string) string { return need.SourceFile(t, "python/testdata/"+name) }

func inEach(t *testing.T, environments []string, test func(t *testing.T, python string)) {
	for _, name := range environments {
		t.Run(name, func(t *testing.T) {
			python := need.Peer(t, name, "python")
			wheeltest.Dir(t)
			test(t, python)
		})
	}
}

// PyTorch 2.13 has renamed the methods, and 2.14 calls more of them from C++.
func TestCalls(t *testing.T) {
	inEach(t, append(oldestAndNewest, "torch"), func(t *testing.T, python string) { run(t, nil, nil, python, script(t, "calls.py")) })
}

func TestFailures(t *testing.T) {
	inEach(t, oldestAndNewest, func(t *testing.T, python string) { run(t, nil, nil, python, script(t, "failures.py")) })
}

func TestReplacingGloo(t *testing.T) {
	inEach(t, oldestAndNewest, func(t *testing.T, python string) {
		run(t, nil, []string{"ALLSUM_REPLACE=gloo"}, python, script(t, "replace.py"))
	})
}

func TestInstallingChangesNothingElse(t *testing.T) {
	inEach(t, oldestAndNewest, func(t *testing.T, python string) { run(t, nil, nil, python, script(t, "unused.py")) })
}

// A run takes minutes, so each version has one size of group.
func TestPyTorchsOwnTests(t *testing.T) {
	for i, ranks := range []string{"4", "8"} {
		inEach(t, oldestAndNewest[i:i+1], func(t *testing.T, python string) { run(t, nil, nil, python, script(t, "suite.py"), ranks) })
	}
}

func TestTrainingOnTwoHosts(t *testing.T) {
	inEach(t, oldestAndNewest, func(t *testing.T, python string) {
		allsum, training, checkpoints := wheeltest.Dir(t)+"/bin/allsum", script(t, "training.py"), t.TempDir()
		var nodes sync.WaitGroup
		for node, host := range netns.New(t, 2).Hosts {
			nodes.Go(func() {
				run(t, host, []string{"PYTHON_EXEC=" + python}, allsum, "run", "--nnodes=2", "--master-addr=a",
					"--node-rank="+strconv.Itoa(node), "--nproc-per-node=2", training, "allsum", checkpoints)
			})
		}
		nodes.Wait()
	})
}

func TestSharedGPUOnTheDouble(t *testing.T) {
	inEach(t, oldestAndNewest, func(t *testing.T, python string) {
		env := append(gputest.Double(t), "CUDA_VISIBLE_DEVICES=0", "ALLSUM_SHARE_GPUS=1")
		run(t, nil, env, python, script(t, "double.py"))
	})
}
