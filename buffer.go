package allsum

import (
	"reflect"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// Buffer is what a call reads or writes: a slice or an [*Array] of one of these
// elements, or a [Raw] of any [Elem]. A slice works in every group, and always travels as host memory.
type Buffer interface {
	~[]bool | ~[]int8 | ~[]uint8 | ~[]int16 | ~[]uint16 | ~[]int32 | ~[]uint32 | ~[]int64 | ~[]uint64 | ~[]int |
		~[]Float16 | ~[]BFloat16 | ~[]float32 | ~[]float64 | ~[]complex64 | ~[]complex128 |
		*Array[bool] | *Array[int8] | *Array[uint8] | *Array[int16] | *Array[uint16] |
		*Array[int32] | *Array[uint32] | *Array[int64] | *Array[uint64] | *Array[int] |
		*Array[Float16] | *Array[BFloat16] | *Array[float32] | *Array[float64] | *Array[complex64] | *Array[complex128] |
		Raw
}

// A Raw is a slice or an Array whose element type is known only at run time.
// It serves generic code, elements such as "type ID int32", and calls that mix a slice with an Array.
type Raw coll.Opaque[coll.Ref]

// RawOf returns a Raw that refers to the elements of s.
func RawOf[T Elem](s []T) Raw {
	return Raw(coll.Hide(coll.SliceRef(unsafe.Pointer(unsafe.SliceData(s)), len(s), typeOf(reflect.TypeFor[T]()))))
}

// typesByKind gives the element type for the kind of an Elem. Both half floats
// are structs, so typeOf must tell them apart.
var typesByKind = func() (byKind [32]elem.Type) {
	for _, t := range elem.Types {
		byKind[t.Info().Kind] = t
	}
	byKind[reflect.Int] = elem.Int64
	byKind[reflect.Struct] = elem.BFloat16
	return byKind
}()

// typeOf returns the element type for an Elem.
func typeOf(t reflect.Type) elem.Type {
	typ := typesByKind[t.Kind()]
	if typ != elem.BFloat16 || t == reflect.TypeFor[BFloat16]() {
		return typ
	}
	if half := reflect.TypeFor[Float16](); t == half || t.ConvertibleTo(half) {
		return elem.Float16
	}
	return typ
}

// erase turns a Buffer into an untyped reference. It tells a slice, a Raw and a pointer to an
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
