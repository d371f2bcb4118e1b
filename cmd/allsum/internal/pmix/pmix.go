// Package pmix passes rank 0's address through Open MPI's mpirun. PMIx has no stable wire
// protocol, so this needs its C library, which package allsum itself must not load.
package pmix

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/job/discovery"
)

// Opener returns nil if this build cannot load libraries.
func Opener() discovery.Opener {
	if dl.Supported() != nil {
		return nil
	}
	return open
}

// These are from pmix_common.h, and are the same in all versions since 2.
const (
	typeString  = 3 // PMIX_STRING
	scopeGlobal = 3 // PMIX_GLOBAL

	errTimeout  = -24 // PMIX_ERR_TIMEOUT
	errNotFound = -46 // PMIX_ERR_NOT_FOUND
)

// A proc is a pmix_proc_t.
type proc struct {
	namespace [256]byte
	rank      uint32
}

// A value is a pmix_value_t that holds a string.
type value struct {
	kind uint16
	text unsafe.Pointer
	_    [16]byte // the rest of the union
}

const (
	key          = "allsum.master"
	closeTimeout = 2 * time.Second
)

type client struct {
	library
	self proc
}

func open(ctx context.Context) (discovery.Exchange, error) {
	lib, err := load()
	if err != nil {
		return nil, err
	}
	c := &client{library: lib}
	status, err := call(ctx, func() uintptr { return c.init.Call(uintptr(unsafe.Pointer(&c.self)), 0, 0) })
	return c, c.check("PMIx_Init", status, err)
}

func (c *client) Publish(ctx context.Context, text string) error {
	v := &value{kind: typeString, text: dl.CString(text)}
	status, err := call(ctx, func() uintptr { return c.put.Call(scopeGlobal, uintptr(dl.CString(key)), uintptr(unsafe.Pointer(v))) })
	if err := c.check("PMIx_Put", status, err); err != nil {
		return err
	}
	status, err = call(ctx, func() uintptr { return c.commit.Call() })
	return c.check("PMIx_Commit", status, err)
}

func (c *client) Lookup(ctx context.Context) (string, error) {
	rank0 := &proc{namespace: c.self.namespace}
	var v *value // C allocates it, and it is too small to be worth freeing
	status, err := call(ctx, func() uintptr {
		return c.get.Call(uintptr(unsafe.Pointer(rank0)), uintptr(dl.CString(key)), 0, 0, uintptr(unsafe.Pointer(&v)))
	})
	if status == errTimeout || status == errNotFound {
		return "", nil
	}
	if err := c.check("PMIx_Get", status, err); err != nil {
		return "", err
	}
	if v == nil || v.kind != typeString {
		return "", fmt.Errorf("PMIx_Get in %s gave no string", c.init.File())
	}
	return dl.String(uintptr(v.text)), nil
}

func (c *client) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_, _ = call(ctx, func() uintptr { return c.finalize.Call(0, 0) }) // if the launcher does not answer, nothing more can be done
}

// call returns the status of a C function, or abandons it when ctx ends.
func call(ctx context.Context, f func() uintptr) (int32, error) {
	status := make(chan int32, 1)
	go func() { status <- int32(f()) }()
	select {
	case s := <-status:
		return s, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// check turns the results of call into one error.
func (c *client) check(function string, status int32, err error) error {
	if err == nil && status != 0 {
		return fmt.Errorf("%s in %s failed: %s", function, c.init.File(), dl.String(c.errorString.Call(uintptr(status))))
	}
	return err
}
