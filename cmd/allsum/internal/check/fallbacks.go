package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A fallback is some settings that turn off a part of NCCL. They are tried when
// the test on the GPUs hangs, fails or gives wrong data.
type fallback struct {
	settings string
	hint     string               // what to repair if the test then passes
	useless  func(gpuResult) bool // the rank's first test did not use that part; may be nil
}

// fallbacks has the smallest change first.
var fallbacks = []fallback{
	{
		"NCCL_NVLS_ENABLE=0", "NVLink SHARP is broken: restart the fabric manager, and reset the GPUs",
		func(r gpuResult) bool { return r.NCCL.NoNVLS || r.Info.Library == "rccl" },
	},
	{"NCCL_P2P_DISABLE=1", "GPU-to-GPU transfers are broken: turn off PCI ACS and the IOMMU, and check the fabric manager", nil},
	{
		"NCCL_CUMEM_HOST_ENABLE=0", "CUDA cannot allocate host memory: a container needs `docker run --cap-add SYS_NICE`, and a virtual machine needs NUMA",
		func(r gpuResult) bool { return r.timedOut() || !r.failed() }, // this fault shows as an error
	},
	{"NCCL_SHM_DISABLE=1", "shared memory is broken: give the container a larger /dev/shm (`docker run --shm-size 1g`)", nil},
	// NCCL_IB_DISABLE would not do: plug-ins ignore it.
	{"NCCL_NET=Socket", "RDMA or NCCL's network plug-in is broken: read `allsum doctor` on the hosts, and check NCCL_IB_HCA and NCCL_IB_GID_INDEX", usesSockets},
	{"NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1", severalParts, nil},
	{"NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket", severalParts, usesSockets},
}

const severalParts = "run again with only one of these settings and NCCL_DEBUG=INFO, to see what else fails"

func usesSockets(r gpuResult) bool { return r.NCCL.Network == "Socket" }

// chooseFallbacks returns those that may help, after a test with these results. The
// one that avoids the cause of NCCL's error comes first.
func chooseFallbacks(all []gpuResult, cause causes.Cause) []fallback {
	var chosen []fallback
	if cause.Avoid != "" {
		chosen = append(chosen, fallback{settings: cause.Avoid})
	}
	for _, f := range fallbacks {
		mayHelp := func(r gpuResult) bool { return f.useless == nil || !f.useless(r) }
		if f.settings != cause.Avoid && slices.ContainsFunc(all, mayHelp) {
			chosen = append(chosen, f)
		}
	}
	return chosen
}

// fallbackTime returns how long the next of n fallbacks may hang, or 0 if too little time is
// left. Startup is how long the first test took to open the GPUs and to start NCCL.
func fallbackTime(left time.Duration, n int, startup time.Duration) time.Duration {
	if left < startup+time.Second {
		return 0
	}
	needed := 2*startup + 2*time.Second
	return min(max(left/time.Duration(n), needed), left)
}

// fallbackTrials is what came of the fallbacks.
type fallbackTrials struct {
	passed     *fallback
	failed     []string     // the settings with which the test got an error or wrong data
	unfinished []string     // those with which it ran out of time, or for which there was none
	rerun      rerunOutcome // if one passed
}

// A rerunOutcome is what came of running the test again with no setting.
type rerunOutcome int

const (
	rerunUnfinished rerunOutcome = iota
	rerunFailed
	rerunPassed
)

// tryFallbacks looks for the first fallback with which the test passes.
func (c *checker) tryFallbacks(ctx context.Context, end time.Time, first []gpuResult, cause causes.Cause) (fallbackTrials, error) {
	var trials fallbackTrials
	var startup time.Duration
	for _, r := range first {
		startup = max(startup, r.OpenTime+r.NCCL.StartTime)
	}
	chosen := chooseFallbacks(first, cause)
	for i, f := range chosen {
		timeout, err := broadcast(ctx, c.group, fallbackTime(time.Until(end), len(chosen)-i, startup))
		if err != nil {
			return trials, err
		}
		if timeout == 0 {
			trials.unfinished = append(trials.unfinished, f.settings)
			continue
		}
		c.progress("gpu: again with " + f.settings)
		c.log.Info("trying again with " + f.settings)
		began := time.Now()
		all, err := c.retestGPUs(ctx, retest{f.settings, timeout}, end, first)
		switch {
		case err != nil:
			return trials, err
		case slices.ContainsFunc(all, gpuResult.timedOut):
			trials.unfinished = append(trials.unfinished, f.settings)
		case slices.ContainsFunc(all, gpuResult.bad):
			trials.failed = append(trials.failed, f.settings)
		default:
			trials.passed = &f
			trials.rerun, err = c.rerunGPUTest(ctx, end, time.Since(began), first)
			return trials, err
		}
	}
	return trials, nil
}

