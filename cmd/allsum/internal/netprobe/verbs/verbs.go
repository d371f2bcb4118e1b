// Package verbs calls the host's libibverbs, without cgo. It has what is needed for RDMA
// writes between two reliable queue pairs. A faulty device can make any call hang.
package verbs

import (
	"net/netip"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// An Error is the failure of one verb.
type Error struct {
	Verb  string
	Errno syscall.Errno
}

func (e *Error) Error() string { return e.Verb + ": " + e.Errno.Error() }
func (e *Error) Unwrap() error { return e.Errno }

// check returns the error of a verb whose result is an errno.
func check(verb string, result uintptr) error {
	if errno := int32(result); errno != 0 {
		return &Error{verb, syscall.Errno(max(errno, -errno))} // some providers negate it
	}
	return nil
}

// Find passes libibverbs to accept. It looks for it as NCCL does: under two names, on the loader's path.
func Find(accept func(dl.Lib) error) error {
	if dl.Load("libibverbs.so", accept) == nil {
		return nil
	}
	return dl.Search([]string{"libibverbs.so.1"}, []string{""}, accept)
}

type library struct {
	errnoLocation                           dl.Func
	getDeviceList, getDeviceName            dl.Func
	openDevice, queryPort, queryGID         dl.Func
	allocPD, regMR, deregMR                 dl.Func
	createCQ, destroyCQ                     dl.Func
	createQP, modifyQP, destroyQP, wcStatus dl.Func
}

func (l *library) bind(lib dl.Lib) error {
	return lib.Bind(map[string]*dl.Func{
		"__errno_location":    &l.errnoLocation,
		"ibv_get_device_list": &l.getDeviceList, "ibv_get_device_name": &l.getDeviceName,
		"ibv_open_device": &l.openDevice, "ibv_query_port": &l.queryPort, "ibv_query_gid": &l.queryGID,
		"ibv_alloc_pd": &l.allocPD, "ibv_reg_mr": &l.regMR, "ibv_dereg_mr": &l.deregMR,
		"ibv_create_cq": &l.createCQ, "ibv_destroy_cq": &l.destroyCQ,
		"ibv_create_qp": &l.createQP, "ibv_modify_qp": &l.modifyQP, "ibv_destroy_qp": &l.destroyQP,
		"ibv_wc_status_str": &l.wcStatus,
	})
}

// create calls a verb that returns a pointer, or else sets the thread's errno.
//
//go:uintptrescapes
func (l *library) create(verb string, f dl.Func, args ...uintptr) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := at[int32](l.errnoLocation.Call())
	pointer := f.Call(args...)
	if pointer == 0 {
		return 0, &Error{verb, syscall.Errno(*errno)}
	}
	return pointer, nil
}

// A Device is an RDMA device for which libibverbs has a provider.
type Device struct {
	Name   string
	lib    *library
	handle uintptr
}

// Devices loads libibverbs, and returns the devices in the order in which it lists them.
func Devices() ([]Device, error) {
	lib := new(library)
	if err := Find(lib.bind); err != nil {
		return nil, err
	}
	var count int32
	list, err := lib.create("ibv_get_device_list", lib.getDeviceList, uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return nil, err
	}
	var devices []Device
	for _, handle := range unsafe.Slice(at[uintptr](list), count) {
		devices = append(devices, Device{dl.String(lib.getDeviceName.Call(handle)), lib, handle})
	}
	return devices, nil
}

// A Port is a port of an open device. It stays open until the process exits.
type Port struct {
	MTU         int    // the active one, in bytes
	LID         uint16 // on InfiniBand
	GRHRequired bool   // every packet needs a global route header

	lib             *library
	context, domain uintptr
	number          uint8
}

// Open opens one of the device's ports, which are numbered from 1.
func (d Device) Open(number int) (p *Port, err error) {
	p = &Port{lib: d.lib, number: uint8(number)}
	if p.context, err = d.lib.create("ibv_open_device", d.lib.openDevice, d.handle); err != nil {
		return nil, err
	}
	if p.domain, err = d.lib.create("ibv_alloc_pd", d.lib.allocPD, p.context); err != nil {
		return nil, err
	}
	var attr cPortAttr
	if err := check("ibv_query_port", d.lib.queryPort.Call(p.context, uintptr(number), uintptr(unsafe.Pointer(&attr)))); err != nil {
		return nil, err
	}
	p.MTU = MinMTU / 2 << attr.activeMTU
	p.LID = attr.lid
	p.GRHRequired = attr.flags&grhRequired != 0
	return p, nil
}

// GID returns an entry of the port's GID table. It is all zeros if the entry is empty, or cannot be read.
func (p *Port) GID(index int) netip.Addr {
	var gid [16]byte
	p.lib.queryGID.Call(p.context, uintptr(p.number), uintptr(index), uintptr(unsafe.Pointer(&gid)))
	return netip.AddrFrom16(gid)
}

// A Region is memory that the port and its peers may write to. It is locked, and at first all zeros.
type Region struct {
	Bytes  []byte
	lib    *library
	handle uintptr
}

// Register allocates a region.
func (p *Port) Register(size int) (*Region, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	r := &Region{Bytes: memory, lib: p.lib}
	r.handle, err = p.lib.create("ibv_reg_mr", p.lib.regMR, p.domain, r.start(), uintptr(size), localWrite|remoteWrite)
	if err != nil {
		_ = unix.Munmap(memory) // it is a whole mapping
		return nil, err
	}
	return r, nil
}

func (r *Region) start() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(r.Bytes))) }

// A Remote is a place in a peer's region.
type Remote struct {
	Addr uint64
	Key  uint32
}

// Remote returns what a peer needs to write to the region, from an offset on.
func (r *Region) Remote(offset int) Remote {
	return Remote{Addr: uint64(r.start()) + uint64(offset), Key: at[cRegion](r.handle).rkey}
}

// Close frees the region.
func (r *Region) Close() {
	r.lib.deregMR.Call(r.handle)
	_ = unix.Munmap(r.Bytes) // it is a whole mapping
}
