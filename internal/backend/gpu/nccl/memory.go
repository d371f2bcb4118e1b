package nccl

import (
	"errors"
	"fmt"
	"unsafe"
)

func (l *library) Alloc(size int) (addr uintptr, err error) {
	if l.memAlloc == 0 || l.memFree == 0 || l.register == 0 || l.deregister == 0 {
		return 0, fmt.Errorf("%w: registered memory needs NCCL 2.19, and this is %v", errors.ErrUnsupported, l.info.Version)
	}
	err = l.check("ncclMemAlloc", l.memAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size)))
	return addr, err
}

func (l *library) Free(addr uintptr) error { return l.check("ncclMemFree", l.memFree.Call(addr)) }

func (c *comm) Register(addr uintptr, size int) (handle uintptr, err error) {
	err = c.lib.check("ncclCommRegister", c.lib.register.Call(c.handle, addr, uintptr(size), uintptr(unsafe.Pointer(&handle))))
	return handle, err
}

func (c *comm) Deregister(handle uintptr) error {
	return c.lib.check("ncclCommDeregister", c.lib.deregister.Call(c.handle, handle))
}
