package allsum

import (
	"reflect"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// Buffer is what a call reads or writes: a slice or an [*Array] of an [Elem],
// or a [Raw]. A slice works in every group, and always travels as host memory.
type Buffer interface {
	~[]int8 | ~[]uint8 | ~[]int32 | ~[]uint32 | ~[]int64 | ~[]uint64 | ~[]int |
		~[]Float16 | ~[]BFloat16 | ~[]float32 | ~[]float64 |
		*Array[int8] | *Array[uint8] | *Array[int32] | *Array[uint32] | *Array[int64] | *Array[uint64] | *Array[int] |
		*Array[Float16] | *Array[BFloat16] | *Array[float32] | *Array[float64] |
		Raw
}

// A Raw is a slice or an Array whose element type is known only at run time.
// It serves generic code, and calls that mix a slice with an Array.
type Raw coll.Opaque[coll.Ref]

// RawOf returns a Raw that refers to the elements of s.
func RawOf[T Elem](s []T) Raw {
	return Raw(coll.Hide(coll.SliceRef(unsafe.Pointer(unsafe.SliceData(s)), len(s), typeOf(reflect.TypeFor[T]()))))
}

var typesByKind = [32]elem.Type{
	reflect.Int8: elem.Int8, reflect.Uint8: elem.Uint8, reflect.Int32: elem.Int32, reflect.Uint32: elem.Uint32,
	reflect.Int64: elem.Int64, reflect.Uint64: elem.Uint64, reflect.Int: elem.Int64,
	reflect.Float32: elem.Float32, reflect.Float64: elem.Float64, reflect.Struct: elem.BFloat16,
}

func typeOf(t reflect.Type) elem.Type {
	typ := typesByKind[t.Kind()]
	if typ == elem.BFloat16 && t == reflect.TypeFor[Float16]() {
		return elem.Float16
	}
	return typ
}

// erase forgets a Buffer's type. It tells a slice, a Raw and a pointer to an
// Array apart by their sizes, which the compiler knows.
func erase[B Buffer](b B) coll.Ref {
	switch unsafe.Sizeof(b) {
	case unsafe.Sizeof([]byte(nil)):
		s := *(*[]byte)(unsafe.Pointer(&b))
		return coll.SliceRef(unsafe.Pointer(unsafe.SliceData(s)), len(s), typeOf(reflect.TypeFor[B]().Elem()))
	case unsafe.Sizeof(Raw{}):
		return (*coll.Opaque[coll.Ref])(unsafe.Pointer(&b)).Value()
	}
	return coll.BufRef(*(**coll.Buf)(unsafe.Pointer(&b))) // an Array starts with its Buf
}
