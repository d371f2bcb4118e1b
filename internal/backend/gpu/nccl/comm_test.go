package nccl

import (
	"errors"
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

func TestReductionThatNCCLLacksIsRefused(t *testing.T) {
	for _, o := range []Op{
		{Func: AllReduce, Type: elem.Float32, Op: 99},
		{Func: Reduce, Type: elem.Float32},
		{Func: Reduce, Type: elem.Int16, Op: elem.Sum},
		{Func: Reduce, Type: elem.Int32, Op: elem.Or},
		{Func: Reduce, Type: elem.Bool, Op: elem.Xor},
		{Func: Reduce, Type: elem.Complex64, Op: elem.Prod},
		{Func: ReduceScatter, Type: 99, Op: elem.Sum},
	} {
		if err := new(comm).enqueue(&o, 0); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}
