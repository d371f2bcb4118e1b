package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

const orWithoutGPUs = "; or use --backend cpu to test without GPUs"

var (
	gpuUnavailable = findingKind{
		id: report.GPUUnavailable,
		fix: "supply what is missing: a driver, NCCL (--nccl-lib names its file), or GPUs for the job " +
			"(`srun --gpus-per-node`, nvidia.com/gpu in a pod's limits, `docker run --gpus all`)" + orWithoutGPUs,
	}
	gpuFailed    = findingKind{id: "gpu.failed", fix: "run again with -v and NCCL_DEBUG=INFO, and on that host look for Xid errors with `dmesg -T`"}
	gpuIPCFailed = findingKind{id: "gpu.ipc-failed", fix: "if it timed out, raise --timeout-seconds; else give each rank a GPU, or have them use NCCL: gpu.WithOnlyNCCL, or --backend nccl in allsum bench"}
	gpuStub      = findingKind{id: "gpu.stub", severity: report.Warning, fix: "take that directory off LD_LIBRARY_PATH"}
	requireGPUs  = findingKind{id: "require.gpus", fix: "start a rank for each GPU, ask the scheduler or the container for all of them, and check CUDA_VISIBLE_DEVICES"}
)

// A gpuSummary is what the report builder keeps about the job's GPUs.
type gpuSummary struct {
	whySkipped string            // why the backend is the CPU's, once that is decided
	count      int               // of distinct GPUs in use
	numbers    []int             // for each rank, the number of its GPU among those in use on its host
	buses      []string          // and its bus id
	useByHost  []gpuUse          // for the facts stage
	paths      []rules.NCCLPaths // of each host, for the facts stage; nil unless the test has ended
	links      linkResult        // for the links stage
}

// A gpuUse is how many GPUs the ranks of a host use, and the most that one of them can see.
type gpuUse struct{ used, visible int }

// chooseBackend decides whether the GPUs are tested. Asked is the value of --backend.
// WantsGPU says that some host has a GPU, or that some rank requires one.
func (b *reportBuilder) chooseBackend(asked string, wantsGPU bool) {
	b.Backend = CPU
	switch {
	case asked == NCCL || asked == Auto && wantsGPU:
		b.Backend = NCCL
	case asked == CPU:
		b.gpu.whySkipped = "not asked for: --backend cpu"
	default:
		b.gpu.whySkipped = "no GPU on any host"
	}
}

func skipGPU(c *checker) string { return c.report.gpu.whySkipped }

func gpuNotTested(b *reportBuilder, _ bool) (what []string) {
	switch b.gpu.count {
	case 0:
		what = append(what, "GPUs")
	case 1:
		what = append(what, "links between GPUs")
	}
	switch {
	case b.usedTransport("rdma"):
	case !b.rdma.Tried:
		what = append(what, "RDMA")
	case b.gpu.count > 0:
		what = append(what, "RDMA through NCCL")
	}
	return what
}

// runGPU verifies the collectives on the GPUs, in child processes. The test gets
// half of the time that is left. The other half is for the fallbacks, if it fails.
func runGPU(ctx context.Context, c *checker) (string, error) {
	end := workDeadline(ctx)
	end = end.Add(-c.timeForHealth(end))
	firstEnd := end
	if c.group.Size() > 1 { // a single rank uses no transport, so it needs no fallback
		firstEnd = end.Add(-time.Until(end) / 2)
	}
	all, opened, err := c.testGPUs(ctx, nil, firstEnd)
	if err != nil || !opened {
		return "no usable GPU", err
	}
	earlierFindings := len(c.report.Findings)
	detail := c.report.judgeGPUTest(all)
	if !slices.ContainsFunc(all, gpuResult.bad) || c.group.Size() == 1 || slices.ContainsFunc(all, misconfigured) {
		return detail, nil
	}
	cause, _ := ncclCause(all)
	trials, err := c.tryFallbacks(ctx, end, all, cause)
	for i := earlierFindings; i < len(c.report.Findings); i++ {
		if f := &c.report.Findings[i]; f.Severity == report.Error && f.ID != requireTransport.id {
			trials.explain(f, cause)
		}
	}
	return detail, err
}

func anyFailed(all []gpuResult) bool { return slices.ContainsFunc(all, gpuResult.failed) }

