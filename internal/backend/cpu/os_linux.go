package cpu

import "golang.org/x/sys/unix"

// Yield lets another thread have this core.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// allowedCores returns the numbers of this process's cores in ascending order, or none if unknown.
func allowedCores() (cores []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // if it fails, the set stays empty
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}
