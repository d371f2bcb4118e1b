package gpu_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

func TestOpenSaysWhatIsMissing(t *testing.T) {
	count, err := gpu.Count()
	if err != nil {
		if _, errOpen := gpu.Open(0); count != 0 || !errors.Is(err, gpu.ErrUnavailable) || fmt.Sprint(errOpen) != err.Error() {
			t.Errorf("Count = %d, %v; Open = %v", count, err, errOpen)
		}
		return
	}
	if present, detail := gpu.Hardware(); !present {
		t.Errorf("the driver has %d GPUs, and Hardware finds %s", count, detail)
	}
	if _, err := gpu.Open(count); !errors.Is(err, gpu.ErrUnavailable) || !strings.Contains(err.Error(), fmt.Sprint("no GPU ", count)) {
		t.Errorf("Open(%d) = %v", count, err)
	}
	if _, err := gpu.Open(0, gpu.WithLibrary("/no/such.so")); !errors.Is(err, gpu.ErrUnavailable) || !strings.Contains(err.Error(), `"/no/such.so"`) {
		t.Errorf("with a missing library, Open = %v", err)
	}
}

func TestHiddenGPUs(t *testing.T) {
	job{size: 1, env: []string{"CUDA_VISIBLE_DEVICES="}}.run(t, func(t *testing.T) {
		present, detail := gpu.Hardware()
		_, err := gpu.Count()
		if present || !errors.Is(err, gpu.ErrUnavailable) || !strings.Contains(err.Error(), `CUDA_VISIBLE_DEVICES is ""`) {
			t.Errorf("Hardware = %v, %s; Count = %v", present, detail, err)
		}
	})
}

func TestNoDevice(t *testing.T) {
	if _, err := gpu.LoadKernel(nil, fillPTX, "fill"); !errors.Is(err, allsum.ErrArgument) {
		t.Errorf("LoadKernel = %v", err)
	}
	if err := gpu.Sync(new(allsum.Device)); !errors.Is(err, allsum.ErrArgument) {
		t.Errorf("Sync = %v", err)
	}
	if info, err := gpu.Describe(nil), gpu.Close(nil); info != (gpu.Info{}) || err != nil {
		t.Errorf("Describe = %+v; Close = %v", info, err)
	}
}

// wheel asks Python where its wheel of NCCL is.
func wheel(t *testing.T) string {
	t.Helper()
	if _, err := gpu.Count(); err != nil {
		need.MissingGPU(t, err)
	}
	dir, err := exec.Command("python3", "-c", "import nvidia.nccl as n; print(n.__path__[0], end='')").Output()
	if err != nil {
		need.Missing(t, "a python3 with a wheel of NCCL")
	}
	path, err := filepath.EvalSymlinks(filepath.Join(string(dir), "lib", "libnccl.so.2"))
	must(t, err)
	return path
}

