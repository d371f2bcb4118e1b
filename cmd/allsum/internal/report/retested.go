package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

// whyNotRetested says why a later check could not have shown a finding of an earlier
// one, on the same hosts. It returns "" if it could have: the fault is then mended.
func whyNotRetested(f Finding, before, after *Report) string {
	family, _, _ := strings.Cut(f.ID, ".")
	was, is := before.Flags["interface"], after.Flags["interface"]
	switch {
	case before.BurnIn != nil && f.Rounds < before.BurnIn.Rounds && family != "check" && after.burnInSeconds() < 0.9*before.burnInSeconds():
		return "it was seen only at times, and the newer check lacks a --duration of " + Elapsed(before.burnInSeconds())
	case family == "require":
		return droppedRequirement(before, after)
	case f.ID == "link.min-gbit":
		return cmp.Or(loweredFloor(before, after), unmeasuredLinks(f, before, after))
	case family == "link" && f.ID != "link.errors" && len(before.Links) > 0:
		return unmeasuredLinks(f, before, after)
	case len(f.Hosts) == 0 && len(after.Hosts) < len(before.Hosts):
		return fmt.Sprintf("the newer check has %s, not %d", Count(len(after.Hosts), "host"), len(before.Hosts))
	case family == "net" && after.skipped("net"):
		return "the newer check did not try the network"
	case family == "rdma" && after.skipped("rdma") && before.ran("rdma"):
		return "the newer check made no RDMA writes"
	case was != is && slices.Contains([]string{"net", "link", "data", "call"}, family):
		if is == "" {
			return "the newer check lacks --interface " + was
		}
		return "the newer check has --interface " + is
	case family == "net":
		return ""
	case before.Backend != "cpu" && after.Backend == "cpu":
		return "the newer check used no GPU"
	case slices.Contains([]string{"gpu", "rdma", "hosts", "limit"}, family):
		return cmp.Or(untestedGPU(f, before, after), unreadFacts(f, before, after))
	}
	return ""
}

func (r *Report) skipped(stage string) bool {
	return slices.ContainsFunc(r.Stages, func(s Stage) bool { return s.Name == stage && s.Status == Skipped })
}

func (r *Report) burnInSeconds() float64 {
	if r.BurnIn == nil {
		return 0
	}
	return r.BurnIn.Seconds
}

// ran is false for a stage that the report's release lacked, as skipped is.
func (r *Report) ran(stage string) bool {
	return slices.ContainsFunc(r.Stages, func(s Stage) bool { return s.Name == stage && s.Status != Skipped })
}

// unreadFacts names facts of a finding's hosts that the earlier check read, and the later one did not.
func unreadFacts(f Finding, before, after *Report) string {
	for _, host := range f.Hosts {
		was, is := before.factsOf(host), after.factsOf(host)
		if was == nil || is == nil {
			continue
		}
		if unread := without(is.NotChecked, was.NotChecked); len(unread) > 0 {
			return "the newer check did not read " + unread[0]
		}
	}
	return ""
}

func (r *Report) factsOf(host string) *hostinfo.Host {
	if i := slices.IndexFunc(r.Hosts, func(h Host) bool { return h.Name == host }); i >= 0 {
		return r.Hosts[i].Facts
	}
	return nil
}

// droppedRequirement names a flag that the earlier check had to meet, and the later one had not.
func droppedRequirement(before, after *Report) string {
	if len(before.Flags) == 0 {
		return "the older report does not say what was required"
	}
	for _, name := range slices.Sorted(maps.Keys(before.Flags)) {
		if strings.HasPrefix(name, "require-") && after.Flags[name] != before.Flags[name] {
			return fmt.Sprintf("the newer check lacks --%s %s", name, before.Flags[name])
		}
	}
	return ""
}

// loweredFloor names the --min-gbit of the earlier check, unless the later one had the same or a higher one.
func loweredFloor(before, after *Report) string {
	was, is := before.Flags["min-gbit"], after.Flags["min-gbit"]
	old, oldErr := strconv.ParseFloat(was, 64)
	now, nowErr := strconv.ParseFloat(is, 64)
	if was == "" || was == is || oldErr == nil && nowErr == nil && now >= old {
		return ""
	}
	return "the newer check lacks --min-gbit " + was
}

// unmeasuredLinks names links behind a finding that the later check did not measure.
func unmeasuredLinks(f Finding, before, after *Report) string {
	rates := f.bestRates(after.Links)
	for _, l := range f.evidence(before.Links) {
		if _, measured := rates[f.pathOf(l)]; !measured {
			return "the newer check did not measure " + strings.TrimSuffix(f.pathOf(l).String()+" on "+l.Interface, " on ")
		}
	}
	return ""
}

// isAsSlow reports whether a finding is about slow links, and none of them is faster in the later check.
func isAsSlow(f Finding, before, after *Report) bool {
	slow := f.evidence(before.Links)
	rates := f.bestRates(after.Links)
	isFaster := func(l Link) bool { return l.GbitPerS < medianNoise*rates[f.pathOf(l)] }
	return strings.Contains(f.ID, ".slow-") && len(slow) > 0 && !slices.ContainsFunc(slow, isFaster)
}

// A findingPath is a link, as far as a finding tells links apart. A large job is sampled,
// so any link of a slow host will do, in the same direction and on the same network.
type findingPath struct {
	linkKind             // without its network, whose name depends on where the data goes
	nic, from, to string // a host that the finding does not name is ""
	lossCounted   bool   // if the finding is about that
}

func (f Finding) pathOf(l Link) findingPath {
	named := func(host string) string {
		if slices.Contains(f.Hosts, host) {
			return host
		}
		return ""
	}
	l.Network = ""
	return findingPath{kindOf(l), l.Interface, named(l.From), named(l.To), f.ID == "link.lossy" && l.Loss != nil}
}

// evidence returns the links that a finding about links rests on.
func (f Finding) evidence(links []Link) (evidence []Link) {
	networks := map[string]bool{"": f.Interface == ""}
	interfaces := f.interfaces()
	for _, l := range links {
		if slices.Contains(interfaces, l.Interface) && (len(f.Hosts) == 0 || slices.Contains(f.Hosts, l.From)) {
			networks[l.Network] = true
		}
	}
	marksNoLinks := f.ID == "link.min-gbit" || f.ID == "link.long-round-trip"
	for _, l := range links {
		ofCulprit := slices.Contains(f.Hosts, l.From) || slices.Contains(f.Hosts, l.To)
		if networks[l.Network] && (len(f.Hosts) == 0 || ofCulprit && (l.isEvidence() || marksNoLinks)) {
			evidence = append(evidence, l)
		}
	}
	return evidence
}

func (f Finding) bestRates(links []Link) map[findingPath]float64 {
	rates := map[findingPath]float64{}
	for _, l := range links {
		rates[f.pathOf(l)] = max(rates[f.pathOf(l)], l.GbitPerS)
	}
	return rates
}
