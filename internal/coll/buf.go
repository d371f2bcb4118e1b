package coll

import (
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

// Message returns the bytes of a slice, and the MessageDigest of a Send or Recv of it. For an Array it reports false.
func (r Ref) Message() (body []byte, digest uint64, ok bool) {
	count, typ := int(r.shape>>8), elem.Type(r.shape)
	return unsafe.Slice((*byte)(r.ptr), count*typ.Size()), messageDigest(count, typ), typ != 0
}

// A RefKey recognizes a Ref, and does not keep its memory from being collected.
type RefKey struct {
	addr  uintptr
	shape uint64
}

// Key returns the key that recognizes r.
func (r Ref) Key() RefKey { return RefKey{uintptr(r.ptr), r.shape} }

// Hash is equal for equal keys.
func (k RefKey) Hash() uint64 { return uint64(k.addr) ^ k.shape }

// Reload is Load for a Buf that was loaded from a Ref with the same Key, and has since lost its Ptr. It leaves
// the zero Buf as it is. It reports false if r refers to another Array that has come to the same address.
func (r Ref) Reload(b *Buf) bool {
	if b.Type == 0 {
		return true
	}
	if r.shape != 0 {
		b.Ptr = r.ptr
		return true
	}
	array := (*Buf)(r.ptr)
	b.Ptr = array.Ptr
	return *array == *b
}

// Buf returns what r refers to.
func (r Ref) Buf() (b Buf) {
	r.Load(&b)
	return b
}
