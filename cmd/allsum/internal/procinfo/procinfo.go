// Package procinfo reads what Linux says of processes. Elsewhere it finds nothing.
package procinfo

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Process is a line of ps.
type Process struct {
	PID, Parent, Group int
	State              rune // R running, S asleep, D in the kernel, T or t stopped, Z ended
	majorFaults        int
}

// Of describes a process, and reports whether it exists.
func Of(pid int) (Process, bool) { return read(pid, fmt.Sprintf("/proc/%d/stat", pid)) }

func read(pid int, path string) (Process, bool) {
	stat, _ := os.ReadFile(path) // it may have ended meanwhile
	afterName := string(stat[bytes.LastIndexByte(stat, ')')+1:])
	p := Process{PID: pid}
	var skipped int
	_, err := fmt.Sscanf(afterName, " %c %d %d %d %d %d %d %d %d %d",
		&p.State, &p.Parent, &p.Group, &skipped, &skipped, &skipped, &skipped, &skipped, &skipped, &p.majorFaults)
	return p, err == nil
}

// All describes every process.
func All() (all []Process) {
	// In a PID namespace that kept its parent's /proc, the numbers would be those of other processes.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := Of(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

// ThreadNames returns the name of each thread of a process.
func ThreadNames(pid int) (names []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/comm", pid))
	for _, path := range paths {
		name, _ := os.ReadFile(path)
		names = append(names, strings.TrimSpace(string(name)))
	}
	return names
}

// ThreadSleeps reports whether a thread waits for something other than a CPU, at some
// moment of the next 200 ms.
func ThreadSleeps(pid, thread int) bool {
	for range 50 {
		p, exists := read(pid, fmt.Sprintf("/proc/%d/task/%d/stat", pid, thread))
		if !exists || p.State != 'R' {
			return p.State == 'S'
		}
		time.Sleep(4 * time.Millisecond)
	}
	return false
}

// statusField returns the first word after a name in a process's status, or "".
func statusField(pid int, name string) (value string) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value) // without the field, it stays empty
	return value
}

// Catches reports whether a process has a handler for a signal.
func Catches(pid int, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(statusField(pid, "SigCgt"), 16, 64)
	return mask>>(sig-1)&1 == 1
}

// IsSwapping reports whether a process has pages in swap, and is reading pages from disk.
// It takes 50 ms.
func IsSwapping(pid int) bool {
	before, _ := Of(pid)
	time.Sleep(50 * time.Millisecond)
	after, _ := Of(pid)
	swapped, _ := strconv.Atoi(statusField(pid, "VmSwap"))
	return swapped > 0 && after.majorFaults > before.majorFaults
}
