package allsum

import (
	"reflect"
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

// The conformance suite gives its buffers their types itself, so this covers the way from Go's types.
func TestEachElemHasItsElementType(t *testing.T) {
	hasType[int8](t, elem.Int8)
	hasType[uint8](t, elem.Uint8)
	hasType[int32](t, elem.Int32)
	hasType[uint32](t, elem.Uint32)
	hasType[int64](t, elem.Int64)
	hasType[uint64](t, elem.Uint64)
	hasType[int](t, elem.Int64)
	hasType[Float16](t, elem.Float16)
	hasType[BFloat16](t, elem.BFloat16)
	hasType[float32](t, elem.Float32)
	hasType[float64](t, elem.Float64)
	hasType[bool](t, elem.Bool)
	hasType[int16](t, elem.Int16)
	hasType[uint16](t, elem.Uint16)
	hasType[complex64](t, elem.Complex64)
	hasType[complex128](t, elem.Complex128)
}

func TestDefinedTypesTravelAsTheirOrigin(t *testing.T) {
	type (
		id     int32
		count  int
		flag   bool
		port   uint16
		half   Float16
		brain  BFloat16
		weight half
	)
	hasType[id](t, elem.Int32)
	hasType[count](t, elem.Int64)
	hasType[flag](t, elem.Bool)
	hasType[port](t, elem.Uint16)
	hasType[half](t, elem.Float16)
	hasType[brain](t, elem.BFloat16)
	hasType[weight](t, elem.Float16)
	var raw Raw
	if allocs := testing.AllocsPerRun(10, func() { raw = RawOf([]brain(nil)) }); allocs != 0 {
		t.Errorf("making %v allocates %v times", raw, allocs)
	}
}

func hasType[T Elem](t *testing.T, want elem.Type) {
	t.Helper()
	goType := reflect.TypeFor[T]()
	if buf := erase(RawOf(make([]T, 3))).Buf(); buf.Type != want || buf.Size() != 3*int(goType.Size()) {
		t.Errorf("3 x %v became %d bytes of %v, want %v", goType, buf.Size(), buf.Type, want)
	}
}
