package check

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// testRDMALinks measures the rails that the rdma stage has found, and returns its part of the stage's detail.
func (c *checker) testRDMALinks(ctx context.Context) (string, error) {
	cpus, err := gather(ctx, c.group, runtime.NumCPU())
	if err != nil {
		return "", err
	}
	var rails []rules.RDMARail // on rank 0
	if survey := c.rdmaSurvey; survey != nil && survey.OutOfTime == nil {
		rails = rules.RDMARails(c.report.Hosts, survey, c.Links.All, c.Links.MinGbit.RDMA)
	}
	var notTested []string
	for _, rail := range rails {
		if c.Links.MinGbit.RDMA > 0 && !rail.ForNCCL {
			notTested = append(notTested, "--min-gbit on "+rail.Network+" (it seems to be for management or storage)")
		}
	}
	var result linkResult
	test := linkTest{timeLeft: countdown(workDeadline(ctx))}
	err = c.withAgents(ctx, workDeadline(ctx), func(ask rdma.AskFunc) (err error) {
		test.setsPerRound = max(slices.Min(cpus)/2, 1) // each sender keeps a CPU busy
		result, err = c.measureRails(rails, test, ask)
		return err
	})
	if err != nil {
		return "", err
	}
	if result.lacksLosses() {
		notTested = append(notTested, "lost RDMA packets (a driver does not count them)")
	}
	return c.shareLinks(ctx, "RDMA", result, notTested)
}

// measureRails is rank 0's part of testRDMALinks.
func (c *checker) measureRails(rails []rules.RDMARail, test linkTest, ask rdma.AskFunc) (linkResult, error) {
	if len(rails) == 0 {
		return linkResult{Judgement: rules.Judgement{Findings: c.hostsWithoutRail(nil)}}, nil
	}
	for _, rail := range rails {
		test.sets = append(test.sets, linkSet{Measured: rail.Measured, ranks: firstRanks(rail.Hosts)})
	}
	survey := c.rdmaSurvey
	survey.Ask = ask
	working := survey.UsableHosts()
	rounds := 0
	result, err := test.drive(func(b batch) (all []measurement, _ error) {
		for _, round := range b.Rounds {
			rounds++
			c.progress(fmt.Sprintf("links: RDMA, step %d", rounds))
			var trials []rdma.Trial
			transferOf := map[rdma.Trial]transfer{}
			for _, tr := range round {
				trial, _ := rails[tr.Set].Trial(tr.Ends)
				trials = append(trials, trial)
				transferOf[trial] = tr
			}
			paths, err := survey.Measure(trials, b.Duration)
			if err != nil {
				return nil, err
			}
			for _, path := range paths {
				if !path.Passed() {
					c.log.Info("cannot measure an RDMA link", "from", transferOf[path.Trial].From, "port", path.Ports[0].Name(), "err", path.Error)
				}
				all = append(all, measurement{transferOf[path.Trial], path.Sample})
			}
		}
		return all, nil
	})
	if errors.Is(err, rdma.ErrOutOfTime) {
		result, err = test.judge(map[int]bool{0: true}), nil
	}
	result.Findings = slices.Concat(rules.LostAgents(c.report.Hosts, working), result.Findings, c.hostsWithoutRail(rails))
	return result, err
}

// hostsWithoutRail fails a job in which some host has no link to hold to the floor for RDMA.
func (c *checker) hostsWithoutRail(rails []rules.RDMARail) []report.Finding {
	onRail := map[string]bool{}
	for _, rail := range rails {
		for _, h := range rail.Hosts {
			onRail[h.Name] = true
		}
	}
	without := slices.DeleteFunc(c.report.hostNames(lists.UpTo(len(c.report.Hosts))), func(name string) bool { return onRail[name] })
	if c.Links.MinGbit.RDMA == 0 || len(without) == 0 {
		return nil
	}
	f := requireTransport.finding("--min-gbit rdma cannot be tested",
		fmt.Sprintf("--min-gbit %v, but no RDMA write has passed on %s", c.Links.MinGbit, lists.Names(without)))
	f.Fix = "see the stage rdma, and what was not tested; for a NIC such as EFA, give the floor as nccl=N"
	if len(rails) > 0 {
		f.Hosts = without
	}
	return []report.Finding{f}
}
