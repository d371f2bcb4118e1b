package bridge

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/engine"
)

// Ranks that share a GPU cannot reach PyTorch's memory there. So Python copies its tensors
// to and from Arrays, which it knows by their addresses.

// openGPU opens the process's first GPU. It loads no NCCL, since PyTorch has its own.
var openGPU = sync.OnceValues(func() (*engine.Device, error) {
	driver, err := gpubackend.LoadDriver()
	if err != nil {
		return nil, err
	}
	d, err := gpubackend.Open(driver, 0, nil)
	if err != nil {
		return nil, err
	}
	d.OnFallback = func(why string) { whyNoIPC.Store(&why) }
	return new(engine.Device(coll.Hide(&coll.DeviceRef{Device: d}))), nil
})

// whyNoIPC is for the group that is being made, if that cannot use CUDA IPC on one GPU.
var whyNoIPC atomic.Pointer[string]

// arrays are those of one job. Each holds bytes.
type arrays struct {
	mu  sync.Mutex
	all []*engine.Array
}

// holding returns the index of the Array that has size bytes at an address, or -1. The caller holds mu.
func (a *arrays) holding(address uintptr, size int) int {
	return slices.IndexFunc(a.all, func(array *engine.Array) bool {
		buf := array.Ref().Buf()
		return size == 0 || address >= buf.Addr() && address+uintptr(size) <= buf.Addr()+uintptr(buf.Len)
	})
}

func (a *arrays) freeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, array := range a.all {
		_ = array.Free() // a broken GPU shows in PyTorch's next call
	}
	a.all = nil
}

// alloc returns the address of a new Array.
func (g *group) alloc(size int) Reply {
	array, err := g.Alloc(elem.Uint8, size)
	if err != nil {
		return g.result(err)
	}
	a := &g.job.arrays
	a.mu.Lock()
	defer a.mu.Unlock()
	a.all = append(a.all, array)
	buf := array.Ref().Buf()
	return Reply{Number: int64(buf.Addr())}
}

func (g *group) free(address int) Reply {
	a := &g.job.arrays
	a.mu.Lock()
	defer a.mu.Unlock()
	i := a.holding(uintptr(address), 1)
	if i < 0 {
		return fail(errNoArray)
	}
	array := a.all[i]
	a.all = slices.Delete(a.all, i, i+1)
	return g.result(array.Free())
}

var errNoArray = fmt.Errorf("%w: the buffer is not in the memory of a GPU that the group shares", coll.ErrArgument)

// gpuRef refers to a part of an Array. An empty buffer has no address, and gets any Array.
func (g *group) gpuRef(address uintptr, length int, typ elem.Type) (coll.Ref, error) {
	a := &g.job.arrays
	a.mu.Lock()
	defer a.mu.Unlock()
	i := a.holding(address, length*typ.Size())
	if i < 0 || !g.SharesGPU() {
		return coll.Ref{}, errNoArray
	}
	buf := a.all[i].Ref().Buf()
	if length > 0 {
		buf.Off = int(address - buf.Addr())
	}
	buf.Len, buf.Type = length, typ
	return coll.BufRef(&buf), nil
}