func sumOnce(t *testing.T, cfg allsum.Config) {
	t.Helper()
	g := join(t, cfg)
	data := array[float32](t, g, 1)
	must(t, g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
	expect(t, data, float32(g.Size()))
	if got := g.Transports(); !slices.Contains(got, "nccl/socket") {
		t.Errorf("on one GPU, Transports = %q", got)
	}
	must(t, g.Close())
}

func TestLibrary(t *testing.T) {
	t.Run("first found", func(t *testing.T) {
		job{hardware: true, size: 2}.run(t, func(t *testing.T) {
			cfg := config(t)
			info := gpu.Describe(cfg.Device)
			fmt.Printf("%+v\n", info)
			if maps, err := os.ReadFile("/proc/self/maps"); err != nil || !strings.Contains(string(maps), " "+info.LibraryPath+"\n") {
				t.Errorf("%s is not what is loaded (%v)", info.LibraryPath, err)
			}
			sumOnce(t, cfg)
		})
	})
	t.Run("named", func(t *testing.T) {
		path := wheel(t)
		job{hardware: true, size: 2}.run(t, func(t *testing.T) {
			dev, err := gpu.Open(0, gpu.WithLibrary(path))
			must(t, err, gpu.Close(dev))
			sumOnce(t, config(t)) // the process keeps its first library
			if info := gpu.Describe(dev); info.LibraryPath != path {
				t.Errorf("loaded %+v, want %s", info, path)
			}
		})
	})
	t.Run("wheel", func(t *testing.T) {
		path, broken := wheel(t), t.TempDir()
		// This hides any library on the loader's path.
		must(t, os.WriteFile(filepath.Join(broken, "libnccl.so.2"), nil, 0o666))
		env := []string{"LD_LIBRARY_PATH=" + broken + ":" + os.Getenv("LD_LIBRARY_PATH"), "NCCL_HOME=", "CUDA_HOME=", "CONDA_PREFIX="}
		job{hardware: true, size: 1, env: env}.run(t, func(t *testing.T) {
			if _, err := os.Stat("/usr/local/cuda/lib64/libnccl.so.2"); err == nil {
				t.Skip("the toolkit's library comes first")
			}
			if info := gpu.Describe(config(t).Device); info.LibraryPath != path {
				t.Errorf("loaded %+v, want %s", info, path)
			}
			fmt.Println(path)
		})
	})
}

func TestUserSeesTheLog(t *testing.T) {
	printed := job{hardware: true, size: 2, env: []string{"NCCL_DEBUG=INFO", "NCCL_DEBUG_FILE="}}.run(t, func(t *testing.T) { sumOnce(t, config(t)) })
	if !strings.Contains(printed[1], "via NET/Socket") {
		t.Errorf("rank 1 printed:\n%s", printed[1])
	}
}

func TestErrorsQuoteNCCL(t *testing.T) {
	job{hardware: true, size: 1, env: []string{"NCCL_SOCKET_IFNAME=nothing0"}}.run(t, func(t *testing.T) {
		cfg := config(t)
		cfg.Interface = ""
		_, err := allsum.Join(t.Context(), cfg)
		fmt.Println(err)
		if err == nil || !strings.Contains(err.Error(), "no socket interface found") {
			t.Errorf("Join = %v", err)
		}
	})
}

func TestSplit(t *testing.T) {
	job{size: 4}.runWithNCCLAndIPC(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		row, err := g.Split(t.Context(), g.Rank()/2, 0)
		must(t, err)
		column, err := g.Split(t.Context(), g.Rank()%2, -g.Rank())
		must(t, err)
		me := int32(g.Rank())
		across, down, all := array(t, g, me), array(t, g, me), array(t, g, me)
		for range 2 { // the second time, nothing has to connect
			first := row.Start(t.Context(), allsum.AllReduce(across, allsum.Max))
			second := column.Start(t.Context(), allsum.Broadcast(down, 0))
			must(t, first.Wait(), second.Wait())
		}
		must(t, row.Close(), column.Close(), g.Do(t.Context(), allsum.AllReduce(all, allsum.Sum)))
		expect(t, across, me|1)
		expect(t, down, me|2)
		expect(t, all, 6)
		must(t, g.Close(), gpu.Close(cfg.Device))
	})
}

func TestMoreThan2To31Elements(t *testing.T) {
	job{hardware: true, size: 2}.runWithNCCLAndIPC(t, func(t *testing.T) {
		g := join(t, config(t))
		const n = 1<<31 + 5
		data, err := allsum.Alloc[uint8](g, n)
		must(t, err)
		tail := data.Slice(n-2, n)
		must(t, tail.CopyFrom([]uint8{1, uint8(g.Rank())}), g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)))
		expect(t, tail, 2, 1)
		must(t, g.Close())
	})
}

