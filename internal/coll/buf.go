package coll

import (
	"sync/atomic"
	"unsafe"

	"github.com/allsum-go/allsum/internal/elem"
)

// A Buf is a run of elements: a plain slice, or part of a Block.
type Buf struct {
	Ptr   unsafe.Pointer // the first element; nil on a GPU
	Len   int            // in elements
	Block *Block         // nil for a plain slice
	Off   int            // bytes from the start of Block
	Type  elem.Type
}

// BufOf describes a slice.
func BufOf[T int | byte](s []T, typ elem.Type) Buf {
	return Buf{Ptr: unsafe.Pointer(unsafe.SliceData(s)), Len: len(s), Type: typ}
}

// Size returns the bytes in b.
func (b *Buf) Size() int { return b.Len * b.Type.Size() }

// Bytes returns the memory of b, which must not be on a GPU.
func (b *Buf) Bytes() []byte { return unsafe.Slice((*byte)(b.Ptr), b.Size()) }

// OnGPU reports whether b is in a device's memory.
func (b *Buf) OnGPU() bool { return b.Block != nil && b.Block.Device != nil }

// Addr returns the address of the first element, on the host or on the device.
func (b *Buf) Addr() uintptr {
	if b.OnGPU() {
		return b.Block.Addr + uintptr(b.Off)
	}
	return uintptr(b.Ptr)
}

// Slice returns elements [from, to) of b, which must hold them.
func (b *Buf) Slice(from, to int) Buf {
	part := *b
	part.Len = to - from
	if part.Len > 0 { // an empty part must not point past the end
		part.Off += from * b.Type.Size()
		if b.Ptr != nil {
			part.Ptr = unsafe.Add(b.Ptr, from*b.Type.Size())
		}
	}
	return part
}

// A Ref is a Buf in two words, so that it travels in registers.
type Ref struct {
	ptr unsafe.Pointer // the first element of a slice, or a Buf
	// For a slice, its length and type; for a Buf, 0.
	shape uint64
}

// SliceRef refers to n elements.
func SliceRef(first unsafe.Pointer, n int, typ elem.Type) Ref {
	return Ref{first, uint64(n)<<8 | uint64(typ)}
}

// BufRef refers to a Buf, which may be nil.
func BufRef(b *Buf) Ref { return Ref{ptr: unsafe.Pointer(b)} }

// Load describes in a zero Buf what r refers to.
func (r Ref) Load(b *Buf) {
	if r.shape != 0 {
		b.Ptr, b.Len, b.Type = r.ptr, int(r.shape>>8), elem.Type(r.shape)
	} else if r.ptr != nil {
		*b = *(*Buf)(r.ptr)
	}
}

// Buf returns what r refers to.
func (r Ref) Buf() (b Buf) {
	r.Load(&b)
	return b
}

// A Block is one allocation, which Arrays view.
type Block struct {
	Size int // in bytes

	// On a GPU: the device, and the address there.
	Device Device
	Addr   uintptr
	// ForStreams says that the device cannot lend it, nor order its use.
	ForStreams bool

	// In memory that a host's ranks share: which heap, and where in it.
	// Heap is 0 for any other memory.
	Heap, Base uint64

	// Release gives the memory back. It is nil if that is not allsum's job.
	Release func() error

	// users counts those who Hold the block, and is -1 once it is retired.
	users atomic.Int64
}

// Hold keeps b from being retired until Drop. It fails if b is retired.
func (b *Block) Hold() bool {
	for {
		n := b.users.Load()
		if n < 0 {
			return false
		}
		if b.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Drop undoes one Hold.
func (b *Block) Drop() { b.users.Add(-1) }

// Retire makes every later Hold fail. It reports whether this call did so,
// which it cannot while b is held or already retired.
func (b *Block) Retire() bool { return b.users.CompareAndSwap(0, -1) }

// Retired reports whether b has been retired.
func (b *Block) Retired() bool { return b.users.Load() < 0 }

// A Sealed holds a value out of users' sight. A public type is defined as a
// Sealed, so that allsum's packages can convert it and look inside.
type Sealed[T Ref | *DeviceRef] struct{ value T }

// Seal wraps a value.
func Seal[T Ref | *DeviceRef](value T) Sealed[T] { return Sealed[T]{value} }

// Open returns the wrapped value.
func (s Sealed[T]) Open() T { return s.value }

// A DeviceRef is what the public Device seals.
type DeviceRef struct {
	Device
	Torch bool // the other ranks of its jobs are PyTorch's
}
