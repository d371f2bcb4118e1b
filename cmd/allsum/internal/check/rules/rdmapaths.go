package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file judges the paths of an RDMA survey. Both ends of a bad path fail, and often only
// the innocent one gets an error. So ports are blamed by their GID tables, and by the pattern.

// A pathJudge has what the paths of a survey show about each port.
type pathJudge struct {
	rdmaJudge
	reaches     map[*rdma.Port][]*rdma.Port // with NCCL's GIDs
	reachesMost map[*rdma.Port]bool
	working     map[*rdma.Port]int // a GID with which it reaches some port
	paths       []rdma.Path        // that must pass
}

type pathVerdict struct {
	findings []report.Finding
	detail   string
}

func (j rdmaJudge) judgePaths() pathVerdict {
	pj := pathJudge{rdmaJudge: j, reaches: map[*rdma.Port][]*rdma.Port{}, reachesMost: j.ReachesMost(), working: j.WorkingGIDs()}
	var searched []rdma.Path // that reach, as NCCL would connect them
	for i, path := range slices.Concat(j.InPlace, j.Searched) {
		if !path.Reaches() || !path.AsNCCL() {
			continue
		}
		a, b := path.Ports[0], path.Ports[1]
		pj.reaches[a] = append(pj.reaches[a], b)
		pj.reaches[b] = append(pj.reaches[b], a)
		if i >= len(j.InPlace) {
			searched = append(searched, path)
		}
	}
	ring := pj.isRing()
	pj.paths = slices.DeleteFunc(slices.Clone(j.InPlace), func(path rdma.Path) bool { return pj.needNotReach(path, ring) })
	pj.paths = append(pj.paths, searched...)
	findings := pj.findings()
	if ring && len(findings) == 0 {
		findings = pj.openRing()
	}
	return pathVerdict{findings, pj.detail(ring)}
}

// openRing names the hosts that have one neighbor, where a cable that is out looks like two spare ports.
func (j pathJudge) openRing() []report.Finding {
	var ends []int
	for _, h := range j.UsableHosts() {
		if j.neighbors(h) == 1 {
			ends = append(ends, h.Index)
		}
	}
	if len(ends) == 0 {
		return nil
	}
	return rule{id: rdmaUnreachable, fatal: true, summary: "the ring of RDMA cables is open", fix: "check the cable that should close the ring, and `rdma link` at its ends"}.
		finding(j.hosts.names(ends), "the hosts are cabled without a switch, and "+j.hosts.list(ends)+" reach only one other host each")
}

// isRing reports whether cables join the hosts directly: no port reaches two hosts, and yet some host does.
func (j pathJudge) isRing() bool {
	for _, peers := range j.reaches {
		if len(hostsOfPorts(peers)) > 1 {
			return false
		}
	}
	return slices.ContainsFunc(j.Hosts, func(h *rdma.Host) bool { return j.neighbors(h) > 1 })
}

// neighbors returns how many hosts the ports of a host reach.
func (j pathJudge) neighbors(h *rdma.Host) int {
	var peers []*rdma.Port
	for _, p := range h.Ports {
		peers = append(peers, j.reaches[p]...)
	}
	return len(hostsOfPorts(peers))
}

// needNotReach reports whether a path on a rail fails by design, while both its ports reach others.
func (j pathJudge) needNotReach(path rdma.Path, ring bool) bool {
	a, b := path.Ports[0], path.Ports[1]
	if path.Reaches() {
		return false
	}
	if ring { // ports that reach nothing are named by themselves
		return true
	}
	// NCCL then takes its ports by their subnets, or by the layout of each host.
	ignoresPlaces := a.Host.Facts.IsSet(subnetAware) && b.Host.Facts.IsSet(subnetAware) || a.Name() != b.Name()
	return ignoresPlaces && j.crossedPeer(a, b.Host) != nil
}

const subnetAware = "NCCL_IB_SUBNET_AWARE_ROUTING"

// crossedPeer returns a port of another host that p reaches in place of its counterpart, and
// that does not reach its own counterpart either. It returns nil if there is none.
func (j pathJudge) crossedPeer(p *rdma.Port, other *rdma.Host) *rdma.Port {
	for _, q := range j.reaches[p] {
		if q.Host == other && !slices.Contains(j.reaches[q], q.Counterpart(p.Host)) && !slices.Contains(j.reaches[p], p.Counterpart(other)) {
			return q
		}
	}
	return nil
}

