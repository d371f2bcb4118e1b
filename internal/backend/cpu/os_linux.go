package cpu

import "golang.org/x/sys/unix"

// Yield lets another thread have this core.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// allowedCores yields the numbers of this process's cores, in ascending order.
func allowedCores(yield func(int) bool) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return
	}
	for core, left := 0, set.Count(); left > 0; core++ {
		if set.IsSet(core) {
			if left--; !yield(core) {
				return
			}
		}
	}
}
