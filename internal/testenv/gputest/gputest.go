// Package gputest gives a test's child processes a GPU: the host's, or else a double.
//
// The double is a C++ library that stands in for CUDA's driver and NCCL, and for HIP
// and RCCL. Its memory is the host's, its streams are threads, and it runs the source
// of allsum's kernels. It shows that calls come in the right order, on the right
// device, between real processes. It chooses transports, logs and fails as NCCL's source
// does, and obeys the same settings. It says nothing about what hardware does.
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

	Model   = "DOUBLE_MODEL"    // the GPUs' name
	Buses   = "DOUBLE_BUSES"    // their bus ids, with commas; 0000:13:00.0, 0000:23:00.0 and so on by default
	StartMS = "DOUBLE_START_MS" // how long ncclCommInitRank takes

	// Local is the best that joins a host's GPUs: SHM (the default), P2P, or NVLS for an NVSwitch.
	Local = "DOUBLE_LOCAL"
	// Net is NCCL's name for the network between hosts: Socket (the default), IB, or a
	// plug-in's, such as IBext_v8, Libfabric or FasTrak. /GDRDMA after it adds GPUDirect.
	// Hosts are told apart by NCCL_HOSTID, or else by their names.
	Net = "DOUBLE_NET"
	// Gbit has the links' rates, as in gpus=50,0-1=100,3=10,net=10: between any two GPUs of
	// this host, between two given ones, to and from one, and to other hosts. The first and
	// the last have those defaults. If it is set, sends of 32 MiB or more take the time that the
	// rate gives, and move nothing. Rates above the defaults are not steady on a busy machine.
	Gbit = "DOUBLE_GBIT"
	// Broken names a part that fails when NCCL uses it, with NCCL's own words and retries:
	//
	//	nvls     NVLink SHARP; NCCL 2.27.3 to 2.28 go on without it
	//	imex     NVLink between hosts
	//	nvlink   P2P is refused between GPUs that have NVLinks
	//	p2p      P2P hangs, as with PCI ACS
	//	p2p-data P2P gets reductions wrong
	//	cgroup   P2P to a GPU that the process cannot see
	//	shm      /dev/shm is full
	//	numa     host memory from CUDA, as in some containers
	//	rdma     ibv_modify_qp times out, on any network but Socket
	//	memlock  ibv_reg_mr fails, likewise
	//	socket   no route to the other host
	Broken = "DOUBLE_BROKEN"
	// Health makes events show the time that copies and matrix products would take at fixed rates. It
	// names a fault of the second GPU, or is "good": slow, slow-memory, slow-link, memory-bit, tensor-bit,
	// link-bit, crash, hang, error, or old for one without bfloat16.
	Health = "DOUBLE_HEALTH"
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
	return install(t, "libcuda.so.1", "libnccl.so.2")
}

// DoubleAMD is Double for HIP and RCCL.
func DoubleAMD(t testing.TB) []string {
	t.Helper()
	return install(t, "libamdhip64.so.6", "librccl.so.1")
}

// install puts the double into a new directory, under the given names.
func install(t testing.TB, names ...string) []string {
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
	for _, name := range names {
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
