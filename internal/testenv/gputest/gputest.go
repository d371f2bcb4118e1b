// Package gputest gives a test's child processes a GPU: the host's, or else a double.
//
// The double is a C++ library that stands in for CUDA's driver and NCCL, and for HIP
// and RCCL. Its memory is the host's, its streams are threads, and it runs the source
// of allsum's kernels. It shows that calls come in the right order, on the right
// device, between real processes. It says nothing about what hardware does.
package gputest

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// The variables that the double reads.
const (
	dirVariable = "DOUBLE_DIR"     // where NCCL's ranks write their messages
	GPUs        = "DOUBLE_GPUS"    // how many the host has; 1 by default
	Memory      = "DOUBLE_MEMORY"  // the bytes that a process can allocate
	Fail        = "DOUBLE_FAIL"    // a function of CUDA's and its result, as in cuInit=802
	Corrupt     = "DOUBLE_CORRUPT" // a byte that NCCL gets wrong in a reduction; it may be the one after the last
	Version     = "DOUBLE_VERSION" // NCCL's, as in 22809
)

// IsDouble reports whether this process was given the double.
func IsDouble() bool { return os.Getenv(dirVariable) != "" }

// Real ends the test unless the host has a GPU.
func Real(t testing.TB) {
	t.Helper()
	if _, err := gpu.Count(); err != nil {
		need.MissingGPU(t, err)
	}
}

// Any returns no variables if the host has a GPU, and otherwise those of Double,
// unless a GPU is required.
func Any(t testing.TB) []string {
	t.Helper()
	if _, err := gpu.Count(); err == nil || need.GPURequired() {
		Real(t)
		return nil
	}
	return Double(t)
}

var built struct {
	sync.Mutex
	library []byte
}

// Double returns the variables that make a process load the double.
func Double(t testing.TB) []string {
	t.Helper()
	if err := dl.Supported(); err != nil {
		t.Skip(err)
	}
	if need.GPURequired() {
		t.Skip("a run on hardware leaves out the double")
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "double.so")
	build(t, path)
	for _, name := range []string{"libcuda.so.1", "libnccl.so.2", "libamdhip64.so.6", "librccl.so.1"} {
		if err := os.Symlink(path, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return []string{dirVariable + "=" + dir, "LD_LIBRARY_PATH=" + dir, "NCCL_HOME=", "ROCM_PATH="}
}

func build(t testing.TB, path string) {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if built.library != nil {
		if err := os.WriteFile(path, built.library, 0o755); err != nil {
			t.Fatal(err)
		}
		return
	}
	cxx := exec.Command(need.Program(t, "g++"),
		"-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-pthread", "-o", path, "testdata/double.cc")
	cxx.Dir = need.SourceFile(t, "internal/testenv/gputest")
	out, err := cxx.CombinedOutput()
	if err == nil {
		built.library, err = os.ReadFile(path)
	}
	if err != nil {
		t.Fatalf("building the double: %v\n%s", err, out)
	}
}
