package driver

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// A gpu works in its device's primary context, which NCCL uses too.
type gpu struct {
	*api
	device  uintptr
	context dl.Args // what Bind makes current: under HIP, the index
	info    Info
}

func (a *api) BusID(index int) (string, error) {
	_, bus, err := a.locate(index)
	return bus, err
}

// locate returns the driver's handle of a GPU, and its bus id.
func (a *api) locate(index int) (device uintptr, bus string, err error) {
	var handle int32
	if err := a.check(&a.deviceGet, a.deviceGet.Call(uintptr(unsafe.Pointer(&handle)), uintptr(index))); err != nil {
		return 0, "", err
	}
	var id [256]byte
	err = a.check(&a.deviceGetPCIBusID, a.deviceGetPCIBusID.Call(uintptr(unsafe.Pointer(&id)), uintptr(len(id)), uintptr(handle)))
	return uintptr(handle), strings.ToLower(unix.ByteSliceToString(id[:])), err
}

func (a *api) Open(index int) (GPU, error) {
	device, bus, err := a.locate(index)
	if err != nil {
		return nil, err
	}
	g := &gpu{api: a, device: device, context: dl.Args{uintptr(index)}}
	var model [256]byte
	var uuid [16]byte
	err = cmp.Or(
		a.check(&a.deviceGetName, a.deviceGetName.Call(uintptr(unsafe.Pointer(&model)), uintptr(len(model)), g.device)),
		a.check(&a.deviceGetUUID, a.deviceGetUUID.Call(uintptr(unsafe.Pointer(&uuid)), g.device)),
	)
	if err != nil {
		return nil, err
	}
	g.info = Info{
		Model: unix.ByteSliceToString(model[:]),
		BusID: bus,
		Card:  hex.EncodeToString(uuid[:]),
	}
	if a.vendor == AMD {
		// Some of AMD's cards have no UUID, and the partitions of one may share theirs.
		// Each partition has its own function number in the bus id.
		host, _ := os.Hostname()
		g.info.Card += "@" + host + "/" + g.info.BusID
		g.info.UUID = g.info.Card
		return g, nil
	}
	if a.instanceGetUUID.Func != 0 {
		if err := a.check(&a.instanceGetUUID, a.instanceGetUUID.Call(uintptr(unsafe.Pointer(&uuid)), g.device)); err != nil {
			return nil, err
		}
	}
	g.info.UUID = hex.EncodeToString(uuid[:])
	if err := a.check(&a.ctxRetain, a.ctxRetain.Call(uintptr(unsafe.Pointer(&g.context)), g.device)); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *gpu) Info() Info  { return g.info }
func (g *gpu) Bind() error { return g.check(&g.setCurrent, g.setCurrent.Apply(&g.context)) }

func (g *gpu) Close() error {
	if g.vendor == AMD {
		return nil
	}
	return g.check(&g.ctxRelease, g.ctxRelease.Call(g.device))
}

func (g *gpu) Architecture() (Architecture, error) {
	if g.deviceGetAttribute.Func == 0 {
		return Architecture{}, g.unsupported("the attributes of a GPU")
	}
	const multiprocessorCount, integrated, capabilityMajor = 16, 18, 75 // CU_DEVICE_ATTRIBUTE_...
	var err error
	attribute := func(which uintptr) int {
		var value int32
		err = cmp.Or(err, g.check(&g.deviceGetAttribute, g.deviceGetAttribute.Call(uintptr(unsafe.Pointer(&value)), which, g.device)))
		return int(value)
	}
	a := Architecture{Major: attribute(capabilityMajor), Multiprocessors: attribute(multiprocessorCount), Integrated: attribute(integrated) != 0}
	return a, err
}

func (g *gpu) AllocPinned(size int) ([]byte, error) {
	if g.hostAlloc.Func == 0 {
		return nil, g.unsupported("pinned memory")
	}
	var first *byte
	if err := g.check(&g.hostAlloc, g.hostAlloc.Call(uintptr(unsafe.Pointer(&first)), uintptr(size), 0)); err != nil {
		return nil, err
	}
	return unsafe.Slice(first, size), nil
}

func (g *gpu) Alloc(size int) (uintptr, error) {
	var addr uintptr
	result := g.memAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size))
	err := g.check(&g.memAlloc, result)
	if int32(result) != outOfMemory {
		return addr, err
	}
	if m, infoErr := g.Memory(); infoErr == nil {
		err = fmt.Errorf("%d of its %d MiB are free: %w", m.Free>>20, m.Total>>20, err)
	}
	return addr, err
}

func (g *gpu) Memory() (m Memory, err error) {
	err = g.check(&g.memGetInfo, g.memGetInfo.Call(uintptr(unsafe.Pointer(&m.Free)), uintptr(unsafe.Pointer(&m.Total))))
	return m, err
}

func (g *gpu) Free(addr uintptr) error { return g.check(&g.memFree, g.memFree.Call(addr)) }

func (g *gpu) IsDeviceMemory(addr uintptr) bool {
	var base, size uintptr
	return int32(g.memGetRange.Call(uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), addr)) == 0
}

func (g *gpu) Zero(dst uintptr, size int, s Stream) error {
	return g.check(&g.memset, g.memset.Call(dst, 0, uintptr(size), uintptr(s)))
}

func (g *gpu) Copy(dst, src uintptr, size int, s Stream) error {
	return g.check(&g.copyDtoD, g.copyDtoD.Apply(&dl.Args{dst, src, uintptr(size), uintptr(s)}))
}

func (g *gpu) Upload(dst uintptr, src []byte, s Stream) error {
	return g.check(&g.copyHtoD, g.copyHtoD.Call(dst, uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)), uintptr(s)))
}

func (g *gpu) Download(dst []byte, src uintptr, s Stream) error {
	return g.check(&g.copyDtoH, g.copyDtoH.Call(uintptr(unsafe.Pointer(unsafe.SliceData(dst))), src, uintptr(len(dst)), uintptr(s)))
}

func (g *gpu) Export(addr uintptr) (h Handle, err error) {
	if g.ipcGet.Func == 0 {
		return h, g.unsupported("sharing memory between processes")
	}
	err = g.check(&g.ipcGet, g.ipcGet.Call(uintptr(unsafe.Pointer(&h)), addr))
	return h, err
}

// Import passes the handle by value, as C's calling convention has it: on arm64
// by a pointer to a copy, and on amd64 on the stack, past the six registers.
func (g *gpu) Import(h Handle) (addr uintptr, err error) {
	if g.ipcOpen.Func == 0 {
		return 0, g.unsupported("sharing memory between processes")
	}
	const lazyPeerAccess = 1
	var result uintptr
	if runtime.GOARCH == "arm64" {
		result = g.ipcOpen.Call(uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&h)), lazyPeerAccess)
	} else {
		var w [8]uintptr
		for i := range w {
			w[i] = uintptr(binary.NativeEndian.Uint64(h[8*i:]))
		}
		result = g.ipcOpen.Call(uintptr(unsafe.Pointer(&addr)), lazyPeerAccess, 0, 0, 0, 0, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
	}
	return addr, g.check(&g.ipcOpen, result)
}

func (g *gpu) Unmap(addr uintptr) error { return g.check(&g.ipcClose, g.ipcClose.Call(addr)) }
