package gpu_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

func bytesOf[T allsum.Elem](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*int(unsafe.Sizeof(s[0])))
}

// edgeCases returns elements of random bytes, alternating with special ones. As floats,
// the special ones are often zeros of either sign, subnormal, infinite or NaN. The others
// need rounding.
func edgeCases[T allsum.Elem](seed, n int) []T {
	random, values := rand.New(rand.NewPCG(uint64(seed), 1)), make([]T, n)
	for i := range values {
		element := bytesOf(values[i : i+1])
		for j := range element {
			if i%2 == 0 {
				element[j] = byte(random.Uint32())
			} else if j >= len(element)-2 {
				element[j] = []byte{0, 0, 0x80, 0x80, 0x3f, 0x7c, 0x7f, 0xff, 0xf0, 1}[random.IntN(10)]
			}
		}
	}
	return values
}

func sameBitsAsOnTheCPU[T allsum.Elem](t *testing.T, g *allsum.Group) {
	const n = 20_011
	in, got, want := edgeCases[T](g.Rank(), n), make([]T, n), make([]T, n)
	src, dst := zeros[T](t, g, n+8), zeros[T](t, g, n+8)
	for _, op := range coll.Opaque[coll.Ref](src.Raw()).Value().Buf().Type.Ops() {
		op := allsum.Op(op)
		for _, skew := range []int{1, g.Rank()} { // with the first, whole vectors can be loaded
			src, dst := src.Slice(skew, skew+n), dst.Slice(skew, skew+n)
			must(t, src.CopyFrom(in))
			must(t, g.Do(t.Context(), allsum.AllReduceInto(dst.Raw(), src.Raw(), op), allsum.AllReduceInto(allsum.RawOf(want), allsum.RawOf(in), op)))
			must(t, dst.CopyTo(got))
			for i := range got {
				if g, w := bytesOf(got[i:i+1]), bytesOf(want[i:i+1]); !bytes.Equal(g, w) {
					t.Fatalf("%v of %T, element %d: the GPU has %x, and the CPU %x", op, got[i], i, g, w)
				}
			}
		}
	}
}

func TestSharedGPUGivesTheCPUsBits(t *testing.T) {
	job{size: 5, ipc: true}.run(t, func(t *testing.T) {
		g := join(t, config(t))
		for _, test := range []func(*testing.T, *allsum.Group){
			sameBitsAsOnTheCPU[int8], sameBitsAsOnTheCPU[uint8], sameBitsAsOnTheCPU[int32], sameBitsAsOnTheCPU[uint32],
			sameBitsAsOnTheCPU[int64], sameBitsAsOnTheCPU[uint64], sameBitsAsOnTheCPU[allsum.Float16],
			sameBitsAsOnTheCPU[allsum.BFloat16], sameBitsAsOnTheCPU[float32], sameBitsAsOnTheCPU[float64],
			sameBitsAsOnTheCPU[int16], sameBitsAsOnTheCPU[uint16], sameBitsAsOnTheCPU[complex64], sameBitsAsOnTheCPU[complex128],
		} {
			test(t, g)
		}
		if got := g.Transports(); !slices.Equal(got, []string{"shm", "cuda-ipc"}) {
			t.Errorf("Transports = %q", got)
		}
		must(t, g.Close())
	})
}

// Together the Arrays are more than any GPU holds, and rank 0 has mapped each.
func TestExportedMemoryIsFreed(t *testing.T) {
	job{size: 3, ipc: true, env: []string{gputest.Memory + "=20000000"}}.run(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		size := 1 << 30
		if gputest.IsDouble() {
			size = 1 << 20
		}
		for round := range uint8(100) {
			data := zeros[uint8](t, g, size)
			last := data.Slice(size-1, size)
			must(t, last.CopyFrom([]uint8{round}), g.Do(t.Context(), allsum.AllReduce(last, allsum.Sum)))
			expect(t, last, 3*round)
			must(t, data.Free())
		}
		must(t, g.Close(), gpu.Close(cfg.Device))
	})
}

