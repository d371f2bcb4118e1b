package faults

import (
	"syscall"
	"unsafe"
)

// holdProcessor sleeps without telling Go's scheduler, until that preempts the goroutine.
// To the process this is the same as spinning, but it leaves the cores to the other runs.
func holdProcessor() {
	length := syscall.NsecToTimespec(int64(timeSlice / 4))
	_, _, _ = syscall.RawSyscall(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0) // a signal may cut it short
}
