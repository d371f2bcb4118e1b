package gpu_test

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

func TestPostedMessagesOnASharedGPU(t *testing.T) {
	job{size: 3, ipc: true}.run(t, func(t *testing.T) {
		cfg := config(t)
		g, ctx := join(t, cfg), t.Context()
		const tags = 4
		var sends []allsum.Work
		for to := range g.Size() { // this rank too
			for tag := range tags {
				sends = append(sends, g.Post(ctx, allsum.Send(array(t, g, int32(g.Rank()), int32(tag)), to).Tagged(tag)))
			}
		}
		sum, in := array[int32](t, g, 1), zeros[int32](t, g, 2)
		for tag := tags - 1; tag >= 0; tag-- {
			var senders []int
			for range g.Size() {
				w := g.Post(ctx, allsum.Recv(in, allsum.AnyRank).Tagged(tag))
				must(t, g.Do(ctx, allsum.AllReduce(sum, allsum.Max)), w.Wait())
				expect(t, in, int32(w.Source()), int32(tag))
				senders = append(senders, w.Source())
			}
			if slices.Sort(senders); !slices.Equal(senders, []int{0, 1, 2}) {
				t.Errorf("the messages with tag %d came from %v", tag, senders)
			}
		}
		for _, w := range sends {
			must(t, w.Wait())
		}
		must(t, g.Close(), gpu.Close(cfg.Device))
	})
}

func TestPostedSendWaitsForKernels(t *testing.T) {
	job{size: 2, ipc: true, hardware: true}.run(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		fill, err := gpu.LoadKernel(cfg.Device, fillPTX, "fill")
		must(t, err)
		data := zeros[int64](t, g, 1)
		must(t, fill.Launch(gpu.Cover(1), gpu.Scalar(uint8(2)), gpu.Pointer(data), gpu.Scalar(int32(1)), gpu.Scalar(int64(40+g.Rank()))))
		call := []allsum.Call{allsum.Send(data, 1), allsum.Recv(data, 0)}[g.Rank()]
		must(t, g.Post(t.Context(), call).Wait())
		expect(t, data, 42)
		must(t, g.Close())
	})
}

func TestNCCLHasNoPostOrTags(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		g, ctx := join(t, config(t)), t.Context()
		peer := 1 - g.Rank()
		out, in := array(t, g, int32(g.Rank())), zeros[int32](t, g, 1)
		wantArgumentError(t, g.Post(ctx, allsum.Send(out, peer)).Wait(), "NCCL")
		wantArgumentError(t, g.Do(ctx, allsum.Send(out, peer).Tagged(1)), "NCCL")
		wantArgumentError(t, g.Do(ctx, allsum.Recv(in, allsum.AnyRank)), "NCCL")

		// A slice that is not yet wanted holds up no Array.
		slice := g.Post(ctx, allsum.Send([]int{7}, peer).Tagged(1))
		must(t, g.Do(ctx, allsum.Send(out, peer), allsum.Recv(in, peer)))
		expect(t, in, int32(peer))
		got := []int{0}
		if from := g.Post(ctx, allsum.Recv(got, allsum.AnyRank).Tagged(1)).Source(); from != peer || got[0] != 7 {
			t.Errorf("got %v from rank %d", got, from)
		}
		must(t, slice.Wait(), g.Close())
	})
}
