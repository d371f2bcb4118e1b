package gpuhealth

import (
	"fmt"
	"math"

	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
)

// The patterns that all of the memory gets. In each pair, every bit is once 0 and once 1.
const memoryPatterns = 8

// The most bytes in a copy, within the GPU and over the host link. Both are far larger than any cache.
const memoryCopyBytes, hostCopyBytes = 2 << 30, 128 << 20

// ownBytes is more than this process and a desktop need of a GPU's memory.
const ownBytes = 3 << 30

// takeMemory allocates most of the free memory, and writes the first pattern.
func (t *Test) takeMemory() error {
	m, err := t.gpu.Memory()
	if err != nil {
		return err
	}
	percent := 95
	if t.architecture.Integrated {
		percent = 50 // the host needs the rest
	} else if m.Total-m.Free > ownBytes {
		t.Shared = true // in a container, NVML may not list the process
	}
	const granule = 1 << 20
	t.size = max(m.Free/100*percent/granule, 1) * granule
	if t.memory, err = t.gpu.Alloc(t.size); err != nil {
		return err
	}
	return t.memoryTest.Write(t.memory, t.size, 0)
}

// testMemory verifies the first pattern, then writes and verifies the others, and then times a copy.
func (t *Test) testMemory() error {
	for pattern := range kernels.MemoryPattern(memoryPatterns) {
		if pattern > 0 {
			if err := t.memoryTest.Write(t.memory, t.size, pattern); err != nil {
				return err
			}
		}
		if right, err := t.verify("its memory", t.memory, t.size, pattern); err != nil || !right {
			return err
		}
	}
	t.VerifiedBytes = t.size

	size := min(t.size/2, memoryCopyBytes)
	copyWithin := func(dst, src uintptr) error { return t.gpu.Copy(dst, src, size, t.stream) }
	rates, err := t.timeCopies("a copy within its memory", size, copyWithin)
	t.MemoryGB = 2 * rates[0]
	return err
}

// testHostLink times copies to pinned memory and back.
func (t *Test) testHostLink() error {
	if len(t.Wrong) > 0 { // that would look like a fault of the link
		return nil
	}
	if t.monitor != nil {
		t.monitor.MoveThreadNearGPU() // so that the pinned memory is near it too
	}
	size := min(t.size/2, hostCopyBytes)
	pinned, err := t.gpu.AllocPinned(size)
	if err != nil {
		return err
	}
	download := func(_, src uintptr) error { return t.gpu.Download(pinned, src, t.stream) }
	upload := func(dst, _ uintptr) error { return t.gpu.Upload(dst, pinned, t.stream) }
	rates, err := t.timeCopies("a copy through its PCIe link and the host's memory", size, download, upload)
	t.DownloadGB, t.UploadGB = rates[0], rates[1]
	return err
}

// timeCopies moves size bytes from one place in the GPU's memory to another, by some copies in a row.
// It does that several times, verifies what arrives, and returns the best rate of each copy in GB/s.
func (t *Test) timeCopies(what string, size int, copies ...func(dst, src uintptr) error) ([]float64, error) {
	const tries = 8
	src, dst := t.memory, t.memory+uintptr(size)
	rates := make([]float64, len(copies))
	for pattern := range kernels.MemoryPattern(tries) {
		if err := t.memoryTest.Write(src, size, pattern); err != nil {
			return rates, err
		}
		for i, enqueue := range copies {
			took, err := t.timed(func() error { return enqueue(dst, src) })
			if err != nil {
				return rates, err
			}
			rates[i] = max(rates[i], rounded(float64(size)/took.Seconds()/1e9))
		}
		if right, err := t.verify(what, dst, size, pattern); err != nil || !right {
			return rates, err
		}
	}
	return rates, nil
}

// verify reports whether some memory holds a pattern. If not, it adds that to the result.
func (t *Test) verify(what string, addr uintptr, size int, pattern kernels.MemoryPattern) (bool, error) {
	found, err := t.memoryTest.Verify(addr, size, pattern)
	if err == nil && found.Words > 0 {
		t.Wrong = append(t.Wrong, fmt.Sprintf("%s had wrong bits %#x in %d of %d 8-byte words, the last at offset %#x",
			what, found.Bits, found.Words, size/8, found.LastOffset))
	}
	return found.Words == 0, err
}

func rounded(rate float64) float64 { return math.Round(10*rate) / 10 }
