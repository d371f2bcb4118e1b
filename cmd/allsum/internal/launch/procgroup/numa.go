package procgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// A NUMABinding says which CPUs near its GPU a process may use. The values are torchrun's.
type NUMABinding string

// The bindings. All stay within the CPUs that the caller may use.
const (
	NearNode        NUMABinding = "node"         // those of the GPU's NUMA node
	NearSocket      NUMABinding = "socket"       // those of that node's socket
	NearExclusive   NUMABinding = "exclusive"    // an equal share of the node's cores, for each of its GPUs
	NearCoreComplex NUMABinding = "core-complex" // those of the node that share a last-level cache; its GPUs take these in turn
)

// ParseNUMABinding reads one of the bindings.
func ParseNUMABinding(text string) (NUMABinding, error) {
	b := NUMABinding(text)
	if !slices.Contains([]NUMABinding{NearNode, NearSocket, NearExclusive, NearCoreComplex}, b) {
		return "", errors.New("want node, socket, exclusive or core-complex")
	}
	return b, nil
}

// Place returns the CPUs for each of the GPUs with these bus ids.
func (b NUMABinding) Place(buses []string) ([][]int, error) {
	allowed, err := allowedCPUs()
	if err != nil {
		return nil, err
	}
	return b.place(buses, allowed, os.DirFS("/sys"))
}

func (b NUMABinding) place(buses []string, allowed []int, sysfs fs.FS) ([][]int, error) {
	cpus, err := fs.Sub(sysfs, "devices/system/cpu")
	if err != nil {
		return nil, err
	}
	nodes, gpusOfNode := lists.GroupIndexes(buses, func(bus string) string {
		number, _ := strconv.Atoi(readText(sysfs, "bus/pci/devices/"+bus+"/numa_node")) // -1 or absent on a host with one node
		return fmt.Sprint("node", max(number, 0))
	})
	placed := make([][]int, len(buses))
	for i, gpus := range gpusOfNode {
		near := slices.DeleteFunc(slices.Clone(allowed), func(cpu int) bool { return cmp.Or(BindNUMA.domain(cpu, cpus), "node0") != nodes[i] })
		if len(near) == 0 {
			return nil, fmt.Errorf("GPU %d is on NUMA %s, and this process may use none of the CPUs there", gpus[0], nodes[i])
		}
		shares := b.shares(near, len(gpus), allowed, cpus)
		if len(shares) == 0 {
			return nil, fmt.Errorf("NUMA %s has %d GPUs, and this process may use fewer cores there", nodes[i], len(gpus))
		}
		for k, gpu := range gpus {
			placed[gpu] = shares[k%len(shares)]
		}
	}
	return placed, nil
}

// shares returns the sets of CPUs that the GPUs of a NUMA node take in turn. Near has that node's CPUs.
func (b NUMABinding) shares(near []int, gpus int, allowed []int, cpus fs.FS) (shares [][]int) {
	switch b {
	case NearSocket:
		socket := func(cpu int) string { return readText(cpus, fmt.Sprintf("cpu%d/topology/physical_package_id", cpu)) }
		own := socket(near[0])
		return [][]int{slices.DeleteFunc(slices.Clone(allowed), func(cpu int) bool { return socket(cpu) != own })}
	case NearExclusive:
		_, cores := lists.GroupBy(near, func(cpu int) string { return BindCore.domain(cpu, cpus) })
		for left := gpus; left > 0 && len(cores) >= left; left-- {
			n := (len(cores) + left - 1) / left
			shares = append(shares, lists.Distinct(slices.Concat(cores[:n]...)))
			cores = cores[n:]
		}
		return shares
	case NearCoreComplex:
		_, shares = lists.GroupBy(near, func(cpu int) string { return lastLevelCache(cpu, cpus) })
		slices.SortStableFunc(shares, func(x, y []int) int { return len(y) - len(x) })
		return shares
	}
	return [][]int{near}
}

// lastLevelCache names a CPU's largest cache, by the CPUs that share it. sysfs lists the caches by level.
func lastLevelCache(cpu int, cpus fs.FS) string {
	caches, _ := fs.Glob(cpus, fmt.Sprintf("cpu%d/cache/index[0-9]/shared_cpu_list", cpu))
	if len(caches) == 0 {
		return ""
	}
	return readText(cpus, caches[len(caches)-1])
}

// readText returns "" for a file that cannot be read.
func readText(files fs.FS, name string) string {
	text, _ := fs.ReadFile(files, name)
	return strings.TrimSpace(string(text))
}
