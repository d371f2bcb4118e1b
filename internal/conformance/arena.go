package conformance

import (
	"unsafe"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// An Arena is one allocation that holds the buffers of calls. Offsets and lengths count elements.
//
// Its memory is plain bytes, and its views carry the element type. So it serves
// every row of elem's table, with or without a Go type for it.
type Arena interface {
	View(off, n int) allsum.Raw
	Write(off int, src []byte) error
	Read(dst []byte, off int) error
	OnGPU() bool
	Free() error
}

// SliceArena returns an arena whose views are slices of mem, which must be aligned for t.
func SliceArena(t elem.Type, mem []byte) Arena { return sliceArena{t, mem} }

type sliceArena struct {
	typ elem.Type
	mem []byte
}

func (a sliceArena) OnGPU() bool { return false }
func (a sliceArena) Free() error { return nil }

func (a sliceArena) View(off, n int) allsum.Raw {
	mem := a.mem[off*a.typ.Size() : (off+n)*a.typ.Size()]
	return allsum.Raw(coll.Hide(coll.SliceRef(unsafe.Pointer(unsafe.SliceData(mem)), n, a.typ)))
}

func (a sliceArena) Write(off int, src []byte) error {
	coll.Copy(a.mem[off*a.typ.Size():], src)
	return nil
}

func (a sliceArena) Read(dst []byte, off int) error {
	coll.Copy(dst, a.mem[off*a.typ.Size():])
	return nil
}

// ArrayArena returns an arena whose views are parts of an Array.
func ArrayArena(t elem.Type, array *allsum.Array[byte]) Arena { return arrayArena{t, array} }

type arrayArena struct {
	typ   elem.Type
	array *allsum.Array[byte]
}

// part returns size bytes, from element off on.
func (a arrayArena) part(off, size int) *allsum.Array[byte] {
	from := off * a.typ.Size()
	return a.array.Slice(from, from+size)
}

func (a arrayArena) OnGPU() bool                     { return a.array.Host() == nil }
func (a arrayArena) Free() error                     { return a.array.Free() }
func (a arrayArena) Write(off int, src []byte) error { return a.part(off, len(src)).CopyFrom(src) }
func (a arrayArena) Read(dst []byte, off int) error  { return a.part(off, len(dst)).CopyTo(dst) }

func (a arrayArena) View(off, n int) allsum.Raw {
	buf := bufOf(a.part(off, n*a.typ.Size()).Raw())
	if buf.Block == nil { // the view is out of range, and every call must refuse it
		return allsum.Raw{}
	}
	buf.Type, buf.Len = a.typ, n
	return allsum.Raw(coll.Hide(coll.BufRef(&buf)))
}

func bufOf(view allsum.Raw) coll.Buf { return coll.Opaque[coll.Ref](view).Value().Buf() }