// fillPTX is fill(uint8 add, int64 *dst, int32 n, int64 base), which waits for
// a tenth of a second and then sets dst[i] = base + add + i.
const fillPTX = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u8 add, .param .u64 dst, .param .u32 n, .param .u64 base)
{
	.reg .pred %p;
	.reg .u32 %i, %a, %b;
	.reg .u64 %x, %y;
	mov.u64 %x, %globaltimer;
	add.u64 %x, %x, 100000000;
WAIT:
	mov.u64 %y, %globaltimer;
	setp.lt.u64 %p, %y, %x;
	@%p bra WAIT;
	mov.u32 %a, %ctaid.x;
	mov.u32 %b, %ntid.x;
	mov.u32 %i, %tid.x;
	mad.lo.u32 %i, %a, %b, %i;
	ld.param.u32 %a, [n];
	setp.ge.u32 %p, %i, %a;
	@%p ret;
	ld.param.u8 %a, [add];
	add.u32 %a, %a, %i;
	ld.param.u64 %x, [base];
	mad.wide.u32 %x, %a, 1, %x;
	ld.param.u64 %y, [dst];
	mad.wide.u32 %y, %i, 8, %y;
	st.u64 [%y], %x;
	ret;
}`

func TestKernel(t *testing.T) {
	job{hardware: true, size: 1}.run(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		fill, err := gpu.LoadKernel(cfg.Device, fillPTX, "fill")
		must(t, err)
		data, copied := array(t, g, make([]int64, 300)...), array(t, g, make([]int64, 300)...)
		const base = 1 << 40
		args := []gpu.Arg{gpu.Scalar(uint8(7)), gpu.Pointer(data.Slice(1, 299)), gpu.Scalar(int32(298)), gpu.Scalar(int64(base))}
		must(t, fill.Launch(gpu.Cover(298), args...), g.Do(t.Context(), allsum.AllReduceInto(copied, data, allsum.Sum)))
		expect(t, copied.Slice(0, 2), 0, base+7)
		expect(t, copied.Slice(298, 300), base+7+297, 0)

		if err := fill.Launch(gpu.Grid{}, args...); !errors.Is(err, allsum.ErrArgument) {
			t.Errorf("with no grid, Launch = %v", err)
		}
		if _, err := gpu.LoadKernel(cfg.Device, fillPTX, "spill"); err == nil || !strings.Contains(err.Error(), `no entry "spill"`) {
			t.Errorf("with a wrong name, LoadKernel = %v", err)
		}
		badPTX := strings.Replace(fillPTX, "st.u64", "stow.u64", 1)
		if _, err := gpu.LoadKernel(cfg.Device, badPTX, "fill"); err == nil || !strings.Contains(err.Error(), "stow") {
			t.Errorf("with bad PTX, LoadKernel = %v", err)
		}
		if _, err := allsum.Alloc[uint8](g, 1<<44); err == nil || !strings.Contains(err.Error(), "out of memory") {
			t.Errorf("Alloc of 16 TiB = %v", err)
		}
		must(t, gpu.Sync(cfg.Device), g.Close(), gpu.Close(cfg.Device))
	})
}

// BenchmarkDo times allsum's own cost of a call, with no peer to wait for.
func BenchmarkDo(b *testing.B) {
	dev, err := gpu.Open(0)
	if err != nil {
		need.MissingGPU(b, err)
	}
	defer gpu.Close(dev)
	g, err := allsum.Join(b.Context(), allsum.Config{Size: 1, Device: dev})
	if err != nil {
		b.Fatal(err)
	}
	defer g.Close()
	data, err := allsum.Alloc[float32](g, 4)
	if err != nil {
		b.Fatal(err)
	}
	for _, form := range []struct {
		name string
		dst  *allsum.Array[float32]
	}{{"in place", data.Slice(0, 2)}, {"out of place", data.Slice(2, 4)}} {
		b.Run(form.name, func(b *testing.B) {
			call := allsum.AllReduceInto(form.dst, data.Slice(0, 2), allsum.Sum)
			for b.Loop() {
				if err := g.Do(b.Context(), call); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
