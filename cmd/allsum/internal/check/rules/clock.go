package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// maxClockOffset is what torchrun's c10d rendezvous bears. A node stamps a heartbeat by
// its own clock every 5 s, and the others drop it when that looks 15 s old by theirs.
const maxClockOffset = 10 * time.Second

// clocks finds hosts whose clocks differ from the others'.
func (s *NetworkProbe) clocks() (findings []report.Finding) {
	isBad := map[netprobe.Pair]bool{}
	ahead := map[netprobe.Pair]time.Duration{}
	dataPaths, _ := s.triedPaths()
	for _, p := range dataPaths {
		if p.Connects() {
			ahead[p.pair()] = p.Ahead
			isBad[p.pair()] = p.Ahead.Abs() > maxClockOffset
		}
	}
	for _, fault := range explainPaths(isBad, func(netprobe.Pair) string { return "" }) {
		// Describe a culprit's clock, as another host saw it.
		i := slices.IndexFunc(fault.paths, func(p netprobe.Pair) bool { return slices.Contains(fault.hosts, p.To) })
		example := fault.paths[max(i, 0)]
		direction := "ahead of"
		if ahead[example] < 0 {
			direction = "behind"
		}
		message := fmt.Sprintf("the clock on %s is %v %s that on %s%s. torchrun's c10d rendezvous treats a node as dead if its clock is behind",
			s.Hosts[example.To].Name, ahead[example].Abs().Round(time.Second), direction, s.Hosts[example.From].Name, s.Hosts.whyNoCulprit(fault))
		findings = append(findings, rule{
			id: "net.clock", summary: "the clock differs",
			fix: "synchronize the clocks, as by `timedatectl set-ntp true` or `chronyc makestep`; until then, give torchrun --node-rank and --master-addr in place of --rdzv-backend c10d",
		}.finding(s.Hosts.names(fault.hosts), message)...)
	}
	return findings
}
