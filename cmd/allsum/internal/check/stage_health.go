package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/internal/awake"
)

// A step of the test has up to healthStepLimit. It counts as hung if it had half of that.
const healthStepLimit = time.Minute

// timeForHealth returns how much of the time up to a deadline the gpu stage must leave to this one.
func (c *checker) timeForHealth(deadline time.Time) time.Duration {
	if !c.GPUHealth {
		return 0
	}
	return min(time.Minute, time.Until(deadline)/3)
}

func skipHealth(c *checker) string {
	switch {
	case c.stopped():
		return notReached
	case !c.GPUHealth:
		return "not asked for: --gpu-health"
	case c.report.gpu.count == 0:
		return "no usable GPU"
	case c.report.Backend != NCCL:
		return "the test runs only on NVIDIA's GPUs"
	}
	return ""
}

func healthNotTested(b *reportBuilder, skipped bool) []string {
	if skipped && b.gpu.count > 0 {
		return []string{"the GPUs under load"}
	}
	return nil
}

// runHealth puts all GPUs under load at once, and has rank 0 judge them. Of the ranks
// that share a GPU, the first tests it.
func runHealth(ctx context.Context, c *checker) (string, error) {
	if err := c.gatherFacts(ctx); err != nil { // they have each GPU's index and slot
		return "", err
	}
	if err := c.group.Do(ctx, allsum.Barrier()); err != nil { // all children of the gpu stage have ended
		return "", err
	}
	var test *healthTest
	var mine *report.GPUHealth
	if c.report.ranksOnGPU(c.cfg.Rank)[0] == c.cfg.Rank {
		child, err := healthHelper.Start(subproc.Options{MaxResponse: maxHealthResponse})
		if err != nil {
			return "", err
		}
		defer child.Kill(5 * time.Second)
		test = &healthTest{child: child, group: c.group, timeLeft: countdown(workDeadline(ctx))}
		mine = &test.health
	}
	if err := c.runHealthSteps(ctx, test); err != nil {
		return "", err
	}
	all, err := gather(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	var verdict rules.HealthVerdict
	if c.cfg.Rank == 0 {
		c.report.setHealth(all)
		verdict = rules.GPUHealth(c.report.Hosts, c.report.GPUHealth)
	}
	verdict, err = broadcast(ctx, c.group, verdict)
	c.report.Findings = append(c.report.Findings, verdict.Findings...)
	c.report.NotTested = append(c.report.NotTested, verdict.NotTested...)
	return verdict.Detail, err
}

// runHealthSteps runs the steps, together with all ranks. Test is nil if another rank tests this one's GPU.
func (c *checker) runHealthSteps(ctx context.Context, test *healthTest) error {
	rank, numbers := c.cfg.Rank, c.report.gpu.numbers
	for _, step := range gpuhealth.Steps {
		c.progress("health: each GPU is " + step.Doing)
		turns, myTurn := 1, 0
		if step.Alone {
			turns, myTurn = slices.Max(numbers)+1, numbers[rank]
		}
		for turn := range turns {
			running := test != nil && turn == myTurn && test.begin(step)
			if err := c.awaitStep(ctx, test, running); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitStep returns when no rank's step is running. The ranks meet twice a second
// meanwhile, so that none is logged as holding up the others.
func (c *checker) awaitStep(ctx context.Context, test *healthTest, running bool) (err error) {
	for anyRunning := []bool{true}; anyRunning[0] && err == nil; {
		if running {
			running, err = test.poll(ctx, 500*time.Millisecond)
		}
		anyRunning[0] = running
		err = cmp.Or(err, c.group.Do(ctx, allsum.AllReduce(anyRunning, allsum.Or)))
	}
	return err
}

// A healthTest is a rank's handle on the test of its GPU.
type healthTest struct {
	child    *subproc.Child[healthRequest, healthResponse]
	group    *allsum.Group
	timeLeft func() time.Duration // of the check
	health   report.GPUHealth

	// These are of the step that is running.
	doing string
	began time.Time
}

// begin starts a step and reports true, unless an earlier one has failed.
func (t *healthTest) begin(step gpuhealth.Step) bool {
	if t.health.Error != "" || t.health.Obstacle != "" {
		return false
	}
	t.doing = step.Doing
	t.began = awake.Now()
	t.child.Send(healthRequest{t.group.LocalRank()})
	return true
}

// poll waits a while for the step to end. The error is that of the group.
func (t *healthTest) poll(ctx context.Context, wait time.Duration) (running bool, err error) {
	h := &t.health
	response, missing, err := awaitResponse(ctx, t.group, t.child, time.Now().Add(min(wait, t.timeLeft())))
	took := awake.Since(t.began)
	silent := errors.Is(missing, errHung) || response.Readings != nil
	if response.Readings != nil {
		h.GPUReadings = *response.Readings
	} else if missing == nil {
		h.Result = response.Result
	}
	switch {
	case silent && t.timeLeft() > 0 && took < healthStepLimit:
		return true, err
	case silent && took < healthStepLimit/2:
		h.Obstacle = "the check's time ended while it was " + t.doing
	case silent || missing != nil:
		h.Error = describeMissing(cmp.Or(missing, errHung), t.doing, maxHealthResponse)
	case response.Obstacle:
		h.Obstacle = response.Error
	case response.Error != "":
		h.Error = "it failed while " + t.doing + ": " + response.Error
	}
	return false, err
}

// ranksOnGPU returns all ranks that use the same GPU as one of them.
func (b *reportBuilder) ranksOnGPU(rank int) []int {
	usesAnother := func(other int) bool { return b.gpu.numbers[other] != b.gpu.numbers[rank] }
	return slices.DeleteFunc(slices.Clone(b.host(rank).Ranks), usesAnother)
}

// setHealth takes each rank's result, and puts those of the ranks that tested a GPU into the report.
func (b *reportBuilder) setHealth(all []*report.GPUHealth) {
	b.GPUHealth = nil
	for rank, h := range all {
		if h == nil {
			continue
		}
		host := b.host(rank)
		h.Host = host.Name
		h.Ranks = b.ranksOnGPU(rank)
		h.Bus = b.gpu.buses[rank] // a child that hung at once has not said it
		h.Index = b.gpu.numbers[rank]
		if i := slices.IndexFunc(host.Facts.GPUs, func(g hostinfo.GPU) bool { return g.Bus == h.Bus }); i >= 0 {
			h.Index = host.Facts.GPUs[i].Index
		}
		b.GPUHealth = append(b.GPUHealth, *h)
	}
}
