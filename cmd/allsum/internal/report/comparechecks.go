package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// Two rates differ by more than noise if the lower is under this fraction of the higher.
const (
	linkNoise   = 0.6 // the same as when a check compares a link with the others
	medianNoise = 0.8
)

// Compare tells what changed from one check to a later one.
func Compare(before, after *Report) *Comparison {
	c := &Comparison{Older: before.source(), Newer: after.source()}
	for _, f := range newFindings(after, before) {
		direction := Worse
		if f.Severity == Warning {
			direction = Changed
		}
		c.Add(direction, "finding", "new %s %s: %s", f.Severity, f.title(), f.Message)
	}
	for _, f := range newFindings(before, after) {
		c.missingFinding(f, before, after)
	}
	failedByStrict := !slices.ContainsFunc(before.Findings, func(f Finding) bool { return f.Severity == Error })
	if failedByStrict && len(after.Findings) > 0 {
		c.AsksLess = true
	}
	c.Verdicts(after.Summary)
	c.Transports(before.Transports, after.Transports)
	c.links(before.linkGroups(), after.linkGroups())
	for _, s := range after.Stages {
		i := slices.IndexFunc(before.Stages, func(old Stage) bool { return old.Name == s.Name })
		if i >= 0 && before.Stages[i].Status != s.Status {
			c.Add(Changed, "stage", "%s %s, was %s", s.Name, s.Status, before.Stages[i].Status)
		}
	}
	c.Differs("backend", before.Backend, after.Backend)
	c.Differs("ranks", fmt.Sprint(before.WorldSize), fmt.Sprint(after.WorldSize))
	c.Hosts(before.hostNames(), after.hostNames())
	c.facts(before.Hosts, after.Hosts)
	return c
}

func (r *Report) source() Source { return Source{Status: r.Status, Summary: r.Summary, Ended: r.Ended} }

// missingFinding notes a finding that the later check lacks. That is a repair only if
// the later check could have shown it.
func (c *Comparison) missingFinding(f Finding, before, after *Report) {
	title := fmt.Sprint(f.Severity, " ", f.title())
	absent := without(f.Hosts, after.hostNames())
	why := whyNotRetested(f, before, after)
	switch {
	case after.Status != Passed: // it may have ended before it could find this
		c.Add(Changed, "finding", "not seen again: %s", title)
	case len(absent) > 0: // to leave a host out is a way to deal with its fault
		c.Add(Changed, "finding", "not tested again: %s; the newer check is without %s", title, lists.Names(absent))
	case why != "":
		c.Add(Changed, "finding", "not tested again: %s; %s", title, why)
		if f.Severity == Error && !strings.HasPrefix(f.ID, "require.") { // a requirement is no fault, and the user may drop it
			c.untestedErrors++
			c.AsksLess = true
		}
	case slices.ContainsFunc(after.Findings, func(now Finding) bool { return now.title() == f.title() }):
		c.Add(Changed, "finding", "only a warning now: %s", title)
	case isAsSlow(f, before, after):
		c.Add(Changed, "finding", "as slow as before, but no longer slower than the others: %s", title)
		c.AsksLess = true
	default:
		c.Add(Better, "finding", "gone: %s", title)
	}
}

func (f Finding) title() string { return strings.TrimSuffix(f.ID+" on "+f.Culprits(), " on ") }

// newFindings returns the findings of r that the other report lacks, or has only as a
// warning while r has an error. Each keeps only the hosts that the other does not name for it.
func newFindings(r, other *Report) (found []Finding) {
	type blame struct{ id, host, nic string } // with no host, the id alone
	nicsOf := func(f Finding) []string {
		if strings.HasPrefix(f.ID, "link.") { // a second slow rail is a second fault
			return f.interfaces()
		}
		return []string{""}
	}
	known := map[blame]Severity{}
	for _, f := range other.Findings {
		for _, host := range append([]string{""}, f.Hosts...) {
			for _, nic := range nicsOf(f) {
				if known[blame{f.ID, host, nic}] != Error {
					known[blame{f.ID, host, nic}] = f.Severity
				}
			}
		}
	}
	for _, f := range r.Findings {
		isKnown := func(host string) bool {
			return slices.ContainsFunc(nicsOf(f), func(nic string) bool {
				severity := known[blame{f.ID, host, nic}]
				return severity == Error || severity == f.Severity
			})
		}
		hosts := slices.DeleteFunc(slices.Clone(f.Hosts), isKnown)
		if len(hosts) < len(f.Hosts) {
			f.Hosts = hosts
			f.Ranks = nil // they include those of the other hosts
		}
		if len(hosts) > 0 || !isKnown("") {
			found = append(found, f)
		}
	}
	return found
}

