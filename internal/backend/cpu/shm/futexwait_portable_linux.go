//go:build go1.27 || purego

package shm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func waitSyscall(word *uint32, value uint32, timeout *unix.Timespec) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX,
		uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
}