// lacksCounterparts reports whether other hosts are to blame if a port has nothing to reach: it has
// no counterpart that can be tried, although its host has no more ports than most.
func (j rdmaJudge) lacksCounterparts(p *rdma.Port) bool {
	hasOne := slices.ContainsFunc(j.Hosts, func(h *rdma.Host) bool { return h != p.Host && p.Counterpart(h) != nil })
	return !hasOne && activePorts(p.Host) <= activePorts(j.usual)
}

func (j pathJudge) findings() []report.Finding {
	findings, wrongGID := j.judgeGIDs()
	var bad []rdma.Path
	judged := map[*rdma.Port]bool{}
	for _, path := range j.paths {
		judged[path.Ports[0]] = true
		judged[path.Ports[1]] = true
		if !path.Passed() && !slices.ContainsFunc(path.Ports[:], func(p *rdma.Port) bool { return wrongGID[p] }) {
			bad = append(bad, path)
		}
	}
	kinds, groups := lists.GroupBy(bad, j.kindOf)
	for i, paths := range groups {
		findings = append(findings, j.explain(kinds[i], paths)...)
	}

	searched := map[*rdma.Port]bool{}
	for _, path := range j.Searched {
		searched[path.Ports[0]] = true
		searched[path.Ports[1]] = true
	}
	alone := j.portsWhere(func(p *rdma.Port) bool {
		return p.Usable() && searched[p] && !judged[p] && !wrongGID[p] && !j.lacksCounterparts(p)
	})
	return append(findings, j.blamePorts(rule{
		id: rdmaUnreachable, summary: "an RDMA port reaches no other host",
		fix: "check its cable and its address, and whether the ports at its other end are down" + j.orLeaveOut(),
	}, alone, "NCCL may take "+j.portList(alone)+", but no write passes from there to any active port of the other hosts")...)
}

// judgeGIDs names the ports whose own GID tables explain why they reach nothing.
func (j pathJudge) judgeGIDs() (findings []report.Finding, wrong map[*rdma.Port]bool) {
	linkLocalWorks := slices.ContainsFunc(j.Ports, func(p *rdma.Port) bool { return len(j.reaches[p]) > 0 && lacksAddress(p.Port) })
	failing := map[*rdma.Port]bool{}
	for _, path := range j.InPlace {
		for _, p := range path.Ports {
			failing[p] = p.IsRoCE() && len(j.reaches[p]) == 0
		}
	}
	noAddress := j.portsWhere(func(p *rdma.Port) bool { return failing[p] && lacksAddress(p.Port) && !linkLocalWorks })
	badChoice := j.portsWhere(func(p *rdma.Port) bool { return failing[p] && !lacksAddress(p.Port) && j.gidSymptom(p) != "" })
	wrong = map[*rdma.Port]bool{}
	for _, p := range slices.Concat(noAddress, badChoice) {
		wrong[p] = true
	}

	r := rule{id: "rdma.wrong-gid", summary: "NCCL takes a GID that carries nothing", fix: "remove the stray address, or set NCCL_IB_ADDR_RANGE on each host to the fabric's addresses"}
	if slices.ContainsFunc(badChoice, func(p *rdma.Port) bool { return p.Host.Facts.Number("NCCL_IB_GID_INDEX", -1) >= 0 }) {
		r = gidIndexRule
	}
	if len(j.GIDFix) > 0 {
		r.fix = "on all hosts, `" + exports(j.GIDFix) + "` (tested)"
	}
	chosen := j.blamePorts(r, badChoice, j.describePorts(badChoice, j.gidSymptom))
	for i := range chosen {
		chosen[i].Exclude = nil // a setting mends it
	}
	r = noAddressRule
	r.fix += j.orLeaveOut()
	return append(chosen, j.blamePorts(r, noAddress, "no write passes from "+j.portList(noAddress)+", where all GIDs are link-local")...), wrong
}

// gidSymptom says what is wrong with NCCL's GID on a port that reaches nothing with it, or returns "".
func (j pathJudge) gidSymptom(p *rdma.Port) string {
	describe := func(index int) string {
		gid, used := p.GID(index)
		switch {
		case !used:
			return fmt.Sprintf("GID %d is empty", index)
		case !gid.Addr.IsValid():
			return fmt.Sprintf("GID %d is link-local", index)
		}
		return fmt.Sprintf("GID %d is %v%s", index, gid.Addr, textIf(gid.RoCE == 1, " with RoCE v1"))
	}
	index, works := j.working[p]
	_, used := p.GID(p.NCCLGID)
	if works && index != p.NCCLGID {
		return fmt.Sprintf("%s, and NCCL takes it; %s, and passes", describe(p.NCCLGID), describe(index))
	}
	return textIf(!used && len(p.GIDs) > 0, "%s, and NCCL takes it", describe(p.NCCLGID))
}

