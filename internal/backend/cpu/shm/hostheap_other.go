//go:build !linux

package shm

import (
	"context"
	"errors"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// HostHeap needs Linux. Elsewhere all ranks use TCP.
func HostHeap(context.Context, auth.Key) (heap Heap, stop func(), err error) {
	return nil, nil, errors.ErrUnsupported
}

// HostMemory returns a bound on the bytes of memory that the machine has.
func HostMemory() uint64 { return 1 << 42 }
