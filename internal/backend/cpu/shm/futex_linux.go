package shm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

type futex struct{ word *uint32 }

const futexWait, futexWake = 0, 1

// Whatever ends a futex wait, the caller looks again, so errors do not matter.
func (f futex) Sleep(value uint32, nanos int64) {
	timeout := unix.NsecToTimespec(nanos)
	waitSyscall(f.word, value, &timeout)
}

func (f futex) Ring() {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWake, 1)
}
