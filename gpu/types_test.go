package gpu_test

import (
	"errors"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

func TestTypesThatNCCLLacks(t *testing.T) {
	job{size: 2}.runWithNCCLAndIPC(t, func(t *testing.T) {
		type id int16
		cfg, g, s := joinWithStream(t)
		rank := g.Rank()
		all, some, odd := array(t, g, true, rank == 0, false), array(t, g, true, rank == 0, false), array(t, g, true, rank == 0)
		ids, bits, product := array(t, g, id(rank), id(rank)), array(t, g, int32(4+rank)), array[complex64](t, g, 1+1i)

		// A stream always uses NCCL, and Do does unless the ranks share the GPU.
		lacking := map[string]allsum.Call{
			"xor of bool":       allsum.AllReduce(odd, allsum.Xor),
			"sum of int16":      allsum.AllReduce(ids.Raw(), allsum.Sum),
			"and of int32":      allsum.AllReduce(bits, allsum.And),
			"prod of complex64": allsum.AllReduce(product, allsum.Prod),
		}
		shared := os.Getenv(ipcEnv) != ""
		for _, name := range slices.Sorted(maps.Keys(lacking)) {
			wantArgumentError(t, s.Enqueue(lacking[name]), "NCCL cannot compute the "+name)
			if err := g.Do(t.Context(), lacking[name]); shared {
				must(t, err)
			} else {
				wantArgumentError(t, err, "NCCL cannot compute the "+name)
			}
		}
		if shared {
			expect(t, odd, false, true)
			expect(t, ids, 1, 1)
			expect(t, bits, 4)
			expect(t, product, 2i)
		}

		own := complex(float64(rank), 1)
		terms, counts := array(t, g, own, 2*own, 3*own), []int{2, 1}
		mean := zeros[complex128](t, g, counts[rank])
		must(t, ids.CopyFrom([]id{id(-1 - rank), id(-1 - rank)}))
		calls := func() error {
			return errors.Join(
				s.Enqueue(allsum.AllReduce(all, allsum.And), allsum.AllReduce(some, allsum.Or)),
				s.Enqueue(allsum.AllGather(ids.Raw(), ids.Slice(rank, rank+1).Raw()), allsum.ReduceScatterV(mean, terms, counts, allsum.Avg)))
		}
		check := func() {
			t.Helper()
			must(t, s.Sync(t.Context()))
			expect(t, all, true, false, false)
			expect(t, some, true, true, false)
			expect(t, ids, -1, -2)
			expect(t, mean, [][]complex128{{0.5 + 1i, 1 + 2i}, {1.5 + 3i}}[rank]...)
		}
		must(t, calls())
		check()
		graph, err := s.Capture(calls)
		must(t, err, mean.CopyFrom(make([]complex128, counts[rank])), graph.Launch())
		check()
		must(t, s.Close(), g.Close(), gpu.Close(cfg.Device))
	})
}
