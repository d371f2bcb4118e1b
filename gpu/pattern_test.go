package gpu_test

import (
	"bytes"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
)

func TestFillAndCompareKernels(t *testing.T) {
	// Two ranks that share the GPU need no NCCL, which is too slow under compute-sanitizer.
	job{size: 2, ipc: true}.run(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		dev := coll.Opaque[*coll.DeviceRef](*cfg.Device).Value().Device
		for _, c := range []struct{ offset, size, period int }{
			{0, 1, 1}, {3, 5, 2}, {15, 2, 7}, {0, 4096, 16}, {9, 70_001, 4099}, {8, 100_000, 8 * 4099},
			{5, 90_000_017, 4 * 4099}, // each thread of the largest grid loops more than four times
		} {
			const margin = 32
			arena, pattern := zeros[uint8](t, g, c.offset+c.size+margin), edgeCases[uint8](c.size, c.period)
			data := arena.Slice(c.offset, c.offset+c.size)
			holds := func() bool {
				holds, err := dev.Holds(gpu.Address(data), c.size, pattern)
				must(t, err)
				return holds
			}
			must(t, dev.Fill(gpu.Address(data), c.size, pattern))
			got, want := make([]uint8, arena.Len()), make([]uint8, arena.Len())
			copy(want[c.offset:][:c.size], bytes.Repeat(pattern, c.size/c.period+1))
			must(t, arena.CopyTo(got))
			if !bytes.Equal(got, want) || !holds() {
				t.Fatalf("%+v: Fill wrote the wrong bytes, or Holds did not accept them", c)
			}
			for _, at := range []int{0, c.size / 3, c.size - c.size/9 - 1, c.size - 1} {
				flip(t, data, at)
				if holds() {
					t.Errorf("%+v: a wrong bit in byte %d went unseen", c, at)
				}
				flip(t, data, at)
			}
			flip(t, arena, c.offset+c.size)
			if !holds() {
				t.Errorf("%+v: the byte after the end counted", c)
			}
		}
		must(t, g.Close(), gpu.Close(cfg.Device))
	})
}

func flip(t *testing.T, a *allsum.Array[uint8], at int) {
	one := make([]uint8, 1)
	must(t, a.Slice(at, at+1).CopyTo(one))
	must(t, a.Slice(at, at+1).CopyFrom([]uint8{one[0] ^ 0x10}))
}
