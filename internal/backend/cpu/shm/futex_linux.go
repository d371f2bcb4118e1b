package shm

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A futex is the kernel's. It ignores errors: whatever ends a wait, the caller polls again.
type futex struct{ word *uint32 }

const futexWait, futexWake = 0, 1

func (f futex) Wait(value uint32, timeout time.Duration) {
	spec := unix.NsecToTimespec(int64(timeout))
	waitSyscall(f.word, value, &spec)
}

func (f futex) Wake() {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWake, 1)
}
