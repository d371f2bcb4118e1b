package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
)

// timeKernels prints bandwidths, in bytes read and written, on the host's clock.
func timeKernels(_ context.Context, g *allsum.Group, device *allsum.Device) error {
	const size = 4 << 30
	dev := gpubackend.Of(coll.Opaque[*coll.DeviceRef](*device))
	arena, err := allsum.Alloc[uint8](g, 2*size)
	if err != nil {
		return err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	src := gpu.Address(arena)
	dst := src + size
	pattern := make([]byte, 4*4099)
	rand.Read(pattern)
	runtime.LockOSThread()
	for _, c := range []struct {
		name  string
		bytes float64
		do    func() error
	}{
		{"fill", size, func() error { return dev.Fill(src, size, pattern) }},
		{"copy", 2 * size, func() error {
			return errors.Join(dev.GPU.Bind(), dev.GPU.Copy(dst, src, size, stream), dev.GPU.Sync(stream))
		}},
		{"compare", size, func() error {
			holds, err := dev.Holds(dst, size, pattern)
			if err == nil && !holds {
				err = errors.New("the copy differs")
			}
			return err
		}},
	} {
		var rates []float64
		for range 1 + batches {
			began := time.Now()
			if err := c.do(); err != nil {
				return err
			}
			rates = append(rates, c.bytes/float64(time.Since(began).Nanoseconds()))
		}
		fmt.Printf("%-8s 4 GiB %7.0f GB/s\n", c.name, median(rates[1:]))
	}
	return nil
}
