package elem

import (
	"fmt"
	"testing"
)

// benchRun times r on count sources of n elements. Its rate counts the bytes of one source.
func benchRun(b *testing.B, set kernelSet, r Reduction, count, n int) {
	const period = 13
	srcs := make([][]byte, count)
	for k := range srcs {
		srcs[k] = unaligned(n*r.In.Size(), 0)
		for i := range n {
			put(r.In, srcs[k], i, encode(r.In, float64((i+k)%period)))
		}
	}
	dst, args := unaligned(n*r.Out.Size(), 0), pointers(srcs)
	clear(dst) // maps its pages
	b.SetBytes(int64(len(srcs[0])))
	for b.Loop() {
		r.run(set, pointer(dst), args, n)
	}
	expect := expectInteger
	if r.In.IsFloat() {
		expect = expectFloat
	}
	var want [period]uint64
	for i := range n {
		if i < period {
			want[i] = expect(r, srcs, i)
		}
		if got := get(r.Out, dst, i); got != want[i%period] {
			b.Fatalf("element %d is %#x, want %#x", i, got, want[i%period])
		}
	}
}

func BenchmarkRun(b *testing.B) {
	type benchCase struct {
		r            Reduction
		count, bytes int
	}
	var cases []benchCase
	for _, r := range typePairs() {
		r.Op, r.Divisor = r.In.Ops()[0], 1
		if r.In.Info().Class != Complex { // their sums are those of floats
			cases = append(cases, benchCase{r, 2, 8 << 10})
		}
	}
	sum := Reduction{Op: Sum, In: Float32, Out: Float32, Divisor: 1}
	streamed := sum
	streamed.Stream = true
	cases = append(cases,
		benchCase{sum, 2, 8}, benchCase{sum, 2, 12}, benchCase{sum, 2, 64}, benchCase{sum, 2, 1 << 10}, benchCase{sum, 8, 4 << 10},
		benchCase{sum, 2, 64 << 20}, benchCase{streamed, 2, 64 << 20},
		benchCase{Reduction{Op: Sum, In: BFloat16, Out: BFloat16, Divisor: 1}, 2, 8},
		benchCase{Reduction{Op: Max, In: Float64, Out: Float64, Divisor: 1}, 2, 8},
		benchCase{Reduction{Op: Sum, In: Int64, Out: Int64, Divisor: 1}, 2, 8},
		benchCase{Reduction{Op: Or, In: Int64, Out: Int64, Divisor: 1}, 2, 8},
		benchCase{Reduction{Op: Max, In: Float32, Out: Float32, Divisor: 1}, 2, 8 << 10},
		benchCase{Reduction{Op: Avg, In: Float32, Out: Float32, Divisor: 2}, 2, 8 << 10},
		benchCase{Reduction{Op: Avg, In: Float32, Out: Float32, Divisor: 3}, 3, 8 << 10},
		benchCase{Reduction{Op: Avg, In: Int32, Out: Int32, Divisor: 2}, 2, 8 << 10},
	)
	for _, s := range cases {
		name := fmt.Sprintf("%v-%v-%v-%dx%dB", s.r.Op, s.r.In, s.r.Out, s.count, s.bytes)
		if s.r.Stream {
			name += "-stream"
		}
		for _, set := range sets {
			b.Run(name+"/"+set.String(), func(b *testing.B) { benchRun(b, set, s.r, s.count, s.bytes/s.r.In.Size()) })
		}
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, size := range []int{8, 64 << 10, 64 << 20} {
		for _, stream := range []bool{false, true} {
			b.Run(fmt.Sprintf("%dB-stream=%t", size, stream), func(b *testing.B) {
				dst, src := unaligned(size, 0), unaligned(size, 0)
				for i := range src {
					dst[i], src[i] = 0, byte(i%251+1)
				}
				b.SetBytes(int64(size))
				for b.Loop() {
					Copy(pointer(dst), pointer(src), size, stream)
				}
				if d := difference(Uint8, dst, src); d != "" {
					b.Fatal(d)
				}
			})
		}
	}
}
