package cpu

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Cores returns a bit for each core on which this process may run, or none if that is unknown.
func Cores() []byte {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set)                      // if it fails, the set stays empty
	mask, _ := binary.Append(nil, binary.LittleEndian, set) // an array of integers cannot fail
	return bytes.TrimRight(mask, "\x00")
}
