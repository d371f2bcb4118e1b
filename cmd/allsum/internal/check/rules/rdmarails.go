package rules

import (
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// An RDMARail is an empty matrix for the links of a rail.
type RDMARail struct {
	Measured
	ForNCCL bool // NCCL is likely to take some port of it
	rail    *rdma.Rail
}

// Trial returns the trial that measures a link.
func (r RDMARail) Trial(p netprobe.Pair) (t rdma.Trial, usable bool) {
	return r.rail.Trial(r.rail.Hosts[p.From], r.rail.Hosts[p.To])
}

// RDMARails returns the rails of a survey. The floor holds for those that NCCL is likely to take.
func RDMARails(hosts []report.Host, s *rdma.Survey, all bool, floor float64) (rails []RDMARail) {
	found := s.Rails()
	for _, rail := range found {
		r := RDMARail{rail: rail}
		usable := func(p netprobe.Pair) bool {
			_, ok := r.Trial(p)
			return ok
		}
		r.LinkMatrix = NewRailMatrix(len(rail.Hosts), len(found), all, 0, usable)
		r.Hosts = mapped(rail.Hosts, func(h *rdma.Host) report.Host { return hosts[h.Index] })
		r.Over = "rdma"
		r.Network = rail.Name
		r.InterfaceOf = func(p netprobe.Pair) string {
			t, _ := r.Trial(p)
			return t.Ports[0].Name()
		}
		if len(r.planned) == 0 {
			continue
		}
		example := r.planned[0][0]
		r.ForNCCL = slices.ContainsFunc(slices.Concat(r.planned...), func(p netprobe.Pair) bool {
			return isFabricPort(r.Hosts[p.From].Facts, r.InterfaceOf(p))
		})
		if r.ForNCCL {
			r.floor = floor
		}
		r.retestUnder = LowGbit(r.ratedGbit(example), false) // rails in one round may share a PCIe link
		rails = append(rails, r)
	}
	return rails
}
