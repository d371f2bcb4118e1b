package accel

import "golang.org/x/sys/unix"

// yield lets another thread have this core.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
