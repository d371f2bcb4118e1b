package shm

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

type futex struct{ word *uint32 }

const futexWait, futexWake = 0, 1

// Whatever ends a futex wait, the caller looks again, so errors do not matter.
func (f futex) Sleep(value uint32, nanos int64) {
	timeout := unix.NsecToTimespec(nanos)
	block(f.word, value, &timeout)
}

// block tells the scheduler beforehand that the call will block. After an ordinary
// system call, the runtime's monitor thread wakes some sixty times to find that
// out, which is a third of all work where ranks far outnumber cores.
//
//go:nosplit
//go:norace
func block(word *uint32, value uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

// The runtime has promised to keep these two, for gVisor's sake.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

func (f futex) Ring() {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWake, 1)
}
