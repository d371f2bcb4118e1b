package procgroup

import (
	"fmt"
	"testing"
	"testing/fstest"
)

func TestPlace(t *testing.T) {
	// Two NUMA nodes of two cores, where CPUs n and n+4 are threads of one core.
	sysfs := fstest.MapFS{}
	for cpu := range 8 {
		sysfs[fmt.Sprintf("cpu%d/topology/thread_siblings_list", cpu)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d,%d\n", cpu%4, cpu%4+4)}
		sysfs[fmt.Sprintf("cpu%d/node%d", cpu, cpu%4/2)] = &fstest.MapFile{}
	}
	all := []int{0, 1, 2, 3, 4, 5, 6, 7}
	for _, c := range []struct {
		binding Binding
		n       int
		allowed []int
		sysfs   fstest.MapFS
		want    string
	}{
		{BindCore, 5, all, sysfs, "[[0 4] [1 5] [2 6] [3 7] [0 4]]"},
		{BindCore, 2, []int{2, 3, 6}, sysfs, "[[2 6] [3]]"},
		{BindNUMA, 4, all, sysfs, "[[0 1 4 5] [0 1 4 5] [2 3 6 7] [2 3 6 7]]"},
		{BindNUMA, 2, []int{2, 3}, sysfs, "[[2 3] [2 3]]"},
		{BindCore, 2, []int{0, 1}, nil, "[[0] [1]]"},
		{BindNUMA, 2, []int{0, 1}, nil, "[[0 1] [0 1]]"},
	} {
		if got := fmt.Sprint(c.binding.place(c.n, c.allowed, c.sysfs)); got != c.want {
			t.Errorf("binding %d of %d on %v = %s, want %s", c.binding, c.n, c.allowed, got, c.want)
		}
	}
}
