package procgroup

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// A Binding says which CPUs each process may use.
type Binding int

// The bindings. All stay within the CPUs that the caller may use.
const (
	BindNone Binding = iota
	BindCore         // one core each, with its hardware threads; shared if there are too few
	BindNUMA         // one NUMA node each, neighbouring ranks together
)

// ParseBinding reads "none", "core" or "numa".
func ParseBinding(text string) (Binding, error) {
	b, ok := map[string]Binding{"none": BindNone, "core": BindCore, "numa": BindNUMA}[text]
	if !ok {
		return 0, errors.New("want core, numa or none")
	}
	return b, nil
}

// Place returns the CPUs of each of n processes, or nil for BindNone.
func (b Binding) Place(n int) ([][]int, error) {
	if b == BindNone {
		return nil, nil
	}
	allowed, err := allowedCPUs()
	if err != nil {
		return nil, err
	}
	return b.place(n, allowed, os.DirFS("/sys/devices/system/cpu")), nil
}

func (b Binding) place(n int, allowed []int, sysfs fs.FS) [][]int {
	_, domains := lists.GroupBy(allowed, func(cpu int) string { return b.domain(cpu, sysfs) })
	placed := make([][]int, n)
	for i := range placed {
		if b == BindCore {
			placed[i] = domains[i%len(domains)]
		} else {
			placed[i] = domains[i*len(domains)/n]
		}
	}
	return placed
}

// domain names a CPU's core or NUMA node. Where sysfs does not say, every CPU
// is a core, and all are one node.
func (b Binding) domain(cpu int, sysfs fs.FS) string {
	dir := "cpu" + strconv.Itoa(cpu)
	if b == BindCore {
		if siblings, err := fs.ReadFile(sysfs, dir+"/topology/thread_siblings_list"); err == nil {
			return strings.TrimSpace(string(siblings))
		}
		return dir
	}
	if nodes, _ := fs.Glob(sysfs, dir+"/node[0-9]*"); len(nodes) > 0 {
		return path.Base(nodes[0])
	}
	return ""
}
