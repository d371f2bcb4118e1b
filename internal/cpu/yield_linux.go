package cpu

import "golang.org/x/sys/unix"

// yieldCore lets another thread have this core.
func yieldCore() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
