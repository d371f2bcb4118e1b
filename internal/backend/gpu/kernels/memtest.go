package kernels

import (
	"cmp"
	_ "embed" // the PTX

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

//go:embed memtest.ptx
var memtestPTX string

// memtestArgs has the layout of Args in memtest.cu.
type memtestArgs struct {
	begin, units  uintptr
	first, invert uint64
	errors        uintptr
}

// MemoryErrors describes the 8-byte words that are wrong.
type MemoryErrors struct {
	Words      uint64
	LastOffset uint64 // in bytes, from the start of what was verified
	Bits       uint64 // those that are wrong in any word
}

// A MemoryPattern is what a memory test writes. Even ones look random, and each odd one
// is the inverse of the one before.
type MemoryPattern uint64

// MemoryTest writes patterns into memory, and verifies them. Addresses and sizes are multiples
// of 16 bytes. Its module and memory last as long as the GPU's context.
type MemoryTest struct {
	gpu           driver.GPU
	stream        driver.Stream
	write, verify driver.Kernel
	errors        uintptr // a MemoryErrors on the GPU
}

// LoadMemoryTest loads the kernels.
func LoadMemoryTest(gpu driver.GPU, s driver.Stream) (*MemoryTest, error) {
	loaded, err := gpu.Load(memtestPTX, "write_units", "verify_units")
	if err != nil {
		return nil, err
	}
	m := &MemoryTest{gpu: gpu, stream: s, write: loaded[0], verify: loaded[1]}
	m.errors, err = gpu.Alloc(len(bytesOf(new(MemoryErrors))))
	return m, err
}

// Write puts the writing of a pattern on the stream.
func (m *MemoryTest) Write(dst uintptr, size int, p MemoryPattern) error {
	return m.launch(m.write, dst, size, p)
}

// Verify compares memory with what Write would make it. It returns when the stream is done.
func (m *MemoryTest) Verify(src uintptr, size int, p MemoryPattern) (MemoryErrors, error) {
	found := new(MemoryErrors)
	err := cmp.Or(
		m.gpu.Zero(m.errors, len(bytesOf(found)), m.stream),
		m.launch(m.verify, src, size, p),
		m.gpu.Download(bytesOf(found), m.errors, m.stream),
		m.gpu.Sync(m.stream),
	)
	return *found, err
}

func (m *MemoryTest) launch(k driver.Kernel, addr uintptr, size int, p MemoryPattern) error {
	const mostUnits = 1 << 40
	args := &memtestArgs{begin: addr, units: uintptr(size / unitBytes), first: uint64(p/2) * mostUnits, invert: -uint64(p % 2), errors: m.errors}
	return m.gpu.Launch(k, gridOf(min(enoughBlocks, ceilDiv(size, threads*unitBytes))), bytesOf(args), m.stream)
}
