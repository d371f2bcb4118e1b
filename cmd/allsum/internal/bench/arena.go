package bench

import (
	"unsafe"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
)

// An arena holds all buffers of a sweep.
type arena interface {
	conformance.Arena
	Free() error
}

var allocators = map[elem.Type]func(s *sweeper, n int) (arena, error){
	elem.Int8: alloc[int8], elem.Uint8: alloc[uint8], elem.Int32: alloc[int32], elem.Uint32: alloc[uint32],
	elem.Int64: alloc[int64], elem.Uint64: alloc[uint64], elem.Float16: alloc[allsum.Float16],
	elem.BFloat16: alloc[allsum.BFloat16], elem.Float32: alloc[float32], elem.Float64: alloc[float64],
	elem.Float8E4M3: allocFloat8, elem.Float8E5M2: allocFloat8,
}

// alloc returns n zeros. It writes to host memory, so that no timed call is the
// first to, and none reads the one page that stands for all untouched ones.
func alloc[T allsum.Elem](s *sweeper, n int) (arena, error) {
	if s.Buffers == Slice {
		mem := make([]T, n)
		clear(mem)
		return sliceArena[T](mem), nil
	}
	if s.Register {
		a, err := gpu.AllocRegistered[T](s.stream, n)
		return arrayArena[T]{a}, err
	}
	a, err := allsum.Alloc[T](s.group, n)
	clear(a.Host())
	return arrayArena[T]{a}, err
}

// A float8Arena is bytes that calls take for a type which the library does not offer.
type float8Arena struct {
	arena
	typ elem.Type
}

func allocFloat8(s *sweeper, n int) (arena, error) {
	bytes, err := alloc[uint8](s, n)
	return float8Arena{bytes, s.typ}, err
}

func (a float8Arena) View(off, n int) allsum.Raw {
	buf := coll.Opaque[coll.Ref](a.arena.View(off, n)).Value().Buf()
	buf.Type = a.typ
	return allsum.Raw(coll.Hide(coll.BufRef(&buf)))
}

func elements[T allsum.Elem](mem []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/int(unsafe.Sizeof(zero)))
}

type sliceArena[T allsum.Elem] []T

func (s sliceArena[T]) View(off, n int) allsum.Raw { return allsum.RawOf(s[off : off+n]) }
func (s sliceArena[T]) OnGPU() bool                { return false }
func (s sliceArena[T]) Free() error                { return nil }

func (s sliceArena[T]) Write(off int, src []byte) error {
	copy(s[off:], elements[T](src))
	return nil
}

func (s sliceArena[T]) Read(dst []byte, off int) error {
	copy(elements[T](dst), s[off:])
	return nil
}

type arrayArena[T allsum.Elem] struct{ *allsum.Array[T] }

func (a arrayArena[T]) View(off, n int) allsum.Raw { return a.Slice(off, off+n).Raw() }
func (a arrayArena[T]) OnGPU() bool                { return a.Host() == nil }

func (a arrayArena[T]) Write(off int, src []byte) error {
	from := elements[T](src)
	return a.Slice(off, off+len(from)).CopyFrom(from)
}

func (a arrayArena[T]) Read(dst []byte, off int) error {
	to := elements[T](dst)
	return a.Slice(off, off+len(to)).CopyTo(to)
}