// misconfigured reports whether a child failed before NCCL started, so that no fallback can help.
func misconfigured(r gpuResult) bool {
	return r.Verdict != nil && r.Verdict.Code == fault.CodeBadConfig
}

// testGPUs has each rank's child open its GPU. If all succeed, the children also test
// the GPUs. Again is nil for the first test. It returns each rank's last result.
func (c *checker) testGPUs(ctx context.Context, again *retest, end time.Time) (all []gpuResult, opened bool, err error) {
	var settings []string
	jobName := "/gpu"
	if c.history != nil {
		jobName += fmt.Sprint("/", c.history.burnIn.Rounds)
	}
	if again != nil {
		settings = strings.Fields(again.settings)
		jobName += "/again/" + again.settings
	}
	child, err := c.startGPUChild(settings)
	if err != nil {
		return nil, false, err
	}
	defer child.Kill(5 * time.Second)

	usable := func(all []gpuResult) bool { return !anyFailed(all) }
	if again == nil { // only the first test adds findings
		usable = c.report.judgeGPUsOpened
	}
	// The children's deadline is earlier than the parents', so that they have time to reach a verdict.
	margin := min(time.Until(end)/4, 4*time.Second)
	request := gpuRequest{Config: c.cfg, Elements: c.Elements, Library: c.Library, Verbose: c.Verbose, Deadline: end.Add(-margin)}
	request.Config.Logger = nil
	request.Config.LocalRank = c.group.LocalRank()
	request.Config.ExternalStore = true
	request.Config.JobID += jobName
	if again != nil {
		request.Config.Timeout = again.timeout
	}
	child.Send(request)
	all, err = c.allGatherResponses(ctx, child, end, "opening the GPU")
	if err != nil || !usable(all) {
		return all, false, err
	}

	if again == nil { // a fallback repeats only the collectives through NCCL
		request.IPC = c.report.gpu.count == 1 && len(all) > 1 && c.report.Backend == NCCL
		if c.Links.Measure {
			end = end.Add(workDeadline(ctx).Sub(end) / 2) // the links may use half of the fallbacks' time
			if request.Links, err = c.requestGPULinks(ctx); err != nil {
				return nil, true, err
			}
			request.Links.Deadline = end.Add(-margin)
		}
	}
	child.Send(request)
	all, err = c.allGatherResponses(ctx, child, end, "using the GPU")
	return all, true, err
}

// allGatherResponses gives every rank the next response of each rank's child.
func (c *checker) allGatherResponses(ctx context.Context, child gpuChild, deadline time.Time, doing string) ([]gpuResult, error) {
	mine, err := child.response(ctx, c.group, deadline, doing)
	if err != nil {
		return nil, err
	}
	c.report.Links = append(c.report.Links, mine.Links.Links...)
	mine.Links.Links = nil // only rank 0 keeps the measurements
	return allGather(ctx, c.group, mine)
}

// judgeChildErrors adds a finding for each distinct error of the children, and
// reports whether there was any.
func (b *reportBuilder) judgeChildErrors(all []gpuResult, kind findingKind, headline string) (found bool) {
	texts, groups := lists.GroupIndexes(all, func(r gpuResult) string { return r.Error })
	for i, ranks := range groups {
		if texts[i] != "" {
			finding := kind.finding(headline+" on "+lists.Ranks(ranks), strings.TrimPrefix(texts[i], headline+": "))
			finding.Fix = cmp.Or(knownFix(texts[i]), finding.Fix)
			finding.Fix = strings.TrimSuffix(finding.Fix, orWithoutGPUs)
			if kind == gpuUnavailable && !b.loadsGPUs {
				finding.Fix += orWithoutGPUs
			}
			b.add(finding, ranks...)
			found = true
		}
	}
	return found
}

// judgeGPUsOpened puts the GPUs into the report, and reports whether every rank has one.
func (b *reportBuilder) judgeGPUsOpened(all []gpuResult) bool {
	b.CUDADevices = all[0].Devices
	if b.judgeChildErrors(all, gpuUnavailable, "no usable GPU") {
		return false
	}
	b.Backend = all[0].Info.Library
	b.listGPUs(all)

	stubs, groups := lists.GroupIndexes(all, func(r gpuResult) string { return r.Stub })
	for i, stub := range stubs {
		if stub != "" {
			b.add(gpuStub.finding("the CUDA toolkit's stub comes before the driver",
				"allsum passed over "+stub+"; other programs will load it, and find no GPU"), groups[i]...)
		}
	}
	for _, r := range b.required {
		if b.gpu.count < r.GPUs {
			b.add(requireGPUs.finding(jobHas(b.gpu.count, "GPU", r.GPUs), fmt.Sprintf("--require-gpus %d, but the ranks use %d", r.GPUs, b.gpu.count)))
		}
	}
	return true
}

