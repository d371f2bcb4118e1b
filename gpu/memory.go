package gpu

import (
	"fmt"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/engine"
)

func bufOf(r allsum.Raw) coll.Buf { return coll.Opaque[coll.Ref](r).Value().Buf() }

func typeOf[T allsum.Elem]() elem.Type { return bufOf(allsum.RawOf[T](nil)).Type }

// Address returns where an Array begins on its GPU, for other libraries. It is 0 for
// an Array that is not on a GPU, or is freed.
func Address[T allsum.Elem](a *allsum.Array[T]) uintptr {
	if buf := bufOf(a.Raw()); buf.OnGPU() && !buf.Block.Freed() {
		return buf.Addr()
	}
	return 0
}

// Wrap returns a buffer for n elements that another library keeps on a device, in
// its primary context. It serves the calls of a [Stream], not those of Do. The
// memory stays the caller's, who keeps it until the stream is done with it.
func Wrap[T allsum.Elem](dev *allsum.Device, addr uintptr, n int) (allsum.Raw, error) {
	d, err := backendOf(dev)
	if err != nil {
		return allsum.Raw{}, err
	}
	typ := typeOf[T]()
	if n < 0 || n > engine.MaxElements || addr%uintptr(typ.Size()) != 0 {
		return allsum.Raw{}, fmt.Errorf("%w: there cannot be %d x %v at %#x", allsum.ErrArgument, n, typ, addr)
	}
	block, err := d.Wrap(addr, n*typ.Size())
	if err != nil {
		return allsum.Raw{}, err
	}
	return allsum.Raw(coll.Hide(coll.BufRef(&coll.Buf{Len: n, Block: block, Type: typ}))), nil
}

// AllocRegistered is [allsum.Alloc] for memory that is registered with a stream's
// communicator, which lets NCCL spare a copy over NVLink and RDMA. It serves the calls
// of Streams, not those of Do, and needs NCCL 2.19 or later.
func AllocRegistered[T allsum.Elem](s *Stream, n int) (*allsum.Array[T], error) {
	a, err := s.calls.Alloc(typeOf[T](), n)
	return (*allsum.Array[T])(a), err
}
