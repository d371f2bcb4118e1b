package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/lists"
)

var (
	singleRank = findingKind{
		id: "job.single-rank", severity: report.Warning,
		fix: "to test several ranks, start them as one job: under a launcher, or by --nproc-per-node, --hosts or --rank",
	}
	differentFlags   = findingKind{id: "job.different-flags", fix: "give all ranks the same --backend, --tensor-elements, --links, --min-gbit, --gpu-health and --duration"}
	requireWorldSize = findingKind{id: "require.world-size", fix: "start all ranks as one job, with one master address and world size"}
	requireHosts     = findingKind{id: "require.hosts", fix: "start ranks on all hosts as one job, with one master address"}
)

// A rankSetup is what a rank tells the others before any test.
type rankSetup struct {
	Options Options
	Kernels string // the instruction set of its reduction kernels
	HasGPU  bool   // its host has one, usable or not
	Memory  uint64 // the bytes that its host's ranks can use together
}

// runHosts checks that the job has the ranks and hosts that the user requires, and
// that all ranks mean to run the same check. It also chooses the backend.
func runHosts(ctx context.Context, c *checker) (string, error) {
	hasGPU, _ := gpu.Hardware()
	all, err := allGather(ctx, c.group, rankSetup{Options: c.Options, Kernels: elem.Kernels(), HasGPU: hasGPU, Memory: procinfo.Memory()})
	if err != nil {
		return "", err
	}
	detail := c.report.judgeHosts(all)
	c.stop = !c.report.sameFlags
	for _, host := range c.report.Hosts {
		first := all[host.Ranks[0]]
		if err := FitsMemory(len(host.Ranks), first.Options.Elements, first.Memory); err != nil {
			c.stop = true
			c.refused = fmt.Errorf("%w: --tensor-elements %d: on %s, %w", allsum.ErrConfig, first.Options.Elements, host.Name, err)
			break
		}
	}
	return detail, nil
}

// bytesPerElement is how much memory a rank needs for each of --tensor-elements:
// two buffers of float32, their expected contents, and the same again in an Array.
// That makes 32 bytes, and Go's heap grows to twice what is in use.
const bytesPerElement = 64

// FitsMemory returns an error if the check needs more than so many bytes for a host's ranks.
func FitsMemory(ranks, elements int, memory uint64) error {
	mostElements := memory / bytesPerElement / uint64(ranks)
	if uint64(elements) <= mostElements {
		return nil
	}
	need := float64(ranks) * float64(elements) * bytesPerElement
	return fmt.Errorf("%s would need %s of memory, and can have %s: give at most %d",
		report.Count(ranks, "rank"), page.Bytes(need), page.Bytes(float64(memory)), mostElements)
}

// judgeHosts judges the ranks' setups, and returns the stage's detail.
func (b *reportBuilder) judgeHosts(all []rankSetup) string {
	wantsGPU := false
	for _, setup := range all {
		b.Kernels = append(b.Kernels, setup.Kernels)
		b.required = append(b.required, setup.Options.Require)
		b.requiredTransports = append(b.requiredTransports, setup.Options.Require.Transports...)
		b.strict = b.strict || setup.Options.Strict
		wantsGPU = wantsGPU || setup.HasGPU || setup.Options.Require.GPUs > 0 || setup.Options.GPUHealth
	}
	b.Kernels = lists.Distinct(b.Kernels)
	b.judgeFlags(all)
	b.chooseBackend(all[0].Options.Backend, wantsGPU)

	names := lists.Names(b.hostNames(lists.UpTo(len(b.Hosts))))
	for _, r := range b.required {
		if r.WorldSize > 0 && r.WorldSize != len(all) {
			b.add(requireWorldSize.finding(jobHas(len(all), "rank", r.WorldSize),
				fmt.Sprintf("--require-world-size %d, but the world size is %d", r.WorldSize, len(all))))
		}
		if len(b.Hosts) < r.Hosts {
			b.add(requireHosts.finding(jobHas(len(b.Hosts), "host", r.Hosts),
				fmt.Sprintf("--require-hosts %d, but all ranks are on %s", r.Hosts, names)))
		}
	}
	b.judgeFloors(all[0].Options.Links.MinGbit, names)
	if len(all) == 1 {
		b.add(singleRank.finding("one rank only: no data left this process", "the job has one rank, so no link was tested"))
	}
	return names
}

// judgeFloors fails a job that has no link to hold to a floor of --min-gbit.
func (b *reportBuilder) judgeFloors(floors Floors, hostNames string) {
	switch {
	case floors != Floors{} && len(b.Hosts) == 1:
		b.add(requireHosts.finding("--min-gbit cannot be tested: the job has only 1 host",
			fmt.Sprintf("--min-gbit %v, but all ranks are on %s", floors, hostNames)))
	case floors.NCCL > 0 && b.Backend == CPU:
		f := requireGPUs.finding("--min-gbit nccl cannot be tested: the job uses no GPU",
			fmt.Sprintf("--min-gbit %v, but NCCL is not tested (%s)", floors, b.gpu.whySkipped))
		f.Fix = "run the check on hosts with GPUs and without --backend cpu, or give a floor for tcp only"
		b.add(f)
	}
}

// jobHas returns the summary for a number that is not the required one.
func jobHas(n int, thing string, required int) string {
	return fmt.Sprintf("the job has %s, not %d", report.Count(n, thing), required)
}

// judgeFlags compares the flags that decide which calls a rank makes.
func (b *reportBuilder) judgeFlags(all []rankSetup) {
	flags, groups := lists.GroupIndexes(all, func(setup rankSetup) string {
		o := setup.Options
		text := fmt.Sprintf("--backend %s --tensor-elements %d%v", o.Backend, o.Elements, o.Links)
		if o.GPUHealth {
			text += " --gpu-health"
		}
		if o.Duration > 0 {
			text += fmt.Sprint(" --duration ", o.Duration)
		}
		return text
	})
	b.sameFlags = len(groups) == 1
	if b.sameFlags {
		return
	}
	const maxShown = 4
	var parts []string
	for i, ranks := range groups[:min(len(groups), maxShown)] {
		parts = append(parts, flags[i]+" on "+lists.Ranks(ranks))
	}
	culprits, _ := lists.Minority(groups)
	b.add(differentFlags.finding("the ranks were given different flags", strings.Join(parts, "; ")), culprits...)
}
