package procgroup

import (
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
)

// A Tree has the children of each process, by its id. Outside Linux it is empty.
type Tree map[int][]procinfo.Process

// ReadTree describes this host's processes.
func ReadTree() Tree {
	tree := Tree{}
	for _, p := range procinfo.All() {
		tree[p.Parent] = append(tree[p.Parent], p)
	}
	return tree
}

// SignalHandlers sends sig to a process that has a handler for it. Otherwise it tries its
// children in the same way, so it finds a program behind a shell script, and spares the
// workers that the program has forked. It reports whether it found any handler.
func (t Tree) SignalHandlers(pid int, sig syscall.Signal) (found bool) {
	if procinfo.Catches(pid, sig) {
		return syscall.Kill(pid, sig) == nil
	}
	for _, child := range t[pid] {
		if t.SignalHandlers(child.PID, sig) {
			found = true
		}
	}
	return found
}