const rdmaUnreachable = "rdma.unreachable"

// A pathFault is one way in which paths fail.
type pathFault struct {
	id, summary, seen, fix string
}

var (
	wrongBytes = pathFault{
		report.WrongData, "RDMA writes arrive with wrong data", "the device reported success, and the data is wrong",
		"do not use these ports; check the NIC, its firmware and the host's memory",
	}
	crossedCables = pathFault{
		"rdma.crossed", "RDMA cables are crossed", "no write passes, but the ports reach others of the same hosts",
		"swap the cables back, or the VLANs of their switch ports: NCCL connects the ports that have the same place on each host",
	}
	lostLongWrites = pathFault{
		"rdma.large-packets", "long RDMA writes are lost", "short writes pass, and long ones do not",
		"give the switch ports the MTU of the hosts' interfaces, or lower that on all hosts",
	}
	noRoute = pathFault{
		rdmaUnreachable, "RDMA has no route", "the peer's address does not resolve",
		"compare the addresses, routes and VLANs of the ports' interfaces (`rdma link` shows which they are), and check the cable",
	}
	blockedRoCE = pathFault{
		rdmaUnreachable, "RDMA packets are blocked", "the addresses resolve, and not even 8 bytes pass",
		"let UDP port 4791 pass, in the hosts' firewalls and in the switches' access lists, and check NCCL_IB_TC and the cable",
	}
	blockedInfiniBand = pathFault{
		rdmaUnreachable, "RDMA packets do not arrive", "not even 8 bytes pass",
		"follow the path with `ibtracert`, and compare the ports' partitions (NCCL_IB_PKEY) and NCCL_IB_SL",
	}
	noQueuePair = pathFault{rdmaFailed, "an RDMA device makes no queue pair", "the connection cannot be prepared", rdmaFailedFix}
)

func (j pathJudge) kindOf(path rdma.Path) pathFault {
	switch {
	case path.FailedAt == rdma.Verify:
		return wrongBytes
	case path.FailedAt == rdma.WriteLong:
		return lostLongWrites
	case path.FailedAt == rdma.Create:
		return noQueuePair
	case slices.ContainsFunc(path.Ports[:], j.isCrossed):
		return crossedCables
	case !path.Ports[0].IsRoCE():
		return blockedInfiniBand
	case path.FailedAt == rdma.Connect:
		return noRoute
	}
	return blockedRoCE
}

// isCrossed reports whether a port misses most of its counterparts, and reaches another port in
// place of one. In a large job, that explains its paths to the hosts that were not searched.
func (j pathJudge) isCrossed(p *rdma.Port) bool {
	return !j.reachesMost[p] && slices.ContainsFunc(j.reaches[p], func(q *rdma.Port) bool { return j.crossedPeer(p, q.Host) != nil })
}

// explain blames the paths that fail in one way.
func (j pathJudge) explain(kind pathFault, bad []rdma.Path) (findings []report.Finding) {
	pairOf := func(path rdma.Path) netprobe.Pair { return netprobe.Pair{From: path.Ports[0].ID, To: path.Ports[1].ID} }
	isBad := map[netprobe.Pair]bool{}
	for _, path := range slices.Concat(passing(j.InPlace), bad) {
		isBad[pairOf(path)] = !path.Passed()
		isBad[pairOf(path).Reversed()] = !path.Passed()
	}
	suspects, unexplained := blame(isBad)
	isUnexplained := map[netprobe.Pair]bool{}
	for _, pair := range unexplained {
		isUnexplained[pair] = true
	}
	r := rule{id: kind.id, summary: kind.summary, fix: kind.fix + j.orLeaveOut(), fatal: kind == wrongBytes}
	if kind == blockedRoCE && j.railsMeet() {
		r.fix = arpFluxFix + "; otherwise " + r.fix
	}
	r.fix += textIf(len(j.reaches) == 0, "; to run over TCP until then, export NCCL_IB_DISABLE=1")

	if explained := slices.DeleteFunc(slices.Clone(bad), func(p rdma.Path) bool { return isUnexplained[pairOf(p)] }); len(explained) > 0 {
		culprits := mapped(suspects, func(s suspect) *rdma.Port { return j.Ports[s.node] })
		if kind == crossedCables { // a port with a fault of its own fails with the crossed ones too
			culprits = slices.DeleteFunc(culprits, func(p *rdma.Port) bool { return !j.isCrossed(p) })
		}
		findings = j.blamePorts(r, culprits, fmt.Sprintf("on %s of %s, %s", report.Count(len(explained), "path"), j.portList(culprits), j.evidence(kind, explained)))
	}
	rest := slices.DeleteFunc(bad, func(p rdma.Path) bool { return !isUnexplained[pairOf(p)] })
	if len(rest) == 0 {
		return findings
	}
	ports := endsOf(rest)
	hosts := hostsOfPorts(ports)
	r.fatal = r.fatal || slices.ContainsFunc(ports, func(p *rdma.Port) bool { return j.fabric[p] })
	r.nic = joinNames(mapped(ports, (*rdma.Port).Name))
	culprits, whyNotOne := j.hosts.names(hosts), "it cannot be told which host is at fault"
	if len(hosts) > 2 {
		culprits, whyNotOne = nil, "no one port explains them"
	}
	message := fmt.Sprintf("on %s among %s (%s), %s", report.Count(len(rest), "path"), j.portList(ports), whyNotOne, j.evidence(kind, rest))
	return append(findings, r.finding(culprits, message)...)
}

