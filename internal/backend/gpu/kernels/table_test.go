package kernels

import (
	"errors"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

func TestPTXHasTheKernelsOfTheTable(t *testing.T) {
	for _, typ := range elem.AllTypes {
		got := strings.Contains(movePTX, ".entry reduce_"+typ.String()+"(")
		if want := typ.Info().CUDA != ""; got != want {
			t.Errorf("move.ptx has a kernel for %v: %t, want %t", typ, got, want)
		}
	}
}

// The engine relies on this: it refuses a reduction on the GPU only if that would go through NCCL.
func TestEveryReductionHasAKernel(t *testing.T) {
	for _, typ := range elem.Types {
		for _, op := range typ.Ops() {
			if !op.InCUDA(typ) {
				t.Errorf("no kernel computes the %v of %v", op, typ)
			}
		}
	}
}

func TestReductionWithoutAKernelIsRefused(t *testing.T) {
	for typ, op := range map[elem.Type]elem.Op{elem.Float8E4M3: elem.Sum, elem.Float32: 99, elem.Int32: 0} {
		var b Batch
		b.Reduce([]uintptr{16}, []uintptr{32, 48}, 1, typ, op)
		if launched, err := b.Flush(); launched || !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("the %v of %v: Flush = %t, %v", op, typ, launched, err)
		}
	}
}
