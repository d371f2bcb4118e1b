package rules

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// This file tells the RDMA ports that are down by a fault from the spares.

// downPorts names the ports that should be active, for the first reason that applies.
func (j rdmaJudge) downPorts() []report.Finding {
	for _, find := range []func() (down []*rdma.Port, reason string){j.downSinceStart, j.downOnFewHosts, j.downOnMostHosts} {
		if down, reason := find(); len(down) > 0 {
			states := j.describePorts(down, func(p *rdma.Port) string { return "it is " + p.State })
			r := rule{id: "rdma.port-down", summary: "an RDMA port is down or absent", fix: portFix + j.orLeaveOut()}
			return j.blamePorts(r, down, states+"; "+reason)
		}
	}
	return nil
}

func absentPort(h *rdma.Host, like *rdma.Port) *rdma.Port {
	return &rdma.Port{Host: h, Port: hostinfo.Port{Device: like.Device, Number: like.Number, State: "absent"}}
}

// downSinceStart finds the ports that a burn-in has lost, if need be on all hosts.
func (j rdmaJudge) downSinceStart() (down []*rdma.Port, reason string) {
	if j.First == nil {
		return nil, ""
	}
	for _, before := range j.First.Ports {
		h := j.Hosts[before.Host.Index]
		p := absentPort(h, before)
		if i := slices.IndexFunc(h.Facts.RDMA, func(now hostinfo.Port) bool { return now.Name() == p.Name() }); i >= 0 {
			p.Port = h.Facts.RDMA[i]
		}
		if before.Active() && !p.Active() && !h.Facts.Skipped(hostinfo.PartRDMA) {
			down = append(down, p)
			j.fabric[p] = isFabricPort(before.Host.Facts, p.Name())
		}
	}
	if len(down) == 0 {
		return nil, ""
	}
	earlier, _ := j.downOnFewHosts()
	for _, p := range earlier {
		if !slices.ContainsFunc(down, func(q *rdma.Port) bool { return q.Host == p.Host && q.Name() == p.Name() }) {
			down = append(down, p)
		}
	}
	return down, "more ports were active when the burn-in began"
}

// downOnFewHosts finds the ports that a host lacks, and most others have active.
func (j rdmaJudge) downOnFewHosts() (down []*rdma.Port, reason string) {
	for _, h := range j.Hosts {
		if activePorts(h) >= activePorts(j.usual) {
			continue
		}
		for _, want := range j.usual.Ports {
			p := want.InSamePlace(h)
			if p == nil && j.isAbsent(want, h) {
				p = absentPort(h, want)
			}
			if p != nil && want.Active() && !p.Active() {
				down = append(down, p)
				j.fabric[p] = j.fabric[want]
			}
		}
	}
	return down, fmt.Sprintf("hosts such as %s have an active port in that place", j.hosts[j.usual.Index].Name)
}

// downOnMostHosts finds the ports of a rail that works on only a few hosts. Those may have extra
// cables, so it is an error only if a GPU is left without a port.
func (j rdmaJudge) downOnMostHosts() (down []*rdma.Port, reason string) {
	listed := map[string]bool{}
	for _, path := range passing(j.InPlace) {
		want := path.Ports[0]
		if listed[want.Name()] || !j.fabric[want] || activePorts(want.Host) <= activePorts(j.usual) {
			continue
		}
		listed[want.Name()] = true
		for _, h := range j.Hosts {
			if p := want.InSamePlace(h); p != nil && !p.Active() {
				down = append(down, p)
				j.fabric[p] = activePorts(h) < countGPUs(h.Facts)
				reason = fmt.Sprintf("writes pass in that place on hosts such as %s", j.hosts[want.Host.Index].Name)
			}
		}
	}
	return down, reason
}

// isAbsent reports whether a host lacks a port of the usual host, and is otherwise built like it.
func (j rdmaJudge) isAbsent(want *rdma.Port, h *rdma.Host) bool {
	own, usual := mapped(h.Facts.RDMA, hostinfo.Port.Name), mapped(j.usual.Facts.RDMA, hostinfo.Port.Name)
	hasOthers := slices.ContainsFunc(own, func(name string) bool { return !slices.Contains(usual, name) })
	return len(own) > 0 && !hasOthers && !slices.Contains(own, want.Name()) && h.Facts.GPUsOnBus == j.usual.Facts.GPUsOnBus
}
