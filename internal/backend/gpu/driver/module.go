package driver

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

func (g *gpu) Load(ptx string, names ...string) ([]Kernel, error) {
	if g.moduleLoad.Func == 0 {
		return nil, g.unsupported("PTX")
	}
	const errorLog, errorLogSize = 5, 6 // CU_JIT_ERROR_LOG_BUFFER and its _SIZE_BYTES
	log := make([]byte, 4096)
	var pinner runtime.Pinner
	pinner.Pin(&log[0])
	defer pinner.Unpin()
	options := [...]int32{errorLog, errorLogSize}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}

	var module uintptr
	result := g.moduleLoad.Call(uintptr(unsafe.Pointer(&module)), uintptr(dl.CString(ptx)),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err := g.check(&g.moduleLoad, result); err != nil {
		if messages := strings.TrimSpace(unix.ByteSliceToString(log)); messages != "" {
			err = fmt.Errorf("%w: %s", err, messages)
		}
		return nil, err
	}
	kernels := make([]Kernel, len(names))
	for i, name := range names {
		k := &kernels[i]
		result = g.moduleGetFunction.Call(uintptr(unsafe.Pointer(&k.Func)), module, uintptr(dl.CString(name)))
		if err := g.check(&g.moduleGetFunction, result); err != nil {
			g.moduleUnload.Call(module)
			if int32(result) == notFound {
				err = fmt.Errorf("the PTX has no entry %q", name)
			}
			return nil, err
		}
		k.Module, k.Params = module, g.paramSizes(k.Func)
	}
	return kernels, nil
}

func (g *gpu) paramSizes(function uintptr) []int {
	if g.funcGetParamInfo.Func == 0 {
		return nil
	}
	sizes := []int{}
	for {
		var offset, size uintptr
		switch int32(g.funcGetParamInfo.Call(function, uintptr(len(sizes)), uintptr(unsafe.Pointer(&offset)), uintptr(unsafe.Pointer(&size)))) {
		case 0:
			sizes = append(sizes, int(size))
		case invalidValue: // past the last one
			return sizes
		default:
			return nil
		}
	}
}

func (g *gpu) Unload(k Kernel) error {
	return g.check(&g.moduleUnload, g.moduleUnload.Call(k.Module))
}

func (g *gpu) Launch(k Kernel, grid Grid, params []byte, s Stream) error {
	const bufferPointer, bufferSize = 1, 2 // CU_LAUNCH_PARAM_BUFFER_POINTER and _SIZE
	var extra [5]uintptr                   // pairs of a key and a value, and a final 0
	if len(params) > 0 {
		size := new(len(params))
		var pinner runtime.Pinner
		pinner.Pin(&params[0])
		pinner.Pin(size)
		defer pinner.Unpin()
		extra = [5]uintptr{bufferPointer, uintptr(unsafe.Pointer(&params[0])), bufferSize, uintptr(unsafe.Pointer(size))}
	}
	return g.check(&g.launchKernel, g.launchKernel.Call(k.Func,
		uintptr(grid.Blocks[0]), uintptr(grid.Blocks[1]), uintptr(grid.Blocks[2]),
		uintptr(grid.Threads[0]), uintptr(grid.Threads[1]), uintptr(grid.Threads[2]),
		uintptr(grid.SharedBytes), uintptr(s), 0, uintptr(unsafe.Pointer(&extra))))
}
