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
		t.OthersBytes = m.Total - m.Free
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
	copied := t.memory + uintptr(size)
	rate, err := t.bestRate(2*size, func() error { return t.gpu.Copy(copied, t.memory, size, t.stream) })
	if err != nil {
		return err
	}
	t.MemoryGB = rate
	_, err = t.verify("a copy within its memory", copied, size, memoryPatterns-1)
	return err
}

// testHostLink times copies to pinned memory and back, and verifies what returns.
func (t *Test) testHostLink() error {
	if len(t.Wrong) > 0 { // that would look like a fault of the link
		return nil
	}
	if t.monitor != nil {
		t.monitor.MoveThreadNearGPU() // so that the pinned memory is near it too
	}
	const pattern = memoryPatterns // a new one
	size := min(t.size/2, hostCopyBytes)
	returned := t.memory + uintptr(size)
	pinned, err := t.gpu.AllocPinned(size)
	if err != nil {
		return err
	}
	if err := t.memoryTest.Write(t.memory, size, pattern); err != nil {
		return err
	}
	if t.DownloadGB, err = t.bestRate(size, func() error { return t.gpu.Download(pinned, t.memory, t.stream) }); err != nil {
		return err
	}
	if t.UploadGB, err = t.bestRate(size, func() error { return t.gpu.Upload(returned, pinned, t.stream) }); err != nil {
		return err
	}
	_, err = t.verify("a copy to the host and back", returned, size, pattern)
	return err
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

// bestRate repeats a copy that moves so many bytes, and returns its best rate in GB/s.
func (t *Test) bestRate(bytes int, enqueue func() error) (float64, error) {
	const tries = 8
	best := 0.0
	for range tries {
		took, err := t.timed(enqueue)
		if err != nil {
			return 0, err
		}
		best = max(best, float64(bytes)/took.Seconds()/1e9)
	}
	return rounded(best), nil
}

func rounded(rate float64) float64 { return math.Round(10*rate) / 10 }