// A retest is a test on the GPUs after the first has failed.
type retest struct {
	settings string
	timeout  time.Duration // for each call, so that a test that is only slow can go on
}

// retestGPUs returns each rank's result. First has those of the first test.
func (c *checker) retestGPUs(ctx context.Context, again retest, end time.Time, first []gpuResult) ([]gpuResult, error) {
	// A child that hangs in the driver keeps no timeout, and would use up all the time.
	if slices.ContainsFunc(first, func(r gpuResult) bool { return r.Hung }) {
		end = time.Now().Add(again.timeout)
	}
	all, _, err := c.testGPUs(ctx, &again, end)
	return all, err
}

// rerunGPUTest repeats the first test after a fallback has passed, since that may have been
// luck. Took is how long the fallback took. With less than twice that, a timeout would prove nothing.
func (c *checker) rerunGPUTest(ctx context.Context, end time.Time, took time.Duration, first []gpuResult) (rerunOutcome, error) {
	timeout := 2*took + 2*time.Second
	if time.Until(end) < timeout {
		timeout = 0
	}
	timeout, err := broadcast(ctx, c.group, timeout)
	if err != nil || timeout == 0 {
		return rerunUnfinished, err
	}
	c.progress("gpu: again with no setting")
	c.log.Info("trying again with no setting")
	all, err := c.retestGPUs(ctx, retest{timeout: timeout}, end, first)
	switch {
	case err != nil || slices.ContainsFunc(all, gpuResult.timedOut) && !slices.ContainsFunc(first, gpuResult.timedOut):
		return rerunUnfinished, err
	case slices.ContainsFunc(all, gpuResult.bad):
		return rerunFailed, nil
	}
	return rerunPassed, nil
}

// explain adds the trials to a finding of the first test, whose error has a cause or none.
func (t fallbackTrials) explain(f *report.Finding, cause causes.Cause) {
	if slices.Contains(t.failed, cause.Avoid) {
		f.Fix = strings.Replace(f.Fix, cause.Advice(), cause.Fix, 1)
	}
	if t.rerun == rerunPassed {
		f.Message += "; it passed when it ran again with no setting, so the fault may be intermittent"
		return
	}
	// Once a single setting has helped, the others do not matter.
	if t.passed == nil || t.passed.hint == severalParts {
		if len(t.failed) > 0 {
			f.Message += "; it also fails with " + strings.Join(t.failed, ", ")
		}
		if len(t.unfinished) > 0 {
			f.Message += "; these settings were not tested to the end, because time ran out: " + strings.Join(t.unfinished, ", ")
		}
	}
	if t.passed == nil {
		return
	}
	repair := cmp.Or(cause.Fix, t.passed.hint)
	if f.ID == wrongData.id { // one pass does not show that the data stays right
		f.Message += "; it passed once with " + t.passed.settings
		f.Fix += "; if it always passes with that setting, " + repair
		return
	}
	if t.rerun == rerunUnfinished {
		f.Message += "; it is not confirmed that the setting helped, because time ran out for a second test without it"
	}
	f.Summary += ", and passes with " + t.passed.settings
	f.Fix = fmt.Sprintf("%s; until then, export %s (tested; it may be slower)", repair, t.passed.settings)
}

// bad reports whether a child did not pass its test.
func (r gpuResult) bad() bool { return r.failed() || len(r.Data.Wrong) > 0 }

// timedOut reports whether a child's test was ended by its deadline.
func (r gpuResult) timedOut() bool {
	return r.Hung || r.Verdict != nil && (r.Verdict.Deadline || r.Verdict.Reason == fault.Timeout)
}
