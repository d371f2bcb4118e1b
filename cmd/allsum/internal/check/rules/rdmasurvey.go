package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file judges the ports that an RDMA survey could not try. Its paths are in rdmapaths.go.

// An RDMAVerdict is what a survey shows.
type RDMAVerdict struct {
	Findings  []report.Finding
	Detail    string
	Tried     bool     // some path was
	NotTested []string // the ports that were not, and have no finding
}

// An rdmaJudge judges one survey.
type rdmaJudge struct {
	*rdma.Survey
	RDMAOptions
	hosts  hostList
	fabric map[*rdma.Port]bool // NCCL is likely to take it
	usual  *rdma.Host          // it has as many active ports as most hosts
}

// RDMAOptions are what the user has asked of RDMA.
type RDMAOptions struct {
	Required bool
	// First is the first survey of a burn-in, which may be the one to judge. Otherwise it is nil.
	First *rdma.Survey
}

// RDMA judges a survey.
func RDMA(hosts []report.Host, s *rdma.Survey, opts RDMAOptions) RDMAVerdict {
	j := rdmaJudge{Survey: s, RDMAOptions: opts, hosts: hosts, fabric: map[*rdma.Port]bool{}}
	for _, h := range s.Hosts {
		for _, p := range h.Ports {
			j.fabric[p] = isFabricPort(h.Facts, p.Name())
		}
	}
	counts, alike := lists.GroupBy(s.Hosts, activePorts)
	most := slices.MaxFunc(lists.UpTo(len(counts)), func(a, b int) int {
		return cmp.Or(min(counts[a], 1)-min(counts[b], 1), len(alike[a])-len(alike[b]), counts[a]-counts[b])
	})
	j.usual = alike[most][0]

	paths := j.judgePaths()
	return RDMAVerdict{
		Findings:  slices.Concat(LostAgents(hosts, s.Hosts), j.obstacles(), j.downPorts(), paths.findings, j.secondTries(), j.unfinished()),
		Detail:    paths.detail,
		Tried:     len(s.InPlace)+len(s.Searched) > 0,
		NotTested: j.notTested(),
	}
}

func isFabricPort(h *hostinfo.Host, name string) bool {
	return slices.ContainsFunc(fabricPorts(h), func(p hostinfo.Port) bool { return p.Name() == name })
}

func activePorts(h *rdma.Host) int {
	return len(slices.DeleteFunc(slices.Clone(h.Ports), func(p *rdma.Port) bool { return !p.Active() }))
}

func (j rdmaJudge) portsWhere(holds func(*rdma.Port) bool) []*rdma.Port {
	return slices.DeleteFunc(slices.Clone(j.Ports), func(p *rdma.Port) bool { return !holds(p) })
}

func hostsOfPorts(ports []*rdma.Port) []int {
	return lists.Distinct(mapped(ports, func(p *rdma.Port) int { return p.Host.Index }))
}

// portList writes "mlx5_0:1 of a, b".
func (j rdmaJudge) portList(ports []*rdma.Port) string {
	_, byName := lists.GroupBy(ports, (*rdma.Port).Name)
	return firstFew(mapped(byName, func(same []*rdma.Port) string {
		return same[0].Name() + " of " + shortHostList(j.hosts.names(hostsOfPorts(same)))
	}), ", ")
}

// blamePorts returns a finding for some ports, if there are any. It is an error if NCCL is likely to take one.
func (j rdmaJudge) blamePorts(r rule, ports []*rdma.Port, message string) []report.Finding {
	if len(ports) == 0 {
		return nil
	}
	culprits := hostsOfPorts(ports)
	r.fatal = r.fatal || slices.ContainsFunc(ports, func(p *rdma.Port) bool { return j.fabric[p] })
	r.exclude = r.fatal && 2*len(culprits) < len(j.Hosts)
	r.nic = joinNames(mapped(ports, (*rdma.Port).Name))
	return r.finding(j.hosts.names(culprits), message)
}

// describePorts says what is wrong with each of some ports. Those with the same symptom are listed together.
func (j rdmaJudge) describePorts(ports []*rdma.Port, symptom func(*rdma.Port) string) string {
	symptoms, alike := lists.GroupBy(ports, symptom)
	for i := range symptoms {
		symptoms[i] = j.portList(alike[i]) + ": " + symptoms[i]
	}
	return firstFew(symptoms, "; ")
}

// orLeaveOut ends a fix with the setting that avoids the bad ports, if one was found.
func (j rdmaJudge) orLeaveOut() string {
	return textIf(j.PortsFix != "", "; to run on the other ports, export NCCL_IB_HCA=%s (tested)", j.PortsFix)
}

const (
	rdmaFailed    = "rdma.failed"
	rdmaFailedFix = "on that host, see whether `ibv_devinfo` works, and read `dmesg -T` for errors of the NIC's driver"
)

// LostAgents names those of some hosts whose agents have crashed or hung.
func LostAgents(hosts []report.Host, among []*rdma.Host) []report.Finding {
	lost := map[*hostinfo.Host]string{}
	for _, h := range among {
		lost[hosts[h.Index].Facts] = h.Lost
	}
	return rule{id: rdmaFailed, fatal: true, summary: "the RDMA test crashed or hung", fix: rdmaFailedFix}.
		check(hosts, func(h *hostinfo.Host) string { return lost[h] })
}

