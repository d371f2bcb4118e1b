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
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// moveToGPU opens each rank's GPU, and forms a second job with them at the same store.
func (r *run) moveToGPU(ctx context.Context, host *allsum.Group, mine facts) (*allsum.Group, []facts, error) {
	cfg := r.cfg
	cfg.ExternalStore, cfg.JobID, cfg.LocalRank = true, cfg.JobID+"/gpu", host.LocalRank()
	count, err := gpu.Count()
	if err == nil {
		if mine.Device.Index = r.Device; r.Device < 0 {
			mine.Device.Index = host.LocalRank() % count
		}
		opts := []gpu.Option{gpu.WithLibrary(r.Library), gpu.WithTimeout(cfg.Timeout)}
		if r.Backend == NCCL {
			opts = append(opts, gpu.WithOnlyNCCL())
		}
		cfg.Device, err = gpu.Open(mine.Device.Index, opts...)
	}
	if err != nil {
		mine.Trouble = strings.TrimPrefix(err.Error(), gpu.ErrUnavailable.Error()+": ")
	}
	all, err := share(ctx, host, mine)
	if err != nil {
		return nil, nil, err
	}
	troubles, camps := fault.Camps(numbers(len(all)), func(i int) string { return all[i].Trouble })
	advice := "--backend cpu needs none"
	if what := r.NeedsNCCL(); what != "" {
		advice = what + " need one"
	}
	for i, trouble := range troubles {
		if trouble != "" {
			return nil, nil, sharedError{fmt.Errorf("%w on %s: %s; %s", gpu.ErrUnavailable, lists.Ranks(camps[i]), trouble, advice)}
		}
	}
	g, err := r.join(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	if r.Backend, err = gpuBackend(ctx, g); err != nil {
		return nil, nil, err
	}
	info := gpu.Describe(cfg.Device)
	mine.Device.Bus, _, _ = strings.Cut(info.BusID, ".")
	if mine.Device.Model = info.Model; r.Backend == NCCL {
		r.library, mine.Library = info.Library, info.LibraryVersion
	}

	// A GPU's free memory shows by taking it. Ranks that share one hold theirs
	// until all have tried.
	var probe *allsum.Array[uint8]
	for mine.Room = roomPerByte * r.MaxBytes * r.depth(); probe == nil && mine.Room > 0; {
		if probe, err = allsum.Alloc[uint8](g, mine.Room); err != nil {
			mine.Room /= 2
		}
	}
	all, err = share(ctx, g, mine)
	if probe != nil {
		err = cmp.Or(err, probe.Free())
	}
	return g, all, err
}

// gpuBackend tells what carries a group's calls on the GPU.
func gpuBackend(ctx context.Context, g *allsum.Group) (string, error) {
	nothing, err := allsum.Alloc[uint8](g, 0)
	if err == nil {
		err = g.Do(ctx, allsum.AllReduce(nothing, allsum.Sum))
	}
	if slices.Contains(g.Transports(), gpubackend.SharedTransport) {
		return gpubackend.SharedTransport, err
	}
	return NCCL, err
}
