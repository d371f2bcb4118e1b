package nccl

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// memoryFile returns a file without a name, which /proc/self/fd can open again.
func memoryFile(label string) (*os.File, error) {
	fd, err := unix.MemfdCreate(label, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), label)
	if _, err := os.Stat(fmt.Sprintf("/proc/self/fd/%d", fd)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// discard gives back the memory of a file's first n bytes. Offsets do not move.
func discard(file *os.File, n int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, n)
}
