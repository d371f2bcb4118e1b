package check

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/conformance"
)

// Ranks that all share one GPU use no NCCL in the library. So for them a check also
// tests the path that they do use.

// A sharedTest is what one rank saw of that.
type sharedTest struct {
	Outcome outcome
	Trouble string
}

func (o *order) testShared(ctx context.Context, devices int, log *slog.Logger) *sharedTest {
	t, cfg := new(sharedTest), o.Config
	cfg.JobID += "/shared"
	var g *allsum.Group
	var err error
	if cfg.Device, err = gpu.Open(cfg.LocalRank%devices, gpu.WithLibrary(o.Library)); err == nil {
		g, err = allsum.Join(ctx, cfg)
	}
	if err == nil {
		if t.Outcome, err = verify(ctx, g, o.Elements, log, conformance.Arrays); err != nil {
			g.Abort(err)
		}
		err = cmp.Or(g.Close(), err)
	}
	if err != nil {
		t.Trouble = err.Error()
	}
	return t
}

// sharedTested judges that test, if it ran, and returns what it adds to the stage's detail.
func (b *reportBuilder) sharedTested(all []gpuState) string {
	var outcomes []outcome
	for _, s := range all {
		if s.Shared == nil {
			return ""
		}
		if s.Shared.Trouble != "" {
			b.find(gpuIPCFailed, nil, "NCCL works, but the ranks fail when they share the GPU's memory", s.Shared.Trouble)
			return "; through CUDA IPC it " + unfinished
		}
		outcomes = append(outcomes, s.Shared.Outcome)
	}
	if !slices.Contains(outcomes[0].Transports, gpubackend.SharedTransport) {
		return "; no CUDA IPC"
	}
	return "; " + b.data(outcomes, "through CUDA IPC")
}

// A gpuUse is how a host's ranks have spread over its GPUs.
type gpuUse struct{ used, visible int }

func (b *reportBuilder) noteUse(all []gpuState) {
	numbers := b.gpuNumbers(all)
	b.gpuUses = make([]gpuUse, len(b.Hosts))
	for i, host := range b.Hosts {
		for _, rank := range host.Ranks {
			u := &b.gpuUses[i]
			u.used, u.visible = max(u.used, numbers[rank]+1), max(u.visible, all[rank].Devices)
		}
	}
}

// idleGPUs warns of hosts whose ranks share a GPU while another has none. NVML also
// lists those that CUDA_VISIBLE_DEVICES hides.
func (b *reportBuilder) idleGPUs() []report.Finding {
	var hosts []string
	var example string
	for i, u := range b.gpuUses {
		host, there := b.Hosts[i], u.visible
		if host.Facts != nil {
			there = max(there, len(host.Facts.GPUs))
		}
		if u.used < len(host.Ranks) && u.used < there {
			hosts = append(hosts, host.Name)
			example = cmp.Or(example, fmt.Sprintf("on %s, %d ranks use %d of %d GPUs", host.Name, len(host.Ranks), u.used, there))
		}
	}
	if hosts == nil {
		return nil
	}
	return []report.Finding{{
		ID: gpuIdle, Severity: report.Warning, Hosts: hosts, Summary: "ranks share a GPU while another is idle", Message: example, Fix: fixes[gpuIdle],
	}}
}
