package gpu_test

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/store"
)

//go:embed testdata/torch_rank.py
var torchRank string

// torchJob returns a job in which some ranks run a Python program. They share a GPU,
// which NCCL allows only if they seem to be on different hosts.
func torchJob(t *testing.T, size int, program string, pythons ...int) job {
	return job{size: size, hardware: len(pythons) > 0, env: []string{"NCCL_SOCKET_IFNAME=lo"}, adjust: func(rank int, cmd *exec.Cmd) {
		cmd.Env = append(cmd.Env, fmt.Sprint("NCCL_HOSTID=rank-", rank))
		if slices.Contains(pythons, rank) {
			if exec.Command("python3", "-c", "from importlib.util import find_spec as f; assert f('torch') and f('nvidia.nccl')").Run() != nil {
				need.Missing(t, "a python3 with PyTorch and a wheel of NCCL")
			}
			cmd.Path, cmd.Args = need.Program(t, "python3"), []string{"python3", "-c", program}
		}
	}}
}

// everyCall makes the calls of testdata/torch_rank.py.
func everyCall(t *testing.T) {
	cfg := config(t, gpu.WithTorchPeers())
	g := join(t, cfg)
	rank, size := g.Rank(), g.Size()
	of := func(r, n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(i%251 + 1000*r)
		}
		return values
	}
	do := func(call allsum.Call, dst *allsum.Array[float32], want []float32) {
		t.Helper()
		got := make([]float32, dst.Len())
		must(t, g.Do(t.Context(), call), dst.CopyTo(got))
		if want != nil && !slices.Equal(got, want) {
			t.Errorf("got %v..., want %v...", got[:3], want[:3])
		}
	}
	for _, n := range []int{3, 300_000} {
		total := make([]float32, n*size)
		var everyone, swapped []float32
		for r := range size {
			for i, value := range of(r, n*size) {
				total[i] += value
			}
			everyone = append(everyone, of(r, n)...)
			swapped = append(swapped, of(r, n*size)[rank*n:][:n]...)
		}
		short, long := array(t, g, of(rank, n)...), array(t, g, of(rank, n*size)...)
		part, whole, integers := zeros[float32](t, g, n), zeros[float32](t, g, n*size), zeros[int64](t, g, n)

		do(allsum.AllReduceInto(part, short, allsum.Sum), part, total[:n])
		own := make([]int64, n)
		for i, value := range of(rank, n) {
			own[i] = int64(value)
		}
		must(t, integers.CopyFrom(own), g.Do(t.Context(), allsum.AllReduce(integers, allsum.Max)))
		expect(t, integers.Slice(2, 3), int64(2+1000*(size-1)))
		do(allsum.AllGather(whole, short), whole, everyone)
		do(allsum.ReduceScatter(part, long, allsum.Sum), part, total[rank*n:][:n])
		do(allsum.AllToAll(whole, long), whole, swapped)
		must(t, g.Do(t.Context(), allsum.Barrier()))
		for root := range size {
			onRoot := func(want []float32) []float32 {
				if rank != root {
					return nil
				}
				return want
			}
			do(allsum.BroadcastInto(part, short, root), part, of(root, n))
			do(allsum.ReduceInto(part, short, allsum.Sum, root), part, onRoot(total[:n]))
			do(allsum.Gather(whole, short, root), whole, onRoot(everyone))
			do(allsum.Scatter(part, long, root), part, of(root, n*size)[rank*n:][:n])
		}
	}
	all, some := array(t, g, true, rank == 0, false), array(t, g, true, rank == 0, false)
	sum, sent := array(t, g, complex(float32(rank), 1)), array(t, g, complex(float64(rank), 2))
	must(t, g.Do(t.Context(), allsum.AllReduce(all, allsum.And), allsum.AllReduce(some, allsum.Or), allsum.AllReduce(sum, allsum.Sum), allsum.Broadcast(sent, 1)))
	expect(t, all, true, false, false)
	expect(t, some, true, true, false)
	expect(t, sum, complex(float32(size*(size-1)/2), float32(size)))
	expect(t, sent, 1+2i)
	wantArgumentError(t, g.Do(t.Context(), allsum.AllReduce(all, allsum.Xor)), "NCCL cannot")
	must(t, g.Close(), gpu.Close(cfg.Device))
}

func TestAmongTorchRanks(t *testing.T) {
	for name, pythons := range map[string][]int{"go serves the store": {1, 2}, "python serves it": {0, 2}, "only go": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			torchJob(t, 3, torchRank, pythons...).run(t, everyCall)
		})
	}
}

func TestTorchRankDies(t *testing.T) {
	const program = `
import os, torch, torch.distributed as dist
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
dist.barrier()
os._exit(0)`
	torchJob(t, 2, program, 0).run(t, func(t *testing.T) {
		cfg := config(t, gpu.WithTorchPeers())
		g := join(t, cfg)
		_ = g.Do(t.Context(), allsum.Barrier()) // it may already see the end
		err := g.Do(t.Context(), allsum.Barrier())
		fmt.Println(err)
		if e, ok := errors.AsType[*allsum.Error](err); !ok || !errors.Is(err, allsum.ErrPeerLost) || e.Culprits != nil || g.Close() == nil {
			t.Errorf("got %v, want a lost peer and no culprit", err)
		}
	})
}

func TestWhatTorchPeersCannotDo(t *testing.T) {
	torchJob(t, 2, "").run(t, func(t *testing.T) {
		cfg := config(t, gpu.WithTorchPeers())
		g := join(t, cfg)
		data := array[int32](t, g, 1)
		wantArgumentError(t, g.Do(t.Context(), allsum.AllReduce([]int32{1}, allsum.Sum)), "not slices")
		wantArgumentError(t, g.Do(t.Context(), allsum.Send(data, 1-g.Rank())), "allsum on every rank")
		_, err := g.Split(t.Context(), 0, 0)
		wantArgumentError(t, err, "allsum on every rank")
		_, err = g.Shrink(t.Context())
		wantArgumentError(t, err, "allsum on every rank")

		client, err := store.Dial(t.Context(), cfg.Addr)
		must(t, err)
		keys, err := client.ListKeys(t.Context())
		if err != nil || slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "default_pg") }) {
			t.Errorf("a restart would find %q (%v)", keys, err)
		}
		defer client.Close()
		must(t, g.Do(t.Context(), allsum.Barrier()))
		if g.Rank() == 0 {
			must(t, client.Wait(t.Context(), "given up"))
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err = g.Do(ctx, allsum.Barrier())
		_ = client.Set(t.Context(), "given up", nil) // rank 0 may take the store away before it answers
		fmt.Println(err)
		if e, ok := errors.AsType[*allsum.Error](err); !ok || !errors.Is(err, allsum.ErrTimeout) || e.Rank != 1 || e.Seq != 2 || e.Culprits != nil {
			t.Errorf("got %v, want a timeout in call 2 and no culprit", err)
		}
	})
}
