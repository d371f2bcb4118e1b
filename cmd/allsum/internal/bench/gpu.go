package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/lists"
)

// moveToGPU opens each rank's GPU, and forms a second job with the GPUs at the same store.
// It returns that job's group, and the ranks' infos with what they say of their GPUs.
func (r *runner) moveToGPU(ctx context.Context, cpuGroup *allsum.Group, mine rankInfo) (*allsum.Group, []rankInfo, error) {
	cfg := r.cfg
	cfg.ExternalStore = true
	cfg.JobID += "/gpu"
	cfg.LocalRank = cpuGroup.LocalRank()
	var err error
	cfg.Device, mine.Device.Index, err = r.openGPU(cfg.LocalRank)
	if err != nil {
		mine.GPUError = strings.TrimPrefix(err.Error(), gpu.ErrUnavailable.Error()+": ")
	}
	all, err := allGather(ctx, cpuGroup, mine)
	if err == nil {
		err = r.gpuError(all)
	}
	if err != nil {
		return nil, nil, err
	}

	g, err := r.join(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	r.Backend, err = gpuBackend(ctx, g)
	if err != nil {
		return nil, nil, err
	}
	info := gpu.Describe(cfg.Device)
	mine.Device.Bus, _, _ = strings.Cut(info.BusID, ".")
	mine.Device.Model = info.Model
	if r.Backend == NCCL {
		r.library = info.Library
		mine.Library = info.LibraryVersion
	}

	// Ranks that share a GPU keep their memory until the all-gather, so that none counts another's as free.
	reserved := allocUpTo(g, memoryPerByte*r.MaxBytes*r.depth())
	mine.Memory = reserved.Len()
	all, err = allGather(ctx, g, mine)
	if reserved != nil {
		err = cmp.Or(err, reserved.Free())
	}
	return g, all, err
}

func (r *runner) openGPU(localRank int) (device *allsum.Device, index int, err error) {
	count, err := gpu.Count()
	if err != nil {
		return nil, 0, err
	}
	index = r.Device
	if index < 0 {
		index = localRank % count
	}
	opts := []gpu.Option{gpu.WithLibrary(r.Library), gpu.WithTimeout(r.cfg.Timeout)}
	if r.Backend == NCCL {
		opts = append(opts, gpu.WithOnlyNCCL())
	}
	device, err = gpu.Open(index, opts...)
	return device, index, err
}

// gpuError returns the first reason why a rank has no GPU, with all ranks that give it, or nil.
func (r *runner) gpuError(all []rankInfo) error {
	advice := "--backend cpu needs none"
	if what := r.needsNCCL(); what != "" {
		advice = what + " need one"
	}
	reasons, ranks := lists.GroupIndexes(all, func(info rankInfo) string { return info.GPUError })
	for i, reason := range reasons {
		if reason != "" {
			return sharedError{fmt.Errorf("%w on %s: %s; %s", gpu.ErrUnavailable, lists.Ranks(ranks[i]), reason, advice)}
		}
	}
	return nil
}

// allocUpTo finds out how much memory is free: it halves size until it can allocate that much.
// It returns nil if it can allocate nothing.
func allocUpTo(g *allsum.Group, size int) *allsum.Array[byte] {
	for ; size > 0; size /= 2 {
		if array, err := allsum.Alloc[byte](g, size); err == nil {
			return array
		}
	}
	return nil
}

// gpuBackend returns the name of what carries a group's calls on the GPU. That shows only after a call.
func gpuBackend(ctx context.Context, g *allsum.Group) (string, error) {
	empty, err := allsum.Alloc[uint8](g, 0)
	if err == nil {
		err = g.Do(ctx, allsum.AllReduce(empty, allsum.Sum))
	}
	if slices.Contains(g.Transports(), gpubackend.SharedTransport) {
		return gpubackend.SharedTransport, err
	}
	return NCCL, err
}
