// Package check is one rank's part in allsum check. The ranks share their
// results, and each judges them by the same rules. What grows with the cluster,
// facts and measurements, goes to rank 0 alone, which tells its findings. So all
// reach the same verdict.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A greeting is what a rank tells the others before any test.
type greeting struct {
	Options  Options
	Kernels  string
	Hardware string // its host's GPUs; empty if there are none
}

// An outcome is what one rank saw in one test of the data.
type outcome struct {
	conformance.Result
	Transports []string
}

// A run is one rank's check in progress.
type run struct {
	Options
	cfg    allsum.Config
	log    *slog.Logger
	group  *allsum.Group
	began  time.Time
	report *reportBuilder

	survey *survey            // nil on one host
	facts  chan hostinfo.Host // nil but on a host's first rank
}

// A Result is what a rank, or a launcher, has to tell at the end.
type Result struct {
	Report *report.Report
	// Alone says that rank 0 may know nothing of it, so that it is worth printing.
	Alone bool
}

// Run checks the job that cfg describes, and logs to stderr. An error wraps
// allsum.ErrConfig.
func Run(ctx context.Context, cfg allsum.Config, opts Options) (Result, error) {
	cfg.Logger, cfg.Timeout = newLogger(os.Stderr, cfg.Rank, opts.Verbose), -1
	c := &run{Options: opts, cfg: cfg, log: cfg.Logger, began: time.Now(), report: newReportBuilder(opts, cfg.Size)}
	unlimited := ctx
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()

	c.log.Info(fmt.Sprintf("pid %d, started by %s", os.Getpid(), opts.StartedBy))
	err := c.stage(ctx, stageJoin, c.join)
	if errors.Is(err, allsum.ErrConfig) {
		return Result{}, err
	}
	if joinErr := err; c.survey != nil {
		err = cmp.Or(c.stage(unlimited, stageNet, func(ctx context.Context) (string, error) { return c.net(ctx, joinErr) }), joinErr)
	}
	if err == nil {
		err = c.test(ctx)
	}
	if err = c.leave(err, cancel); err != nil && !errors.Is(err, errBlocked) {
		c.report.failure(err)
	}
	r := c.report.finish(time.Since(c.began))
	c.log.Info(r.Verdict() + ": " + r.Summary)
	return Result{r, !errors.Is(err, errBlocked) && cutOff(err)}, nil
}

// test runs the stages that need the group.
func (c *run) test(ctx context.Context) error {
	b := c.report
	err := c.stage(ctx, stageHosts, c.hosts)
	if err == nil && b.agreed {
		err = c.stage(ctx, stageData, c.data)
	}
	if err == nil && b.agreed && b.Backend != CPU {
		err = c.stage(ctx, stageGPU, c.gpu)
	}
	switch {
	case err != nil || !b.agreed:
		return err
	case !c.Links.Measure:
		b.stage(stageLinks).Detail = "not asked for: --links"
	case len(b.Hosts) == 1 && b.gpuLinks.Detail == "":
		b.stage(stageLinks).Detail = "none to measure on one host"
	default:
		err = c.stage(ctx, stageLinks, c.links)
	}
	if err == nil {
		err = c.stage(ctx, stageFacts, c.health)
	}
	return err
}

// leave ends all that the check has started, and returns why it failed, if it did.
func (c *run) leave(err error, cancel context.CancelFunc) error {
	if c.group != nil {
		if err != nil && !errors.Is(err, errSurveyLate) {
			c.group.Abort(err) // in case it is this rank's alone
		}
		if verdict := c.group.Close(); verdict != nil && !errors.Is(err, errBlocked) {
			err = verdict
		}
	}
	if cancel(); c.facts != nil {
		<-c.facts
	}
	if c.survey != nil {
		c.survey.close()
	}
	return err
}

// stage runs and times one stage, which returns its line of the report.
func (c *run) stage(ctx context.Context, name string, do func(context.Context) (string, error)) error {
	c.log.Info(name + ": begins")
	c.progress(name)
	began, before := time.Now(), len(c.report.Findings)
	detail, err := do(ctx)
	s := report.Stage{Name: name, Status: report.Passed, Seconds: seconds(time.Since(began)), Detail: detail}
	if err != nil && !errors.Is(err, errBlocked) {
		s.Detail = unfinished
	}
	if err != nil || c.report.failsSince(before) {
		s.Status = report.Failed
	}
	*c.report.stage(name) = s
	c.log.Info(fmt.Sprintf("%s: %s, %s", name, s.Status, s.Detail))
	return err
}

func (c *run) progress(text string) {
	if c.Progress != nil && c.cfg.Rank == 0 {
		c.Progress(text)
	}
}

func (c *run) join(ctx context.Context) (detail string, err error) {
	joining, giveUp := context.WithCancel(ctx)
	defer giveUp()
	met := func(l rendezvous.Lodging) {
		c.report.place(l.Ranks)
		host := c.report.hostOf[c.cfg.Rank]
		if len(c.report.Hosts) > 1 {
			c.survey = &survey{
				Lodging: l, leave: l.KeepStore(), rank: c.cfg.Rank, host: host, hosts: slices.Clone(c.report.Hosts),
				asked: c.cfg.Interface, ports: mesh.Ports{First: c.cfg.FirstPort, Last: c.cfg.LastPort},
			}
			c.survey.start(giveUp)
		}
		if c.report.Hosts[host].Ranks[0] == c.cfg.Rank {
			c.gatherFacts(ctx)
		}
	}
	c.group, err = allsum.Join(rendezvous.Invite(joining, met), c.cfg)
	if err == nil && c.cfg.Size == 1 { // which needs no roll call
		name, _ := os.Hostname()
		met(rendezvous.Lodging{Job: &rendezvous.Job{Ranks: []rendezvous.RankInfo{{HostInfo: &rendezvous.HostInfo{Name: name}}}}})
	}
	if len(c.report.Hosts) == 1 {
		c.report.stage(stageNet).Detail = "one host only"
	}
	return fmt.Sprintf("%s in %.2f s", report.Count(c.cfg.Size, "rank"), time.Since(c.began).Seconds()), err
}

func (c *run) hosts(ctx context.Context) (string, error) {
	mine := greeting{Options: c.Options, Kernels: elem.Kernels()}
	if present, detail := gpu.Hardware(); present {
		mine.Hardware = detail
	}
	all, err := share(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	return c.report.hosts(all), nil
}

func (c *run) data(ctx context.Context) (string, error) {
	mine, err := verify(ctx, c.group, c.Elements, c.log, conformance.Slices, conformance.Arrays)
	if err != nil {
		return "", err
	}
	all, err := share(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	detail := c.report.data(all, "in host memory")
	if c.report.Backend == CPU {
		c.report.requireTransports()
	}
	return detail, nil
}

func verify(ctx context.Context, g *allsum.Group, elements int, log *slog.Logger, memories ...conformance.Memory) (outcome, error) {
	var o outcome
	cases := conformance.Quick(g.Size(), elements)
	for _, memory := range memories {
		log.Info(fmt.Sprintf("verifying %d cases on %v", len(cases), memory))
		if err := o.Run(ctx, g, memory, cases); err != nil {
			return o, err
		}
	}
	o.Transports = g.Transports()
	return o, nil
}

func seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}
