package procinfo

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
)

// Memory returns the most bytes that this host's ranks can use together: the host's
// memory and swap, or the limit of this process's cgroup, as in a container or a Slurm job.
func Memory() uint64 { return cgroupLimit(os.DirFS("/"), shm.HostMemory()) }

// cgroupLimit lowers a limit to those of this process's cgroup and of its ancestors.
func cgroupLimit(root fs.FS, limit uint64) uint64 {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // a file that is missing sets no limit
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		var mount, file string
		switch controllers {
		case "": // version 2
			mount, file = "sys/fs/cgroup", "memory.max"
		case "memory":
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		default:
			continue
		}
		for dir := path.Join(mount, group); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			if bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}
