package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

var (
	ncclFailed = findingKind{id: "nccl.failed", fix: "run again with NCCL_DEBUG=INFO, and read what comes before the first warning"}
	nvlsFailed = findingKind{
		id: "gpu.nvls-failed", severity: report.Warning,
		fix: "restart the fabric manager and reset that host's GPUs; until then, NCCL 2.29 and later need NCCL_NVLS_ENABLE=0",
	}
)

// gpuTimeoutFix replaces the usual fix of a timeout, since TCP has been tested by then.
const gpuTimeoutFix = "raise --timeout-seconds, since NCCL can take a minute to start; if it still hangs, run again with NCCL_DEBUG=INFO, and read its last lines"

// ncclCause returns the cause that NCCL's errors show, and the ranks whose errors show it.
// A fault of a rank's own comes before one of the network, which it may explain. Errors
// that only point to other ranks show no cause.
func ncclCause(all []gpuResult) (causes.Cause, []int) {
	found, groups := lists.GroupIndexes(all, func(r gpuResult) causes.Cause {
		cause, _ := causes.Of(r.NCCL.Error)
		return cause
	})
	for _, kind := range []causes.Kind{causes.Own, causes.Network} {
		if i := slices.IndexFunc(found, func(c causes.Cause) bool { return c.Kind == kind && c.Fix != "" }); i >= 0 {
			return found[i], groups[i]
		}
	}
	return causes.Cause{}, nil
}

// judgeGPUVerdict adds the finding for the verdict of the children's job. The verdict
// quotes the first error that the job saw, and the children's logs may tell more.
func (b *reportBuilder) judgeGPUVerdict(verdict fault.Fault, all []gpuResult) {
	const prefix = "on the GPUs, "
	cause, ranks := ncclCause(all)
	fromNCCL := verdict.Code == fault.CodeNCCL || verdict.Code == fault.CodeNCCLRemote
	timedOut := verdict.Reason == fault.Timeout || verdict.Deadline
	switch {
	case len(ranks) > 0 && (fromNCCL || timedOut):
		message := "on " + lists.Ranks(ranks) + " of " + lists.Names(b.hostNames(b.hostsOf(ranks))) + ", " + all[ranks[0]].NCCL.Error
		f := ncclFailed.finding("NCCL failed: "+cause.Meaning, message)
		f.Fix = cause.Advice()
		if cause.Kind == causes.Network { // either end may be at fault, or the fabric
			ranks = nil
		}
		b.add(f, ranks...)
	case fromNCCL:
		f := ncclFailed.finding("NCCL failed", prefix+verdict.Text)
		if verdict.Code == fault.CodeNCCLRemote && len(b.Hosts) > 1 { // no rank has ended, so it was a connection
			f.Fix = "set NCCL_SOCKET_IFNAME to an interface that all hosts share, and allow TCP on all its ports; or " + f.Fix
		}
		b.add(f, verdict.Culprits...)
	case timedOut:
		verdict.Fix = gpuTimeoutFix
		if slices.ContainsFunc(all, func(r gpuResult) bool { return r.NCCL.Starting }) {
			verdict.Text += "; NCCL had not finished starting"
		}
		if i := slices.IndexFunc(all, func(r gpuResult) bool { return r.NCCL.Error != "" }); i >= 0 {
			verdict.Text += fmt.Sprintf("; on rank %d, %s", i, all[i].NCCL.Error)
		}
		b.verdict(&verdict, prefix)
	default:
		b.verdict(&verdict, prefix)
	}
}

// judgeNVLS warns of the ranks on which NCCL gave up NVLink SHARP, and went on.
func (b *reportBuilder) judgeNVLS(all []gpuResult) {
	var ranks []int
	var message string
	for rank, r := range all {
		if r.NCCL.NVLSFailure != "" {
			ranks = append(ranks, rank)
			message = cmp.Or(message, strings.TrimSuffix(r.NCCL.NVLSFailure, "."))
		}
	}
	if len(ranks) > 0 {
		b.add(nvlsFailed.finding("NVLink SHARP is broken, and NCCL went on without it", message), ranks...)
	}
}
