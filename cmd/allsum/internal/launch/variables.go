package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/job/env"
)

const libraryPath = "LD_LIBRARY_PATH"

// forwardedPrefixes begin the variables that are sent to a job's hosts: the settings of the
// libraries that ranks communicate with, and of their plug-ins. Those that choose among
// one host's GPUs, such as CUDA_VISIBLE_DEVICES, are not sent.
var forwardedPrefixes = []string{
	"ALLSUM_", "NCCL_", "RCCL_", "GLOO_", "TORCH_", "PYTORCH_", "NVSHMEM_",
	"FI_", "OFI_NCCL_", "UCX_", "UCC_", "SHARP_", "IBV_", "RDMAV_", "MLX5_", "HSA_",
	"CUDA_DEVICE_ORDER=", "CUDA_DEVICE_MAX_CONNECTIONS=", "CUDA_MODULE_LOADING=",
	"OMP_NUM_THREADS=", "PYTHON_EXEC=", libraryPath + "=",
}

// forwardedEnv picks the variables that are sent to a job's hosts. It adds a token if none is set.
func forwardedEnv(environ []string) []string {
	const token = env.TokenVariable + "="
	forwarded := []string{token + randomID()} // a later entry replaces it
	for _, entry := range environ {
		if entry != token && slices.ContainsFunc(forwardedPrefixes, func(p string) bool { return strings.HasPrefix(entry, p) }) {
			forwarded = append(forwarded, entry)
		}
	}
	return forwarded
}

// setVariables sets the job's variables in the agent, from which the ranks inherit them.
func (a assignment) setVariables() error {
	ownLibraries := filepath.SplitList(os.Getenv(libraryPath))
	for _, entry := range a.Job.Env {
		name, value, _ := strings.Cut(entry, "=")
		if name == libraryPath && a.Remote { // the host's login may add a directory that only it needs, such as its driver's
			sent := filepath.SplitList(value)
			rest := slices.DeleteFunc(slices.Clone(ownLibraries), func(dir string) bool { return slices.Contains(sent, dir) })
			value = strings.Join(append(sent, rest...), ":")
		}
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("variable %q: %w", name, err)
		}
	}
	return nil
}
