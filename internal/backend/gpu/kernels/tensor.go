package kernels

import (
	"cmp"
	_ "embed" // the PTX
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

//go:embed tensor.ptx
var tensorPTX string

// TensorMajor is the oldest compute capability that has the instruction of tensor.cu.
const TensorMajor = 8

// These are repeated in tensor.cu.
const warpThreads, accumulators, repeats = 32, 8, 256

// A launch takes about 30 ms on an H100.
const tensorRounds, blocksPerMultiprocessor = 512, 4

// tensorArgs has the layout of Args in tensor.cu.
type tensorArgs struct {
	digests, multiprocessors uintptr
	seed, rounds             uint32
}

// A Digest stands for all that a warp has computed.
type Digest [warpThreads]uint32

// A WarpResult is a warp's digest, and where it ran.
type WarpResult struct {
	Digest         Digest
	Multiprocessor int
}

// TensorTest keeps the tensor cores at full power. Its module and memory last as long as the GPU's context.
type TensorTest struct {
	gpu    driver.GPU
	stream driver.Stream
	kernel driver.Kernel
	blocks int
	output uintptr // on the GPU: the digests, and then the multiprocessors
}

// LoadTensorTest loads the kernel, for a GPU with so many multiprocessors.
func LoadTensorTest(gpu driver.GPU, s driver.Stream, multiprocessors int) (*TensorTest, error) {
	loaded, err := gpu.Load(tensorPTX, "multiply")
	if err != nil {
		return nil, err
	}
	t := &TensorTest{gpu: gpu, stream: s, kernel: loaded[0], blocks: multiprocessors * blocksPerMultiprocessor}
	t.output, err = gpu.Alloc(t.outputBytes())
	return t, err
}

func (t *TensorTest) outputBytes() int { return 4 * t.blocks * (threads + 1) }

// Operations returns how many multiplications and additions a launch makes.
func (t *TensorTest) Operations() float64 {
	const perInstruction = 2 * 16 * 8 * 16
	return float64(t.blocks) * (threads / warpThreads) * tensorRounds * repeats * accumulators * perInstruction
}

// Launch puts the kernel on the stream. Equal seeds give equal results on GPUs of one model.
func (t *TensorTest) Launch(seed int) error {
	args := &tensorArgs{digests: t.output, multiprocessors: t.output + uintptr(4*t.blocks*threads), seed: uint32(seed), rounds: tensorRounds}
	return t.gpu.Launch(t.kernel, gridOf(t.blocks), bytesOf(args), t.stream)
}

// Results waits for the stream, and returns those of the last launch.
func (t *TensorTest) Results() ([]WarpResult, error) {
	words := make([]uint32, t.outputBytes()/4)
	err := cmp.Or(t.gpu.Download(unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), t.outputBytes()), t.output, t.stream), t.gpu.Sync(t.stream))
	multiprocessors := words[t.blocks*threads:]
	results := make([]WarpResult, t.blocks*threads/warpThreads)
	for i := range results {
		first := i * warpThreads
		results[i] = WarpResult{Digest(words[first:]), int(multiprocessors[first/threads])}
	}
	return results, err
}
