package procgroup

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/allsum-go/allsum/internal/lists"
)

// The host has 2 sockets of 2 NUMA nodes of 2 caches of 2 cores. CPUs n and n+16 are one core.
func twoSockets() fstest.MapFS {
	sysfs := fstest.MapFS{}
	put := func(name string, value any) { sysfs[name] = &fstest.MapFile{Data: fmt.Appendln(nil, value)} }
	for cpu := range 32 {
		dir, core := fmt.Sprint("devices/system/cpu/cpu", cpu), cpu%16
		put(fmt.Sprint(dir, "/node", core/4), "")
		put(dir+"/topology/physical_package_id", core/8)
		put(dir+"/topology/thread_siblings_list", core)
		put(dir+"/cache/index0/shared_cpu_list", core)
		put(dir+"/cache/index3/shared_cpu_list", core/2)
	}
	for bus, node := range map[string]int{"a": 3, "b": 3, "c": 3, "d": -1} {
		put("bus/pci/devices/"+bus+"/numa_node", node)
	}
	return sysfs
}

func TestRanksAreBoundNearTheirGPUs(t *testing.T) {
	for _, c := range []struct {
		binding NUMABinding
		allowed int // the first so many CPUs
		want    string
	}{
		{NearNode, 32, "12-15,28-31 12-15,28-31 12-15,28-31 0-3,16-19"},
		{NearSocket, 32, "8-15,24-31 8-15,24-31 8-15,24-31 0-7,16-23"},
		{NearExclusive, 32, "12,13,28,29 14,30 15,31 0-3,16-19"},
		{NearCoreComplex, 32, "12,13,28,29 14,15,30,31 12,13,28,29 0,1,16,17"},
		{NearNode, 14, "12,13 12,13 12,13 0-3"},
		{NearExclusive, 14, "NUMA node3 has 3 GPUs, and this process may use fewer cores there"},
		{NearNode, 8, "GPU 0 is on NUMA node3, and this process may use none of the CPUs there"},
	} {
		placed, err := c.binding.place([]string{"a", "b", "c", "d"}, lists.UpTo(c.allowed), twoSockets())
		var got []string
		for _, cpus := range placed {
			got = append(got, lists.Fold(cpus))
		}
		if err != nil {
			got = []string{err.Error()}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s on %d CPUs: got %q, want %q", c.binding, c.allowed, got, c.want)
		}
	}
}