func (r *Report) hostNames() (names []string) {
	for _, h := range r.Hosts {
		names = append(names, h.Name)
	}
	return names
}

func (c *Comparison) links(before, after []linkGroup) {
	for _, old := range before {
		i := sameNetwork(old, after)
		if i < 0 {
			c.Add(Changed, "links", "%v was not measured again", old.linkKind)
			continue
		}
		now := after[i]
		if was, is := old.interfaces(), now.interfaces(); !overlap(was, is) {
			c.Add(Changed, "links", "%v was measured on %s, and not again on %s", old.linkKind, strings.Join(is, ", "), strings.Join(was, ", "))
			continue
		}
		rates := fmt.Sprintf("%v: the median is %s Gbit/s, was %s", old.linkKind, page.Number(now.median), page.Number(old.median))
		switch {
		case now.median < medianNoise*old.median && now.cpuBound():
			c.Add(Changed, "links", "%s, but busy CPUs held it back", rates)
		case now.median < medianNoise*old.median:
			c.Add(Worse, "links", "%s", rates)
		case old.median < medianNoise*now.median:
			c.Add(Better, "links", "%s", rates)
		}
		c.eachLink(Worse, "slower", old, now)
		c.eachLink(Better, "faster", now, old)
	}
}

// sameNetwork returns the index of the group to compare an older one with, or -1. If the
// data takes another network now, the groups have other names, and their interfaces tell.
func sameNetwork(old linkGroup, groups []linkGroup) int {
	interfaces := old.interfaces()
	sameInterfaces := func(g linkGroup) bool {
		return g.over == old.over && g.inHost == old.inHost && overlap(interfaces, g.interfaces())
	}
	named := slices.IndexFunc(groups, func(g linkGroup) bool { return g.linkKind == old.linkKind })
	if named >= 0 && sameInterfaces(groups[named]) {
		return named
	}
	if i := slices.IndexFunc(groups, sameInterfaces); i >= 0 && (old.network == "" || groups[i].network == "") {
		return i
	}
	return named
}

// eachLink notes the links that are far slower in low than in high. A rate above
// the median may have been luck, so it counts as the median.
func (c *Comparison) eachLink(direction Direction, word string, high, low linkGroup) {
	const maxExamples = 3
	rates := map[string]float64{}
	for _, l := range slices.Backward(high.links) { // if a path was measured twice, the slower rate counts
		rates[high.path(l)] = l.GbitPerS
	}
	var shown []string
	common, changed := 0, 0
	for _, l := range low.links {
		rate, ok := rates[low.path(l)]
		if !ok {
			continue
		}
		common++
		if l.CPUBound || l.GbitPerS >= linkNoise*min(rate, high.median) {
			continue
		}
		was, is := rate, l.GbitPerS
		if direction == Better {
			was, is = is, was
		}
		changed++
		if changed <= maxExamples {
			shown = append(shown, fmt.Sprintf("%s %s Gbit/s, was %s", low.path(l), page.Number(is), page.Number(was)))
		}
	}
	if changed > 0 {
		c.Add(direction, "links", "%v: %d of %d %s; %s", low.linkKind, changed, common, word, strings.Join(shown, "; "))
	}
}

// facts notes the facts that have changed, on the hosts that are in both reports.
func (c *Comparison) facts(before, after []Host) {
	gone := uniqueFacts(before, after)
	for _, f := range uniqueFacts(after, before) {
		was := ", which is new"
		replaced := func(old *fact) bool { return old.subject() == f.subject() && slices.Equal(old.hosts, f.hosts) }
		if i := slices.IndexFunc(gone, replaced); i >= 0 {
			was = "; was " + gone[i].String()
			gone = slices.Delete(gone, i, i+1)
		}
		c.Add(Changed, f.topic, "on %s, %v%s", lists.Names(f.hosts), f, was)
	}
	for _, f := range gone {
		c.Add(Changed, f.topic, "on %s, no longer %v", lists.Names(f.hosts), f)
	}
}

// uniqueFacts returns the facts that a host has in one report, and lacks in the other.
// Error counts are left out, since they only grow.
func uniqueFacts(hosts, others []Host) []*fact {
	theirs := map[string]map[rowKey]bool{} // by host
	for _, h := range others {
		if h.Facts == nil {
			continue
		}
		theirs[h.Name] = map[rowKey]bool{}
		for _, row := range h.Facts.Rows() {
			key, _ := keyOf(row)
			theirs[h.Name][key] = true
		}
	}
	unique, _ := foldFacts(hosts, func(host string, key rowKey) bool {
		return theirs[host] != nil && !theirs[host][key] && key.topic != "errors"
	})
	return unique
}
