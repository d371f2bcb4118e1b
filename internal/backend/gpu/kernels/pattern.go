package kernels

import (
	_ "embed" // the PTX
	"errors"
	"fmt"
	"runtime"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

//go:embed pattern.ptx
var patternPTX string

// patternArgs has the layout of Args in pattern.cu.
type patternArgs struct{ begin, end, tile, differs, tileUnits uintptr }

// The kernels repeat a tile: the pattern, repeated up to a whole number of units.
// So maxTile bounds the least common multiple of a pattern's length and unitBytes.
const maxTile = 128 << 10

// PatternKernels fill memory with a pattern that repeats, and verify that. The methods
// return when the stream is done. One thread at a time uses them.
type PatternKernels struct {
	gpu           driver.GPU
	stream        driver.Stream
	fill, compare driver.Kernel
	scratch       uintptr // on the GPU: a unit for compare's result, and then the tile
	staging       []byte  // on the host: what is uploaded to scratch
}

// LoadPatternKernels loads the kernels.
func LoadPatternKernels(gpu driver.GPU, s driver.Stream) (*PatternKernels, error) {
	loaded, err := gpu.Load(patternPTX, "fill", "compare")
	if err != nil {
		return nil, err
	}
	p := &PatternKernels{gpu: gpu, stream: s, fill: loaded[0], compare: loaded[1], staging: make([]byte, unitBytes+maxTile)}
	if p.scratch, err = gpu.Alloc(len(p.staging)); err != nil {
		return nil, errors.Join(err, gpu.Unload(p.fill))
	}
	return p, nil
}

// Close unloads the kernels.
func (p *PatternKernels) Close() error {
	return errors.Join(p.gpu.Free(p.scratch), p.gpu.Unload(p.fill))
}

// Fill repeats a pattern over size bytes.
func (p *PatternKernels) Fill(dst uintptr, size int, pattern []byte) error {
	return errors.Join(p.launch(p.fill, dst, size, pattern), p.gpu.Sync(p.stream))
}

// Holds reports whether size bytes are what Fill would make them.
func (p *PatternKernels) Holds(src uintptr, size int, pattern []byte) (bool, error) {
	differs := make([]byte, 1)
	defer runtime.KeepAlive(differs)
	err := p.launch(p.compare, src, size, pattern)
	if err == nil && size > 0 {
		err = p.gpu.Download(differs, p.scratch, p.stream)
	}
	err = errors.Join(err, p.gpu.Sync(p.stream))
	return err == nil && differs[0] == 0, err
}

func (p *PatternKernels) launch(k driver.Kernel, addr uintptr, size int, pattern []byte) error {
	if size == 0 {
		return nil
	}
	tileBytes := len(pattern)
	for tileBytes%unitBytes != 0 {
		tileBytes *= 2
	}
	if tileBytes == 0 || tileBytes > maxTile {
		return fmt.Errorf("a pattern of %d bytes does not fit a tile", len(pattern))
	}
	// The tile starts at the unit that holds addr, so the pattern is rotated by skew.
	skew := int(addr % unitBytes)
	tile := p.staging[unitBytes:][:tileBytes]
	done := copy(tile, pattern[(tileBytes-skew)%len(pattern):])
	for done < len(tile) {
		done += copy(tile[done:], pattern)
	}
	if err := p.gpu.Upload(p.scratch, p.staging[:unitBytes+tileBytes], p.stream); err != nil {
		return err
	}
	units := tileBytes / unitBytes
	blocks := min(ceilDiv(enoughBlocks, units)*units, ceilDiv(skew+size, threads*unitBytes))
	args := &patternArgs{begin: addr, end: addr + uintptr(size), tile: p.scratch + unitBytes, differs: p.scratch, tileUnits: uintptr(units)}
	return p.gpu.Launch(k, gridOf(blocks), bytesOf(args), p.stream)
}