// listGPUs records which GPUs the ranks have opened.
func (b *reportBuilder) listGPUs(all []gpuResult) {
	// byGPU returns a group for each distinct GPU of some ranks.
	byGPU := func(ranks []int) [][]int {
		_, groups := lists.GroupBy(ranks, func(rank int) string { return all[rank].Info.UUID + all[rank].Info.BusID })
		return groups
	}
	_, alike := lists.GroupIndexes(all, func(r gpuResult) [4]string {
		return [4]string{r.Info.Model, r.Info.DriverVersion, r.Info.LibraryPath, r.Info.LibraryVersion}
	})
	for _, ranks := range alike {
		info := all[ranks[0]].Info
		b.GPUs = append(b.GPUs, report.GPU{
			Ranks: ranks, Devices: len(byGPU(ranks)), Model: info.Model,
			DriverVersion: info.DriverVersion, LibraryPath: info.LibraryPath, LibraryVersion: info.LibraryVersion,
		})
	}
	b.gpu.count = len(byGPU(lists.UpTo(len(all))))
	b.gpu.numbers = make([]int, len(all))
	b.gpu.buses = make([]string, len(all))
	b.gpu.useByHost = make([]gpuUse, len(b.Hosts))
	for i, host := range b.Hosts {
		use := &b.gpu.useByHost[i]
		for number, ranks := range byGPU(host.Ranks) {
			use.used++
			for _, rank := range ranks {
				b.gpu.numbers[rank] = number
				b.gpu.buses[rank] = all[rank].Info.BusID
				use.visible = max(use.visible, all[rank].Devices)
			}
		}
	}
}

// judgeGPUTest judges the test on the GPUs, and returns the stage's detail.
func (b *reportBuilder) judgeGPUTest(all []gpuResult) string {
	// A child that crashed or hung comes first, since it is the cause of the others' verdict.
	if b.judgeChildErrors(all, gpuFailed, "the GPU test failed") {
		return unfinished
	}
	var data []dataResult
	for _, r := range all {
		if r.Verdict != nil {
			b.judgeGPUVerdict(*r.Verdict, all)
			return unfinished
		}
		data = append(data, r.Data)
	}
	detail := b.judgeData(data, "on "+report.Count(b.gpu.count, "GPU")) + b.judgeIPCTest(all)
	b.judgeTransports()
	b.judgeNVLS(all)
	b.gpu.paths = b.ncclPaths(all)
	b.gpu.links = all[0].Links
	return detail
}

// ncclPaths returns how NCCL connected the ranks of each host.
func (b *reportBuilder) ncclPaths(all []gpuResult) []rules.NCCLPaths {
	paths := make([]rules.NCCLPaths, len(b.Hosts))
	for rank, r := range all {
		p := &paths[b.hostOf[rank]]
		p.Buses = lists.Distinct(append(p.Buses, r.Info.BusID))
		p.Model = r.Info.Model
		p.Transports = lists.Distinct(slices.Concat(p.Transports, r.Data.Transports))
		p.GPUDirect = p.GPUDirect || r.NCCL.GPUDirect
	}
	return paths
}

// judgeIPCTest judges the test through CUDA IPC, if it ran, and returns what to
// append to the stage's detail.
func (b *reportBuilder) judgeIPCTest(all []gpuResult) string {
	var data []dataResult
	for _, r := range all {
		if r.IPC == nil {
			return ""
		}
		if r.IPCError != "" {
			b.add(gpuIPCFailed.finding("NCCL works, but the ranks fail when they share the GPU's memory", r.IPCError))
			return "; through CUDA IPC it " + unfinished
		}
		data = append(data, *r.IPC)
	}
	if !slices.Contains(data[0].Transports, gpubackend.SharedTransport) {
		return "; no CUDA IPC"
	}
	return "; " + b.judgeData(data, "through CUDA IPC")
}
