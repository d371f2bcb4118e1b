package driver

import (
	"encoding/hex"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/accel/dl"
)

// A cudaGPU works in its device's primary context, which NCCL uses too.
type cudaGPU struct {
	*cuda
	device, context uintptr
	info            Info
}

func (c *cuda) Open(index int) (GPU, error) {
	var device int32
	if err := c.check("cuDeviceGet", c.deviceGet.Call(uintptr(unsafe.Pointer(&device)), uintptr(index))); err != nil {
		return nil, err
	}
	g := &cudaGPU{cuda: c, device: uintptr(device)}
	var model, busID [256]byte
	var uuid [16]byte
	if err := c.check("cuDeviceGetName", c.deviceGetName.Call(uintptr(unsafe.Pointer(&model)), uintptr(len(model)), g.device)); err != nil {
		return nil, err
	}
	if err := c.check("cuDeviceGetPCIBusId", c.deviceGetPCIBusID.Call(uintptr(unsafe.Pointer(&busID)), uintptr(len(busID)), g.device)); err != nil {
		return nil, err
	}
	if err := c.check("cuDeviceGetUuid", c.deviceGetUUID.Call(uintptr(unsafe.Pointer(&uuid)), g.device)); err != nil {
		return nil, err
	}
	g.info = Info{
		Model: unix.ByteSliceToString(model[:]),
		BusID: strings.ToLower(unix.ByteSliceToString(busID[:])),
		UUID:  hex.EncodeToString(uuid[:]),
	}
	if err := c.check("cuDevicePrimaryCtxRetain", c.ctxRetain.Call(uintptr(unsafe.Pointer(&g.context)), g.device)); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *cudaGPU) Info() Info { return g.info }

func (g *cudaGPU) Bind() error {
	return g.check("cuCtxSetCurrent", g.ctxSetCurrent.Call(g.context))
}

func (g *cudaGPU) Close() error {
	return g.check("cuDevicePrimaryCtxRelease", g.ctxRelease.Call(g.device))
}

func (g *cudaGPU) Alloc(size int) (uintptr, error) {
	var addr uintptr
	err := g.check("cuMemAlloc", g.memAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size)))
	return addr, err
}

func (g *cudaGPU) Free(addr uintptr) error {
	return g.check("cuMemFree", g.memFree.Call(addr))
}

func (g *cudaGPU) Zero(dst uintptr, size int, s Stream) error {
	return g.check("cuMemsetD8Async", g.memset.Call(dst, 0, uintptr(size), uintptr(s)))
}

func (g *cudaGPU) Copy(dst, src uintptr, size int, s Stream) error {
	return g.check("cuMemcpyDtoDAsync", g.copyDtoD.Call(dst, src, uintptr(size), uintptr(s)))
}

func (g *cudaGPU) Upload(dst uintptr, src []byte, s Stream) error {
	return g.check("cuMemcpyHtoDAsync", g.copyHtoD.Call(dst, uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)), uintptr(s)))
}

func (g *cudaGPU) Download(dst []byte, src uintptr, s Stream) error {
	return g.check("cuMemcpyDtoHAsync", g.copyDtoH.Call(uintptr(unsafe.Pointer(unsafe.SliceData(dst))), src, uintptr(len(dst)), uintptr(s)))
}

func (g *cudaGPU) NewStream() (Stream, error) {
	const nonBlocking = 1
	var s Stream
	err := g.check("cuStreamCreate", g.streamCreate.Call(uintptr(unsafe.Pointer(&s)), nonBlocking))
	return s, err
}

func (g *cudaGPU) DestroyStream(s Stream) error {
	return g.check("cuStreamDestroy", g.streamDestroy.Call(uintptr(s)))
}

func (g *cudaGPU) Follow(s, lead Stream) error {
	const noTiming = 2
	var event uintptr
	if err := g.check("cuEventCreate", g.eventCreate.Call(uintptr(unsafe.Pointer(&event)), noTiming)); err != nil {
		return err
	}
	defer g.eventDestroy.Call(event) // the driver keeps it until it has fired
	if err := g.check("cuEventRecord", g.eventRecord.Call(event, uintptr(lead))); err != nil {
		return err
	}
	return g.check("cuStreamWaitEvent", g.streamWaitEvent.Call(uintptr(s), event, 0))
}

func (g *cudaGPU) Done(s Stream) (bool, error) {
	result := g.streamQuery.Call(uintptr(s))
	if int32(result) == cuNotReady {
		return false, nil
	}
	return int32(result) == 0, g.check("cuStreamQuery", result)
}

func (g *cudaGPU) Sync(s Stream) error {
	return g.check("cuStreamSynchronize", g.streamSynchronize.Call(uintptr(s)))
}

func (g *cudaGPU) Load(ptx, name string) (Kernel, error) {
	const errorLog, errorLogSize = 5, 6
	log := make([]byte, 4096)
	var pinner runtime.Pinner
	pinner.Pin(&log[0])
	defer pinner.Unpin()
	options := [...]int32{errorLog, errorLogSize}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}

	var k Kernel
	result := g.moduleLoad.Call(uintptr(unsafe.Pointer(&k.Module)), uintptr(dl.CString(ptx)),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err := g.check("cuModuleLoadData", result); err != nil {
		if complaint := strings.TrimSpace(unix.ByteSliceToString(log)); complaint != "" {
			err = fmt.Errorf("%w: %s", err, complaint)
		}
		return Kernel{}, err
	}
	result = g.moduleGetFunction.Call(uintptr(unsafe.Pointer(&k.Func)), k.Module, uintptr(dl.CString(name)))
	if err := g.check("cuModuleGetFunction", result); err != nil {
		g.moduleUnload.Call(k.Module)
		if int32(result) == cuNotFound {
			err = fmt.Errorf("the PTX has no entry %q", name)
		}
		return Kernel{}, err
	}
	k.Params = g.paramSizes(k.Func)
	return k, nil
}

func (g *cudaGPU) paramSizes(function uintptr) []int {
	if g.funcGetParamInfo == 0 {
		return nil
	}
	sizes := []int{}
	for {
		var offset, size uintptr
		switch int32(g.funcGetParamInfo.Call(function, uintptr(len(sizes)), uintptr(unsafe.Pointer(&offset)), uintptr(unsafe.Pointer(&size)))) {
		case 0:
			sizes = append(sizes, int(size))
		case cuInvalidValue: // past the last one
			return sizes
		default:
			return nil
		}
	}
}

func (g *cudaGPU) Unload(k Kernel) error {
	return g.check("cuModuleUnload", g.moduleUnload.Call(k.Module))
}

func (g *cudaGPU) Launch(k Kernel, grid Grid, params []byte, s Stream) error {
	const bufferPointer, bufferSize = 1, 2
	var extra [5]uintptr // pairs of a key and a value, and a final 0
	if len(params) > 0 {
		size := new(len(params))
		var pinner runtime.Pinner
		pinner.Pin(&params[0])
		pinner.Pin(size)
		defer pinner.Unpin()
		extra = [5]uintptr{bufferPointer, uintptr(unsafe.Pointer(&params[0])), bufferSize, uintptr(unsafe.Pointer(size))}
	}
	return g.check("cuLaunchKernel", g.launchKernel.Call(k.Func,
		uintptr(grid.Blocks[0]), uintptr(grid.Blocks[1]), uintptr(grid.Blocks[2]),
		uintptr(grid.Threads[0]), uintptr(grid.Threads[1]), uintptr(grid.Threads[2]),
		uintptr(grid.SharedBytes), uintptr(s), 0, uintptr(unsafe.Pointer(&extra))))
}
