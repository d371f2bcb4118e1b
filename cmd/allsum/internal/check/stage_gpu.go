package check

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// detours are the settings that are tried when NCCL hangs or fails, the smallest first.
var detours = [][]string{
	{"NCCL_P2P_DISABLE=1"}, {"NCCL_SHM_DISABLE=1"}, {"NCCL_IB_DISABLE=1"},
	{"NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1"}, {"NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1", "NCCL_IB_DISABLE=1"},
}

// gpu tests NCCL in half of the time that is left, and keeps the rest for detours.
func (c *run) gpu(ctx context.Context) (string, error) {
	end := lastMoment(ctx)
	first := end
	if c.group.Size() > 1 {
		first = end.Add(-time.Until(end) / 2)
	}
	all, opened, err := c.attempt(ctx, nil, first, c.report.gpusOpened)
	if err != nil || !opened {
		return "no usable GPU", err
	}
	before := len(c.report.Findings)
	detail := c.report.gpusTested(all)
	if failed(all) && c.group.Size() > 1 && !slices.ContainsFunc(all, misconfigured) {
		return detail, c.detour(ctx, end, before)
	}
	return detail, nil
}

func failed(all []gpuState) bool {
	return slices.ContainsFunc(all, func(s gpuState) bool { return s.Trouble != "" || s.Verdict != nil })
}

// misconfigured reports whether a child failed before NCCL started, where no detour leads.
func misconfigured(s gpuState) bool {
	return s.Verdict != nil && strings.Contains(s.Verdict.Text, allsum.ErrConfig.Error())
}

// detour looks for the smallest change with which the test passes, and adds what
// it learns to the findings from an index on.
func (c *run) detour(ctx context.Context, end time.Time, findings int) error {
	for i, settings := range detours {
		c.progress("gpu: again with " + strings.Join(settings, " "))
		c.log.Info("trying again with " + strings.Join(settings, " "))
		limit := time.Until(end) / time.Duration(len(detours)-i)
		all, opened, err := c.attempt(ctx, settings, time.Now().Add(limit), func(all []gpuState) bool { return !failed(all) })
		if err != nil {
			return err
		}
		if opened && !failed(all) && !slices.ContainsFunc(all, func(s gpuState) bool { return len(s.Outcome.Wrong) > 0 }) {
			c.report.detoured(findings, settings)
			return nil
		}
	}
	c.report.detoured(findings, nil)
	return nil
}

// attempt has a child of each rank open its GPU and, if usable says so, test it.
// The attempt without settings also measures the links.
func (c *run) attempt(ctx context.Context, settings []string, end time.Time, usable func([]gpuState) bool) (all []gpuState, opened bool, err error) {
	// The children's verdict needs time to form.
	margin := min(time.Until(end)/4, 4*time.Second)
	o := order{Config: c.cfg, Elements: c.Elements, Library: c.Library, Verbose: c.Verbose, Deadline: end.Add(-margin)}
	o.Config.Logger, o.Config.LocalRank, o.Config.ExternalStore = nil, c.group.LocalRank(), true
	o.Config.JobID += strings.Join(append([]string{"/gpu"}, settings...), " ")

	longest := longestState
	if c.Links.Measure && c.cfg.Rank == 0 {
		longest = mostCollected
	}
	kid, err := startChild(c.Verbose, settings, longest)
	if err != nil {
		return nil, false, err
	}
	defer kid.end()
	hear := func(doing string, by time.Time) ([]gpuState, error) {
		mine, err := kid.await(ctx, c.group, by, doing)
		if err != nil {
			return nil, err
		}
		c.report.Links, mine.Links.Links = append(c.report.Links, mine.Links.Links...), nil // too many to share
		return share(ctx, c.group, mine)
	}
	_ = kid.orders.Encode(o) // await tells if it has ended
	if all, err = hear("opening the GPU", end); err != nil || !usable(all) {
		return all, false, err
	}
	var links linkOrder
	if c.Links.Measure && settings == nil {
		// The links may have half of the detours' time.
		end = end.Add(time.Until(lastMoment(ctx))/2 - time.Until(end)/2)
		if links = (linkOrder{Links: c.Links, Until: end.Add(-margin)}); c.cfg.Rank == 0 {
			for _, h := range c.report.Hosts {
				links.Hosts = append(links.Hosts, report.Host{Name: h.Name, Ranks: h.Ranks})
			}
			links.GPUs = c.report.gpuNumbers(all)
		}
	}
	shared := settings == nil && c.report.gpus == 1 && len(all) > 1 && c.report.Backend == NCCL
	_ = kid.orders.Encode(goAhead{links, shared})
	all, err = hear("using the GPU", end)
	return all, true, err
}
