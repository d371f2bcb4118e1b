//go:build !linux

package cpu

import (
	"bytes"
	"runtime"
)

// Cores returns a bit for each core of the machine.
func Cores() []byte {
	return append(bytes.Repeat([]byte{0xff}, runtime.NumCPU()/8), 1<<(runtime.NumCPU()%8)-1)
}
