package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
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

	memory, err := gpubackend.Of(coll.Opaque[*coll.DeviceRef](*cfg.Device)).Memory()
	if err != nil {
		return nil, nil, err
	}
	mine.GPU = info.UUID
	mine.Memory = usable(memory)
	all, err = allGather(ctx, g, mine)
	shareMemory(all)
	return g, all, err
}

// usable returns the bytes of a GPU that the benchmark may take. It leaves some for NCCL,
// and for the system: on a GPU that shares the host's memory, to take it all freezes the host.
func usable(m driver.Memory) int {
	reserve := max(1<<30, m.Total/16)
	return max(m.Free-reserve, m.Free/2)
}

// shareMemory divides the memory of each GPU among the ranks that use it.
func shareMemory(all []rankInfo) {
	_, groups := lists.GroupIndexes(all, func(info rankInfo) string { return info.GPU })
	for _, ranks := range groups {
		for _, rank := range ranks {
			all[rank].Memory /= len(ranks)
		}
	}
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
