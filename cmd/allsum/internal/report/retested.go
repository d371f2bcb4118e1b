package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// whyNotRetested says why a later check could not have shown a finding of an earlier
// one, on the same hosts. It returns "" if it could have: the fault is then mended.
func whyNotRetested(f Finding, before, after *Report) string {
	family, _, _ := strings.Cut(f.ID, ".")
	switch {
	case family == "require" || f.ID == "link.min-gbit":
		return droppedRequirement(before, after)
	case family == "link" && f.ID != "link.errors" && len(before.Links) > 0:
		return unmeasuredLinks(f, before, after)
	case len(f.Hosts) == 0 && len(after.Hosts) < len(before.Hosts):
		return fmt.Sprintf("the newer check has %s, not %d", Count(len(after.Hosts), "host"), len(before.Hosts))
	case family == "net" && after.skipped("net"):
		return "the newer check did not try the network"
	case family == "net" && after.Flags["interface"] != "" && after.Flags["interface"] != before.Flags["interface"]:
		return "the newer check has --interface " + after.Flags["interface"]
	case family == "net":
		return ""
	case before.Backend != "cpu" && after.Backend == "cpu":
		return "the newer check used no GPU"
	}
	if unread := without(after.notChecked(f.Hosts), before.notChecked(f.Hosts)); len(unread) > 0 {
		return "the newer check did not read " + unread[0]
	}
	return ""
}

func (r *Report) skipped(stage string) bool {
	return slices.ContainsFunc(r.Stages, func(s Stage) bool { return s.Name == stage && s.Status == Skipped })
}

// notChecked lists what the facts of some hosts lack.
func (r *Report) notChecked(hosts []string) (what []string) {
	for _, h := range r.Hosts {
		if h.Facts != nil && slices.Contains(hosts, h.Name) {
			what = append(what, h.Facts.NotChecked...)
		}
	}
	return what
}

// droppedRequirement names a flag that the earlier check had to meet, and the later one had not.
func droppedRequirement(before, after *Report) string {
	if len(before.Flags) == 0 {
		return "the older report does not say what was required"
	}
	for _, name := range slices.Sorted(maps.Keys(before.Flags)) {
		if name != "interface" && after.Flags[name] != before.Flags[name] {
			return fmt.Sprintf("the newer check lacks --%s %s", name, before.Flags[name])
		}
	}
	return ""
}

// unmeasuredLinks names links behind a finding that the later check did not measure. A large
// job is sampled, so any link of a slow host will do, in the same direction and on the same network.
func unmeasuredLinks(f Finding, before, after *Report) string {
	type key struct {
		linkKind
		nic, from, to string // a host that the finding does not name is ""
	}
	named := func(host string) string {
		if slices.Contains(f.Hosts, host) {
			return host
		}
		return ""
	}
	keyOf := func(l Link) key { return key{kindOf(l), l.Interface, named(l.From), named(l.To)} }
	measured := map[key]bool{}
	for _, l := range after.Links {
		measured[keyOf(l)] = true
	}
	for _, l := range before.Links {
		k := keyOf(l)
		isEvidence := len(f.Hosts) == 0 || l.Slow && k.from+k.to != ""
		if isEvidence && !measured[k] {
			return "the newer check did not measure " + strings.TrimSuffix(k.String()+" on "+k.nic, " on ")
		}
	}
	return ""
}
