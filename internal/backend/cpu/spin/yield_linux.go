package spin

import "golang.org/x/sys/unix"

// Yield lets another thread have this core.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