func (j rdmaJudge) obstacles() []report.Finding {
	with := func(o rdma.Obstacle) []*rdma.Port {
		return j.portsWhere(func(p *rdma.Port) bool { return p.Obstacle == o })
	}
	unlisted, locked, broken := with(rdma.NoProvider), with(rdma.LockedMemory), with(rdma.Broken)
	noProvider := j.blamePorts(rule{
		id: "rdma.no-provider", summary: "libibverbs has no provider for an RDMA device",
		fix: "`apt install ibverbs-providers`, or the NIC's own from its maker, in the container if there is one; `ibv_devinfo` must list the device",
	}, unlisted, "the kernel has "+j.portList(unlisted)+" active, but libibverbs does not list the device, so NCCL cannot use it")
	if len(noProvider) > 0 && len(j.UsableHosts()) == 0 && !j.Required { // NCCL then takes sockets on all hosts
		noProvider[0].Severity = report.Warning
		noProvider[0].Exclude = nil
	}
	return slices.Concat(
		noProvider,
		j.blamePorts(lockedMemoryRule, locked,
			j.describePorts(locked, func(p *rdma.Port) string {
				return fmt.Sprintf("%d MiB cannot be registered (%s), and the limit on locked memory is %s",
					rdma.LockedBytes>>20, p.Error, p.Host.Facts.Limits.Locked.Bytes())
			})),
		j.blamePorts(rule{id: rdmaFailed, summary: "an RDMA device does not open", fix: rdmaFailedFix + j.orLeaveOut()}, broken,
			j.describePorts(broken, func(p *rdma.Port) string { return p.Error })),
	)
}

// secondTries warns, in a burn-in, of paths that failed and then passed.
func (j rdmaJudge) secondTries() []report.Finding {
	if j.First == nil || len(j.SecondTry) == 0 {
		return nil
	}
	ports := endsOf(j.SecondTry)
	return rule{
		id: rdmaUnreachable, summary: "RDMA writes passed only at the second try", nic: joinNames(mapped(ports, (*rdma.Port).Name)),
		fix: "look in `dmesg -T` and the switches' logs at those times",
	}.finding(nil, fmt.Sprintf("the first try failed on %s among %s", report.Count(len(j.SecondTry), "path"), j.portList(ports)))
}

func (j rdmaJudge) unfinished() []report.Finding {
	if j.OutOfTime == nil {
		return nil
	}
	return rule{id: "rdma.unfinished", fatal: true, summary: "the time ran out before all RDMA paths were tried", fix: "raise --timeout-seconds"}.
		finding(nil, j.OutOfTime.Error()+"; the stage gets half of what is left of --timeout-seconds")
}

// notTested lists the active ports that NCCL may take, and that no path has tried.
func (j rdmaJudge) notTested() (items []string) {
	tried := map[*rdma.Port]bool{}
	for _, path := range slices.Concat(j.InPlace, j.Searched) {
		for _, p := range path.Ports {
			tried[p] = tried[p] || path.Reaches() || !j.lacksCounterparts(p)
		}
	}
	type gap struct {
		host int
		why  string
	}
	var gaps []gap
	for _, h := range j.Hosts {
		gaps = append(gaps, gap{h.Index, whyNoPorts(h)})
		for _, p := range h.Ports {
			switch {
			case p.Obstacle == rdma.Unsupported:
				gaps = append(gaps, gap{h.Index, "a device has no reliable connections"})
			case p.Usable() && !tried[p] && j.OutOfTime == nil:
				gaps = append(gaps, gap{h.Index, "a port has no peer"})
			}
		}
	}
	reasons, groups := lists.GroupBy(gaps, func(g gap) string { return g.why })
	for i, why := range reasons {
		if why != "" {
			where := j.hosts.names(mapped(groups[i], func(g gap) int { return g.host }))
			items = append(items, fmt.Sprintf("%s (%s)", OnHosts("RDMA writes", where), why))
		}
	}
	return items
}

func whyNoPorts(h *rdma.Host) string {
	if h.NoLibrary != "" {
		return "libibverbs is not usable"
	}
	return WhyNoRDMA(h.Facts)
}

// WhyNoRDMA says why none of a host's ports can be tried. It returns "" if some can.
func WhyNoRDMA(h *hostinfo.Host) string {
	chosen := h.ChosenPorts()
	switch {
	case slices.ContainsFunc(rdma.Candidates(h), hostinfo.Port.Active):
		return ""
	case h.Skipped(hostinfo.PartRDMA), h.Skipped(hostinfo.PartGIDs):
		return "the ports could not be read"
	case len(h.ActivePorts()) == 0:
		return "no active port"
	case h.RDMATurnedOff() != "":
		return "a setting of NCCL turns it off"
	case len(usablePorts(h)) == 0:
		return "no usable device node"
	}
	return joinNames(mapped(chosen, func(p hostinfo.Port) string { return p.Layer })) + " cannot be tried this way"
}

// exports writes the commands that make some settings.
func exports(settings []rdma.Setting) string {
	return strings.Join(mapped(settings, func(s rdma.Setting) string {
		if s.Value == "" {
			return "unset " + s.Name
		}
		return "export " + s.Name + "=" + s.Value
	}), "; ")
}
