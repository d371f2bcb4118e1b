package allsum

import (
	"reflect"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/engine"
)

// An Array is a buffer that lives where its group moves data fastest: on the
// GPU, or in memory that the other ranks on the host read without a copy.
//
// It works in all groups of its job, and after [Group.Shrink]. It lasts until [Array.Free],
// also after they are closed. The garbage collector does not free it. After a call fails,
// what the call would have written is undefined.
type Array[T Elem] engine.Array

func (a *Array[T]) engine() *engine.Array { return (*engine.Array)(a) }

// Alloc returns an Array of n zeros. It involves no other rank.
func Alloc[T Elem](g *Group, n int) (*Array[T], error) {
	if g == nil {
		return nil, engine.ErrNilGroup
	}
	a, err := g.engine().Alloc(typeOf(reflect.TypeFor[T]()), n)
	return (*Array[T])(a), err
}

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.engine().Len() }

// Slice returns a view of elements [from, to). If they are out of range, every
// use of the view is an error.
func (a *Array[T]) Slice(from, to int) *Array[T] { return (*Array[T])(a.engine().Slice(from, to)) }

// Raw returns a Raw that refers to the elements of a.
func (a *Array[T]) Raw() Raw { return Raw(coll.Hide(a.engine().Ref())) }

// Host returns the memory itself, which must not be touched after Free: it may
// then be another Array's. It returns nil for an Array that is on a GPU or freed.
func (a *Array[T]) Host() []T {
	first := a.engine().HostPointer()
	if first == nil {
		return nil
	}
	return unsafe.Slice((*T)(first), a.Len())
}

// CopyFrom fills a from a slice of the same length.
func (a *Array[T]) CopyFrom(src []T) error {
	return a.engine().CopyFrom(unsafe.Pointer(unsafe.SliceData(src)), len(src))
}

// CopyTo fills a slice of the same length from a.
func (a *Array[T]) CopyTo(dst []T) error {
	return a.engine().CopyTo(unsafe.Pointer(unsafe.SliceData(dst)), len(dst))
}

// Free gives back the memory of an Array from Alloc, and so of all its views.
// It involves no other rank. It is an error while a call uses the Array.
func (a *Array[T]) Free() error { return a.engine().Free() }