// Under NCCL a Do's messages go first, and this would hang.
func TestSharedMessagesProgressBesideCollectives(t *testing.T) {
	job{size: 2, ipc: true}.run(t, func(t *testing.T) {
		g := join(t, config(t))
		message, sum := array(t, g, int32(7*g.Rank())), array[int32](t, g, 1)
		if g.Rank() == 1 {
			must(t, g.Do(t.Context(), allsum.Send(message, 0), allsum.Send([]int{9}, 0), allsum.AllReduce(sum, allsum.Sum)))
		} else {
			must(t, g.Do(t.Context(), allsum.AllReduce(sum, allsum.Sum)))
			must(t, g.Do(t.Context(), allsum.Recv(message, 1)), g.Do(t.Context(), allsum.Recv([]int{0}, 1)))
		}
		expect(t, message, 7)
		expect(t, sum, 2)
		must(t, g.Close())
	})
}

func TestRanksOfOneProcessShareAGPU(t *testing.T) {
	job{size: 1, ipc: true}.run(t, func(t *testing.T) {
		dev := config(t).Device
		allsumtest.Run(t, 4, func(g *allsum.Group) error {
			data := array(t, g, int32(g.Rank()))
			must(t, g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
			expect(t, data, 6)
			return data.Free()
		}, func(cfg *allsum.Config) { cfg.Device = dev })
		must(t, gpu.Close(dev))
	})
}

func TestSharedCallsWaitForEveryRanksKernels(t *testing.T) {
	job{size: 3, ipc: true, hardware: true}.run(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		fill, err := gpu.LoadKernel(cfg.Device, fillPTX, "fill")
		must(t, err)
		data := zeros[int64](t, g, 1)
		if g.Rank() == 2 {
			must(t, fill.Launch(gpu.Cover(1), gpu.Scalar(uint8(2)), gpu.Pointer(data), gpu.Scalar(int32(1)), gpu.Scalar(int64(40))))
		}
		must(t, g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
		expect(t, data, 42)
		must(t, g.Close())
	})
}

func TestFallsBackToNCCLWithoutIPC(t *testing.T) {
	for _, function := range []string{"cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuModuleLoadDataEx"} {
		t.Run(function, func(t *testing.T) {
			job{size: 3, ipc: true, double: true, env: []string{gputest.Fail + "=" + function + "_v2=801"}}.run(t, func(t *testing.T) {
				var log bytes.Buffer
				cfg := config(t)
				cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
				g := join(t, cfg)
				data := array[int32](t, g, 1)
				must(t, g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
				expect(t, data, 3)
				used := g.Transports()
				must(t, errors.Join(g.Close(), gpu.Close(cfg.Device)))
				if !slices.Contains(used, "nccl/socket") || strings.Contains(log.String(), function) != (g.Rank() == 0) {
					t.Errorf("used %q, and logged %q", used, &log)
				}
			})
		})
	}
}

// In containers of their own both ranks are process 1, and the driver refuses the handles.
func TestFallsBackToNCCLBetweenContainers(t *testing.T) {
	contain := func(_ int, cmd *exec.Cmd) {
		unshare := need.Program(t, "unshare")
		flags := []string{unshare, "--pid", "--kill-child", "--mount-proc"}
		if os.Geteuid() != 0 {
			flags = append(flags, "--map-root-user")
		}
		cmd.Path, cmd.Args = unshare, append(flags, cmd.Args...)
	}
	job{size: 2, ipc: true, hardware: true, adjust: contain}.run(t, func(t *testing.T) {
		g := join(t, config(t))
		data := array[int32](t, g, 1)
		must(t, g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
		expect(t, data, 2)
		if used := g.Transports(); !slices.Contains(used, "nccl/socket") {
			t.Errorf("used %q", used)
		}
		must(t, g.Close())
	})
}
