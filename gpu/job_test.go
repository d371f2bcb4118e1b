package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// NCCL keeps its settings for the life of a process, and needs a process for
// each rank on a GPU. So a test runs this binary again for each of its ranks.

// testEnv names the test that a child process is a rank of.
const testEnv = "ALLSUM_TEST_RANK_OF"

// A job is a test's ranks, on GPU 0.
type job struct {
	size     int
	env      []string
	culprits []int // the ranks that are killed or stopped, and so do not finish
	ipc      bool  // the ranks may use CUDA IPC, and not only NCCL

	hardware bool // it needs a real GPU
	double   bool // it needs the double

	// adjust, if not nil, changes a rank's command before it starts.
	adjust func(rank int, cmd *exec.Cmd)
}

// ipcEnv is set for the ranks of a job that may use CUDA IPC.
const ipcEnv = "ALLSUM_TEST_IPC"

// runWithNCCLAndIPC runs a job through NCCL, and again with CUDA IPC.
func (j job) runWithNCCLAndIPC(t *testing.T, body func(t *testing.T)) {
	t.Run("nccl", func(t *testing.T) { j.run(t, body) })
	j.ipc = true
	t.Run("ipc", func(t *testing.T) { j.run(t, body) })
}

// gpuEnv returns the variables that give the ranks a GPU.
func (j job) gpuEnv(t *testing.T) (env []string) {
	t.Helper()
	switch {
	case j.hardware:
		gputest.Real(t)
	case j.double:
		env = gputest.Double(t)
	default:
		env = gputest.Any(t)
	}
	if j.ipc {
		env = append(env, ipcEnv+"=1")
	}
	return env
}

// run calls body in a new process for each rank, and returns what they printed.
// In those processes it ends the test.
func (j job) run(t *testing.T, body func(t *testing.T)) []string {
	t.Helper()
	if os.Getenv(testEnv) == t.Name() {
		body(t)
		t.SkipNow()
	}
	env := j.gpuEnv(t)
	host, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()

	ranks, outputs := make([]*exec.Cmd, j.size), make([]bytes.Buffer, j.size)
	for r := range ranks {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.timeout=80s")
		cmd.Env = slices.Concat(os.Environ(), env, j.env, []string{
			testEnv + "=" + t.Name(), "RANK=" + strconv.Itoa(r), "WORLD_SIZE=" + strconv.Itoa(j.size),
			"MASTER_ADDR=" + host, "MASTER_PORT=" + port,
		})
		cmd.Stdout = &outputs[r]
		cmd.Stderr = &outputs[r]
		if j.adjust != nil {
			j.adjust(r, cmd)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		ranks[r] = cmd
	}
	printed := make([]string, j.size)
	for r, cmd := range ranks {
		if !slices.Contains(j.culprits, r) {
			if err := cmd.Wait(); err != nil {
				t.Errorf("rank %d: %v", r, err)
			}
			printed[r] = strings.TrimSuffix(outputs[r].String(), "PASS\n")
		}
	}
	cancel()
	for _, r := range j.culprits {
		_ = ranks[r].Wait()
	}
	for r, text := range printed {
		if text != "" && (t.Failed() || len(text) < 1000) {
			t.Logf("rank %d: %s", r, text)
		}
	}
	return printed
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// config returns this rank's configuration, with the GPU open.
func config(t *testing.T, opts ...gpu.Option) allsum.Config {
	t.Helper()
	cfg, err := allsum.FromEnv()
	must(t, err)
	if os.Getenv(ipcEnv) == "" {
		opts = append(opts, gpu.WithOnlyNCCL())
	}
	cfg.Device, err = gpu.Open(0, opts...)
	must(t, err)
	cfg.Timeout = 60 * time.Second
	return cfg
}

func join(t *testing.T, cfg allsum.Config) *allsum.Group {
	t.Helper()
	g, err := allsum.Join(t.Context(), cfg)
	must(t, err)
	return g
}

func array[T allsum.Elem](t *testing.T, g *allsum.Group, values ...T) *allsum.Array[T] {
	t.Helper()
	a, err := allsum.Alloc[T](g, len(values))
	must(t, err)
	must(t, a.CopyFrom(values))
	return a
}

func zeros[T allsum.Elem](t *testing.T, g *allsum.Group, n int) *allsum.Array[T] {
	t.Helper()
	a, err := allsum.Alloc[T](g, n)
	must(t, err)
	return a
}

// wantArgumentError fails the test unless err is an ErrArgument with some text in it.
func wantArgumentError(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, allsum.ErrArgument) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a bad argument with %q", err, text)
	}
}

func expect[T allsum.Elem](t *testing.T, a *allsum.Array[T], want ...T) {
	t.Helper()
	got := make([]T, a.Len())
	must(t, a.CopyTo(got))
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
