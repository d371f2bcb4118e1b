//go:build !go1.27 && !purego

package shm

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// waitSyscall tells the scheduler beforehand that the call will block. After an ordinary
// system call, the runtime's sysmon thread wakes some sixty times to find that out, which
// is a third of all work where ranks far outnumber cores. This needs private functions
// of the runtime, so this file is built only for the Go release that was tested.
//
//go:nosplit
//go:norace
func waitSyscall(word *uint32, value uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX,
		uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
