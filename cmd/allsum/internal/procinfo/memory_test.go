package procinfo

import (
	"testing"
	"testing/fstest"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
)

func TestCgroupLimit(t *testing.T) {
	const host = 9000
	for name, c := range map[string]struct {
		files []string
		want  uint64
	}{
		"no cgroups": {nil, host},
		"no limit":   {[]string{"proc/self/cgroup", "0::/", "sys/fs/cgroup/memory.max", "max"}, host},
		"a Slurm job": {[]string{
			"proc/self/cgroup", "0::/job_7/step_0/user/task_1",
			"sys/fs/cgroup/job_7/memory.max", "4000", "sys/fs/cgroup/job_7/step_0/user/task_1/memory.max", "max",
		}, 4000},
		"a container under version 1": {[]string{
			"proc/self/cgroup", "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/", "sys/fs/cgroup/memory/memory.limit_in_bytes", "2000",
		}, 2000},
	} {
		if got := cgroupLimit(fstest.MapFS(hosttest.Tree{}.Put(".", c.files...)), host); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
