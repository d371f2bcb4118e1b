package engine

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// An Array is memory that a job allocated, or a view of a part of it. A nil Array
// is like a view that is out of range: it is empty, and using it is an error.
type Array struct {
	buf  coll.Buf // first, because the typed front takes a *Array for a *coll.Buf
	view bool
}

// MaxElements is the longest Array. Its size in bytes fits an int for any type.
const MaxElements = math.MaxInt / 16

// newArray calls alloc for a zeroed block, and for its address if it is host memory.
func (j *job) newArray(alloc func(size int) (*coll.Block, unsafe.Pointer, error), typ elem.Type, n int) (*Array, error) {
	if n < 0 || n > MaxElements {
		return nil, j.argumentError("alloc", fmt.Errorf("%d is no length", n))
	}
	block, ptr, err := alloc(n * typ.Size())
	if err != nil {
		return nil, j.localError(fmt.Sprintf("alloc(%d x %v)", n, typ), err)
	}
	return &Array{buf: coll.Buf{Ptr: ptr, Len: n, Block: block, Type: typ}}, nil
}

// alloc allocates on the job's GPU, or else in shared memory, or else in the process's own.
func (j *job) alloc(size int) (*coll.Block, unsafe.Pointer, error) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	switch {
	case j.closed:
		return nil, nil, coll.ErrClosed
	case j.device != nil:
		addr, err := j.device.Alloc(size)
		free := func() error { return j.device.Free(addr) }
		return &coll.Block{Size: size, Device: j.device, Addr: addr, Free: free}, nil, err
	case uint64(size) > shm.HostMemory():
		return nil, nil, fmt.Errorf("%d bytes are more memory than this host has", size)
	case j.heap == nil || size == 0:
		mem, free, err := shm.AllocPrivate(size)
		return &coll.Block{Size: size, Free: free}, unsafe.Pointer(unsafe.SliceData(mem)), err
	}
	heap := j.heap // the Array may outlive the job
	base, err := heap.Reserve(size)
	if err != nil {
		return nil, nil, err
	}
	mem, err := heap.Map(base, size)
	if err != nil {
		heap.Unreserve(base, size)
		return nil, nil, err
	}
	free := func() error { return heap.Unmap(base, mem, true) }
	return &coll.Block{Size: size, Heap: heap.ID(), Base: base, Free: free}, unsafe.Pointer(&mem[0]), nil
}

// Len returns the number of elements.
func (a *Array) Len() int {
	if a == nil {
		return 0
	}
	return a.buf.Len
}

// Slice returns a view of elements [from, to).
func (a *Array) Slice(from, to int) *Array {
	if a == nil || from < 0 || to < from || to > a.buf.Len {
		return &Array{}
	}
	return &Array{buf: a.buf.Slice(from, to), view: true}
}

// Ref returns the Array as an argument for a call.
func (a *Array) Ref() coll.Ref {
	if a == nil {
		return coll.Ref{}
	}
	return coll.BufRef(&a.buf)
}

// HostPointer returns the first element, or nil if the Array is on a GPU or freed.
func (a *Array) HostPointer() unsafe.Pointer {
	if a == nil || a.buf.Ptr == nil || a.buf.Block.Freed() {
		return nil
	}
	return a.buf.Ptr
}

// CopyFrom fills the Array from n elements of host memory.
func (a *Array) CopyFrom(src unsafe.Pointer, n int) error {
	return a.copy(src, n, func(host []byte) error {
		if a.buf.OnGPU() {
			return a.buf.Block.Device.Upload(a.buf.Addr(), host)
		}
		coll.Copy(a.buf.Bytes(), host)
		return nil
	})
}

// CopyTo fills n elements of host memory from the Array.
func (a *Array) CopyTo(dst unsafe.Pointer, n int) error {
	return a.copy(dst, n, func(host []byte) error {
		if a.buf.OnGPU() {
			return a.buf.Block.Device.Download(host, a.buf.Addr())
		}
		coll.Copy(host, a.buf.Bytes())
		return nil
	})
}

var (
	errNoArray = fmt.Errorf("%w: the Array is nil, or a view out of range", coll.ErrArgument)
	errFreed   = errors.New("the Array has been freed")
)

func (a *Array) copy(host unsafe.Pointer, n int, move func(host []byte) error) error {
	if a == nil || a.buf.Block == nil {
		return errNoArray
	}
	if n != a.buf.Len {
		return fmt.Errorf("%w: the slice has %d elements and the Array has %d", coll.ErrArgument, n, a.buf.Len)
	}
	if !a.buf.Block.Retain() {
		return fmt.Errorf("%w: %w", coll.ErrArgument, errFreed)
	}
	defer a.buf.Block.Release()
	if n == 0 {
		return nil
	}
	return move(unsafe.Slice((*byte)(host), a.buf.Size()))
}

// Free gives the memory back, unless a call is using it.
func (a *Array) Free() error {
	if a == nil || a.buf.Block == nil {
		return errNoArray
	}
	if a.view {
		return fmt.Errorf("%w: a view cannot be freed, only the Array that Alloc returned", coll.ErrArgument)
	}
	block := a.buf.Block
	marked := block.MarkFreed()
	switch {
	case !marked && block.Freed():
		return fmt.Errorf("%w: %w", coll.ErrArgument, errFreed)
	case !marked:
		return fmt.Errorf("%w: a call is still using the Array", coll.ErrArgument)
	case block.Free == nil: // it is on Go's heap
		a.buf.Ptr = nil
		return nil
	}
	return block.Free()
}
