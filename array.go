package allsum

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
)

// A Device is a GPU. Package gpu opens one.
type Device coll.Opaque[*coll.DeviceRef]

func (d *Device) open() coll.DeviceRef {
	if d != nil {
		if ref := coll.Opaque[*coll.DeviceRef](*d).Value(); ref != nil {
			return *ref
		}
	}
	return coll.DeviceRef{}
}

// An Array is a buffer that lives where its group moves data fastest: on the
// GPU, or in memory that the other ranks on the host read without a copy.
//
// It works in all groups of its job, and lasts until [Array.Free], also after
// they are closed. The garbage collector does not free it. After a call fails,
// what the call would have written is undefined.
type Array[T Elem] struct{ array }

type array struct {
	buf  coll.Buf
	view bool
}

// Alloc returns an Array of n zeros. It involves no other rank.
func Alloc[T Elem](g *Group, n int) (*Array[T], error) {
	typ := typeOf(reflect.TypeFor[T]())
	if n < 0 || n > math.MaxInt/16 {
		return nil, argumentError(g.job.Rank, "alloc", fmt.Errorf("%d is no length", n))
	}
	block, ptr, err := g.alloc(n * typ.Size())
	if err != nil {
		return nil, &Error{Rank: g.job.Rank, Culprits: []int{g.job.Rank}, Call: fmt.Sprintf("alloc(%d x %v)", n, typ), Err: err}
	}
	return &Array[T]{array{buf: coll.Buf{Ptr: ptr, Len: n, Block: block, Type: typ}}}, nil
}

func (g *Group) alloc(size int) (*coll.Block, unsafe.Pointer, error) {
	if g.backlog != nil {
		block, err := g.backlog.streamer.Alloc(size)
		return block, nil, err
	}
	return g.job.alloc(size)
}

// Len returns the number of elements.
func (a *Array[T]) Len() int {
	if a == nil {
		return 0
	}
	return a.buf.Len
}

// Slice returns a view of elements [from, to). If they are out of range, every
// use of the view is an error.
func (a *Array[T]) Slice(from, to int) *Array[T] {
	if a == nil || from < 0 || to < from || to > a.buf.Len {
		return &Array[T]{}
	}
	return &Array[T]{array{buf: a.buf.Slice(from, to), view: true}}
}

// Raw returns a Raw that refers to the elements of a.
func (a *Array[T]) Raw() Raw {
	if a == nil {
		return Raw{}
	}
	return Raw(coll.Hide(coll.BufRef(&a.buf)))
}

// Host returns the memory itself, which must not be touched after Free. It
// returns nil for an Array that is on a GPU or freed.
func (a *Array[T]) Host() []T {
	if a == nil || a.buf.Ptr == nil || a.buf.Block.Freed() {
		return nil
	}
	return unsafe.Slice((*T)(a.buf.Ptr), a.buf.Len)
}

// CopyFrom fills a from a slice of the same length.
func (a *Array[T]) CopyFrom(src []T) error {
	return a.copy(src, func(bytes []byte) error {
		if a.buf.OnGPU() {
			return a.buf.Block.Device.Upload(a.buf.Addr(), bytes)
		}
		copy(a.buf.Bytes(), bytes)
		return nil
	})
}

// CopyTo fills a slice of the same length from a.
func (a *Array[T]) CopyTo(dst []T) error {
	return a.copy(dst, func(bytes []byte) error {
		if a.buf.OnGPU() {
			return a.buf.Block.Device.Download(bytes, a.buf.Addr())
		}
		copy(bytes, a.buf.Bytes())
		return nil
	})
}

var (
	errNoArray = fmt.Errorf("%w: the Array is nil, or a view out of range", ErrArgument)
	errFreed   = errors.New("the Array has been freed")
)

func (a *Array[T]) copy(s []T, move func([]byte) error) error {
	switch {
	case a == nil || a.buf.Block == nil:
		return errNoArray
	case len(s) != a.buf.Len:
		return fmt.Errorf("%w: the slice has %d elements and the Array has %d", ErrArgument, len(s), a.buf.Len)
	case !a.buf.Block.Retain():
		return fmt.Errorf("%w: %w", ErrArgument, errFreed)
	}
	defer a.buf.Block.Release()
	if len(s) == 0 {
		return nil
	}
	return move(unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), a.buf.Size()))
}

// Free gives back the memory of an Array from Alloc, and so of all its views.
// It involves no other rank. It is an error while a call uses the Array.
func (a *Array[T]) Free() error {
	switch {
	case a == nil || a.buf.Block == nil:
		return errNoArray
	case a.view:
		return fmt.Errorf("%w: a view cannot be freed, only the Array that Alloc returned", ErrArgument)
	case a.buf.Block.MarkFreed():
		if a.buf.Block.Free == nil {
			a.buf.Ptr = nil
			return nil
		}
		return a.buf.Block.Free()
	case a.buf.Block.Freed():
		return fmt.Errorf("%w: %w", ErrArgument, errFreed)
	}
	return fmt.Errorf("%w: a call is still using the Array", ErrArgument)
}
