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
	"github.com/allsum-go/allsum/internal/jobtest"
	"github.com/allsum-go/allsum/internal/need"
)

// NCCL keeps its settings for the life of a process, and needs a process for
// each rank on a GPU. So a test runs this binary again for each of its ranks.

// testEnv names the test that a child process is a rank of.
const testEnv = "ALLSUM_TEST_RANK_OF"

// A job is a test's ranks, on GPU 0.
type job struct {
	size    int
	env     []string
	victims []int // ranks that do not finish
}

// run calls body in a new process for each rank, and returns what they printed.
// In those processes it ends the test.
func (j job) run(t *testing.T, body func(t *testing.T)) []string {
	t.Helper()
	if os.Getenv(testEnv) == t.Name() {
		body(t)
		t.SkipNow()
	}
	if _, err := gpu.Count(); err != nil {
		need.MissingGPU(t, err)
	}
	host, port, _ := net.SplitHostPort(jobtest.FreeAddr(t))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	ranks, outputs := make([]*exec.Cmd, j.size), make([]bytes.Buffer, j.size)
	for r := range ranks {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.timeout=40s")
		cmd.Env = slices.Concat(os.Environ(), j.env, []string{
			testEnv + "=" + t.Name(), "RANK=" + strconv.Itoa(r), "WORLD_SIZE=" + strconv.Itoa(j.size),
			"MASTER_ADDR=" + host, "MASTER_PORT=" + port,
		})
		cmd.Stdout, cmd.Stderr = &outputs[r], &outputs[r]
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		ranks[r] = cmd
	}
	printed := make([]string, j.size)
	for r, cmd := range ranks {
		if !slices.Contains(j.victims, r) {
			if err := cmd.Wait(); err != nil {
				t.Errorf("rank %d: %v", r, err)
			}
			printed[r] = strings.TrimSuffix(outputs[r].String(), "PASS\n")
		}
	}
	cancel()
	for _, r := range j.victims {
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

// config returns this rank's place in its job, with the GPU open.
func config(t *testing.T) allsum.Config {
	t.Helper()
	cfg, err := allsum.FromEnv()
	must(t, err)
	cfg.Device, err = gpu.Open(0)
	must(t, err)
	cfg.Timeout = 30 * time.Second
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

func expect[T allsum.Elem](t *testing.T, a *allsum.Array[T], want ...T) {
	t.Helper()
	got := make([]T, a.Len())
	must(t, a.CopyTo(got))
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