const arpFluxFix = "if a host's ports are in one VLAN, it may answer ARP on the wrong one: " +
	"on all hosts, `sysctl -w net.ipv4.conf.all.arp_ignore=1 && ip neigh flush all`"

// railsMeet reports whether some port reaches two ports of one host.
func (j pathJudge) railsMeet() bool {
	return slices.ContainsFunc(j.Ports, func(p *rdma.Port) bool { return len(hostsOfPorts(j.reaches[p])) < len(j.reaches[p]) })
}

func endsOf(paths []rdma.Path) (ports []*rdma.Port) {
	for _, path := range paths {
		ports = append(ports, path.Ports[:]...)
	}
	return ports
}

func passing(paths []rdma.Path) []rdma.Path {
	return slices.DeleteFunc(slices.Clone(paths), func(p rdma.Path) bool { return !p.Passed() })
}

// evidence says what was seen on some paths, with one as an example.
func (j pathJudge) evidence(kind pathFault, paths []rdma.Path) string {
	example := paths[0]
	more := ""
	for _, path := range paths {
		if more = cmp.Or(j.workingMTU(path), j.crossing(kind, path)); more != "" {
			example = path
			break
		}
	}
	return fmt.Sprintf("%s%s. Between %s and %s: %s", kind.seen, more, j.describeEnd(example.Ports[0]), j.describeEnd(example.Ports[1]), example.Error)
}

func (j pathJudge) describeEnd(p *rdma.Port) string {
	gid, _ := p.GID(p.NCCLGID)
	return j.portList([]*rdma.Port{p}) + textIf(gid.Addr.IsValid(), " (%v)", gid.Addr)
}

// workingMTU gives the largest path MTU with which a path passed, if it lost long writes.
func (j pathJudge) workingMTU(path rdma.Path) string {
	largest := 0
	if path.FailedAt == rdma.WriteLong {
		for _, other := range j.Searched {
			if other.Ports == path.Ports && other.Passed() {
				largest = max(largest, other.MTU)
			}
		}
	}
	return textIf(largest > 0, "; they pass with a path MTU of %d, and NCCL takes %d", largest, path.PathMTU)
}

// crossing says which port one end of a crossed path reaches instead.
func (j pathJudge) crossing(kind pathFault, path rdma.Path) string {
	if q := j.crossedPeer(path.Ports[1], path.Ports[0].Host); q != nil && kind == crossedCables {
		return fmt.Sprintf(": %s reaches %s", j.portList(path.Ports[1:]), j.portList([]*rdma.Port{q}))
	}
	return ""
}

// detail is the stage's line in the report.
func (j pathJudge) detail(ring bool) string {
	if len(j.InPlace)+len(j.Searched) == 0 {
		return "no two hosts have ports that can be tried"
	}
	passed := len(passing(j.paths))
	return fmt.Sprintf("verified writes pass both ways on %s%s between %s",
		textIf(passed < len(j.paths), "%d of ", passed), report.Count(len(j.paths), "path"), report.Count(len(j.portsWhere((*rdma.Port).Usable)), "port")) +
		textIf(len(j.SecondTry) > 0, "; on %d only at the second try", len(j.SecondTry)) +
		textIf(ring, "; the hosts are cabled without a switch, so NCCL needs %s=1", subnetAware)
}
