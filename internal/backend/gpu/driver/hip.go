package driver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// hipNames are the runtime's file names, newest first. PyTorch's wheels use the last.
var hipNames = []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"}

const noAMDDevice = "HIP sees no GPU; the user must be able to open /dev/kfd and /dev/dri, " +
	"as in the group render, and a job gets only the GPUs that it asks for: `srun --gpus-per-node`, " +
	"amd.com/gpu in a pod's limits, or `docker run --device /dev/kfd --device /dev/dri`"

var hipAdvice = map[int32]string{
	outOfMemory: "`rocm-smi --showpids` shows who holds the GPU's memory",
	noDevice:    noAMDDevice,
	101:         noAMDDevice, // what hipInit says, in some releases
}

// rocmDirs lists where ROCm's libraries may be, best first. "" is the loader's path.
func rocmDirs(getenv func(string) string, opt string) []string {
	var dirs []string
	add := func(prefix string) {
		if dir := filepath.Join(prefix, "lib"); prefix != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	add(getenv("ROCM_PATH"))
	dirs = append(dirs, "")
	add(filepath.Join(opt, "rocm"))
	releases, _ := filepath.Glob(filepath.Join(opt, "rocm-*"))
	number := func(dir string) int {
		var major, minor, patch int
		_, _ = fmt.Sscanf(filepath.Base(dir), "rocm-%d.%d.%d", &major, &minor, &patch) // what is missing counts as 0
		return major<<20 | minor<<10 | patch
	}
	slices.SortFunc(releases, func(a, b string) int { return cmp.Compare(number(b), number(a)) })
	for _, prefix := range releases {
		add(prefix)
	}
	add(getenv("CONDA_PREFIX"))
	return dirs
}

// HIP loads AMD's runtime. It fails unless that sees a GPU.
func HIP() (Driver, error) {
	if err := dl.Supported(); err != nil {
		return nil, err
	}
	a := &api{vendor: AMD}
	if err := dl.Search(hipNames, rocmDirs(os.Getenv, "/opt"), a.bind); err != nil {
		return nil, fmt.Errorf("no HIP runtime: %w; install ROCm, or set ROCM_PATH", err)
	}
	if err := a.start("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"); err != nil {
		return nil, err
	}
	var version int32 // 10,000,000 × major + 100,000 × minor + patch
	if err := a.check(&a.getVersion, a.getVersion.Call(uintptr(unsafe.Pointer(&version)))); err != nil {
		return nil, err
	}
	a.version = Version(version/1e7*1000 + version/1e5%100*10)
	return a, nil
}
