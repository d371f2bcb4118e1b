package rdma

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file looks for settings of NCCL that avoid the paths that fail, and tries them.

// A Setting is a variable's value on all hosts. An empty one means to unset it.
type Setting struct{ Name, Value string }

// with returns a host's facts as they would be with some settings.
func (h *Host) with(settings ...Setting) *hostinfo.Host {
	facts := *h.Facts
	facts.Settings = map[string]string{}
	maps.Copy(facts.Settings, h.Facts.Settings)
	for _, s := range settings {
		facts.Settings[s.Name] = s.Value
	}
	return &facts
}

// allPass reports whether some trials pass. It makes those that have not been made.
func (s *Survey) allPass(trials []Trial) (bool, error) {
	passed := map[Trial]bool{}
	for _, path := range slices.Concat(s.InPlace, s.Searched) {
		passed[path.Trial] = path.Passed()
	}
	var untried []Trial
	for _, t := range trials {
		switch ok, tried := passed[t]; {
		case !tried:
			untried = append(untried, t)
		case !ok:
			return false, nil
		}
	}
	paths, err := s.Try(untried, Patient)
	return len(paths) == len(untried) && !slices.ContainsFunc(paths, func(p Path) bool { return !p.Passed() }), err
}

func (s *Survey) findGIDFix() error {
	working := s.WorkingGIDs()
	isWrong := func(p *Port) bool {
		index, known := working[p]
		return known && index != p.NCCLGID
	}
	first := slices.IndexFunc(s.Ports, isWrong)
	if first < 0 {
		return nil
	}
	example, _ := s.Ports[first].GID(working[s.Ports[first]])
	for _, settings := range settingsThatMayChoose(example) {
		chosen := s.gidsWith(settings)
		if slices.ContainsFunc(s.Ports, func(p *Port) bool { return isWrong(p) && chosen[p] != working[p] }) {
			continue
		}
		// The paths of the wrong ports must be mended, and no others broken.
		var trials []Trial
		for _, path := range s.InPlace {
			a, b := path.Ports[0], path.Ports[1]
			_, aWorks := working[a]
			_, bWorks := working[b]
			if path.Passed() || isWrong(a) && bWorks || isWrong(b) && aWorks {
				trials = append(trials, Trial{Ports: path.Ports, GIDs: [2]int{chosen[a], chosen[b]}})
			}
		}
		passed, err := s.allPass(trials)
		if passed {
			s.GIDFix = slices.DeleteFunc(settings, s.holdsAlready)
		}
		if passed || err != nil {
			return err
		}
	}
	return nil
}

func (s *Survey) holdsAlready(setting Setting) bool {
	return !slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.Facts.Settings[setting.Name] != setting.Value })
}

// gidsWith returns the GID that NCCL would take on each RoCE port, with some settings.
func (s *Survey) gidsWith(settings []Setting) map[*Port]int {
	chosen := map[*Port]int{}
	for _, h := range s.Hosts {
		facts := h.with(settings...)
		for _, p := range h.Ports {
			if p.IsRoCE() {
				chosen[p] = facts.ChosenGID(p.Port)
			}
		}
	}
	return chosen
}

// settingsThatMayChoose returns the settings that might make NCCL take a GID, the best first.
// An index comes last, since it changes when an address comes or goes.
func settingsThatMayChoose(gid hostinfo.GID) (all [][]Setting) {
	family, lengths := "", []int{16, 8, 20, 24}
	if gid.Addr.Is6() {
		family, lengths = "AF_INET6", []int{48, 32, 64}
	}
	ranges := []string{""}
	for _, bits := range lengths {
		prefix, _ := gid.Addr.Prefix(bits) // the length fits the family
		ranges = append(ranges, prefix.String())
	}
	for _, within := range ranges {
		all = append(all, []Setting{
			{"NCCL_IB_GID_INDEX", ""}, {"NCCL_IB_ROCE_VERSION_NUM", ""}, {"NCCL_IB_ADDR_FAMILY", family}, {"NCCL_IB_ADDR_RANGE", within},
		})
	}
	return append(all, []Setting{{"NCCL_IB_GID_INDEX", strconv.Itoa(gid.Index)}})
}

// findPortsFix keeps the names under which every host has a port that passes on its rail.
func (s *Survey) findPortsFix() error {
	passes, fails := map[*Port]bool{}, map[*Port]bool{}
	for _, path := range s.InPlace {
		for _, p := range path.Ports {
			passes[p] = passes[p] || path.Passed()
			fails[p] = fails[p] || !path.Passed()
		}
	}
	hosts := s.UsableHosts()
	var names []string
	_, byName := lists.GroupBy(s.Ports, (*Port).Name)
	for _, ports := range byName {
		good := slices.DeleteFunc(ports, func(p *Port) bool { return !passes[p] || fails[p] })
		if len(good) > 0 && len(good) == len(hosts) {
			names = append(names, good[0].Name())
		}
	}
	if len(names) == 0 {
		return nil
	}
	// NCCL goes by the order of the ports that are left, and not by their names.
	kept := func(h *Host) []*Port {
		return slices.DeleteFunc(h.Usable(), func(p *Port) bool { return !slices.Contains(names, p.Name()) })
	}
	var trials []Trial
	for _, pair := range s.pairs {
		a, b := kept(pair[0]), kept(pair[1])
		for i := range min(len(a), len(b)) {
			trials = append(trials, Between(a[i], b[i]))
		}
	}
	passed, err := s.allPass(trials)
	if passed {
		s.PortsFix = "=" + strings.Join(names, ",")
	}
	return err
}
