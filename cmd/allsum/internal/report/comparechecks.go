package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// A rate has changed beyond noise if the lower of two is under this share of the higher.
const (
	linkShare   = 0.6 // as for a link among its peers
	medianShare = 0.8
)

// Compare tells what changed from one check to a later one.
func Compare(before, after *Report) *Comparison {
	c := new(Comparison)
	c.Verdicts(before.Status, after.Status, after.Summary)
	for _, f := range newFindings(after, before) {
		direction := Worse
		if f.Severity == Warning {
			direction = Changed
		}
		c.Add(direction, "finding", "new %s %s: %s", f.Severity, f.title(), f.Message)
	}
	for _, f := range newFindings(before, after) {
		// A check that failed may not have got as far.
		if after.Status == Passed {
			c.Add(Better, "finding", "gone: %s %s", f.Severity, f.title())
		} else {
			c.Add(Changed, "finding", "not seen again: %s %s", f.Severity, f.title())
		}
	}
	c.Transports(before.Transports, after.Transports)
	c.links(before.fabrics(), after.fabrics())
	for _, s := range after.Stages {
		if i := slices.IndexFunc(before.Stages, func(old Stage) bool { return old.Name == s.Name }); i >= 0 && before.Stages[i].Status != s.Status {
			c.Add(Changed, "stage", "%s %s, was %s", s.Name, s.Status, before.Stages[i].Status)
		}
	}
	c.Differs("backend", before.Backend, after.Backend)
	c.Differs("ranks", fmt.Sprint(before.WorldSize), fmt.Sprint(after.WorldSize))
	c.Hosts(before.hostNames(), after.hostNames())
	c.facts(before.Hosts, after.Hosts)
	return c
}

func (f Finding) title() string { return strings.TrimSuffix(f.ID+" on "+f.Culprits(), " on ") }

// newFindings returns those of a report that another lacks, each with only the
// hosts that are new to it.
func newFindings(r, other *Report) (found []Finding) {
	type charge struct{ id, host string }
	known := map[charge]Severity{}
	for _, f := range other.Findings {
		for _, host := range append([]string{""}, f.Hosts...) {
			if known[charge{f.ID, host}] != Error {
				known[charge{f.ID, host}] = f.Severity
			}
		}
	}
	for _, f := range r.Findings {
		isKnown := func(host string) bool { s := known[charge{f.ID, host}]; return s == Error || s == f.Severity }
		hosts := slices.DeleteFunc(slices.Clone(f.Hosts), isKnown)
		if len(hosts) < len(f.Hosts) {
			f.Hosts, f.Ranks = hosts, nil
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

// Hosts notes those that have left a job, or joined it.
func (c *Comparison) Hosts(before, after []string) {
	if gone := without(before, after); len(gone) > 0 {
		c.Add(Changed, "hosts", "without %s", lists.Names(gone))
	}
	if added := without(after, before); len(added) > 0 {
		c.Add(Changed, "hosts", "new: %s", lists.Names(added))
	}
}

func (c *Comparison) links(before, after []fabric) {
	for _, old := range before {
		i := slices.IndexFunc(after, func(f fabric) bool { return f.fabricKind == old.fabricKind })
		if i < 0 {
			c.Add(Changed, "links", "%v was not measured again", old.fabricKind)
			continue
		}
		rates := fmt.Sprintf("%v: the median is %s Gbit/s, was %s", old.fabricKind, page.Number(after[i].median), page.Number(old.median))
		switch now := after[i]; {
		case now.median < medianShare*old.median && now.cpuBound():
			c.Add(Changed, "links", "%s, but busy CPUs held it back", rates)
		case now.median < medianShare*old.median:
			c.Add(Worse, "links", "%s", rates)
		case old.median < medianShare*now.median:
			c.Add(Better, "links", "%s", rates)
		}
		c.eachLink(Worse, "slower", old, after[i])
		c.eachLink(Better, "faster", after[i], old)
	}
}

// cpuBound reports whether the hosts held back most links.
func (f fabric) cpuBound() bool {
	return 2*len(slices.DeleteFunc(slices.Clone(f.links), func(l Link) bool { return !l.CPUBound })) > len(f.links)
}

// eachLink notes the links that are far slower in low than in high. A rate above
// the median may have been luck, so it counts as the median.
func (c *Comparison) eachLink(direction Direction, word string, high, low fabric) {
	const examples = 3
	rates := map[string]float64{}
	for _, l := range slices.Backward(high.links) { // of two for one path, the slower counts
		rates[high.path(l)] = l.GbitPerS
	}
	var shown []string
	both, apart := 0, 0
	for _, l := range low.links {
		rate, ok := rates[low.path(l)]
		if !ok {
			continue
		}
		if both++; l.CPUBound || l.GbitPerS >= linkShare*min(rate, high.median) {
			continue
		}
		was, is := rate, l.GbitPerS
		if direction == Better {
			was, is = is, was
		}
		if apart++; apart <= examples {
			shown = append(shown, fmt.Sprintf("%s %s Gbit/s, was %s", low.path(l), page.Number(is), page.Number(was)))
		}
	}
	if apart > 0 {
		c.Add(direction, "links", "%v: %d of %d %s; %s", low.fabricKind, apart, both, word, strings.Join(shown, "; "))
	}
}

// facts notes what the hosts that are in both reports now say otherwise. Error
// counts are left out, as they only grow.
func (c *Comparison) facts(before, after []Host) {
	lacking := func(hosts, others []Host) []*fact {
		theirs := map[string]map[likeness]bool{}
		for _, h := range others {
			if h.Facts == nil {
				continue
			}
			theirs[h.Name] = map[likeness]bool{}
			for _, row := range h.Facts.Rows() {
				like, _ := alike(row)
				theirs[h.Name][like] = true
			}
		}
		ours, _ := foldFacts(hosts, func(host string, like likeness) bool {
			return theirs[host] != nil && !theirs[host][like] && like.topic != "errors"
		})
		return ours
	}
	gone := lacking(before, after)
	for _, f := range lacking(after, before) {
		was := ", which is new"
		if i := slices.IndexFunc(gone, func(old *fact) bool { return old.subject() == f.subject() && slices.Equal(old.hosts, f.hosts) }); i >= 0 {
			was = "; was " + gone[i].String()
			gone = slices.Delete(gone, i, i+1)
		}
		c.Add(Changed, f.topic, "on %s, %v%s", lists.Names(f.hosts), f, was)
	}
	for _, f := range gone {
		c.Add(Changed, f.topic, "on %s, no longer %v", lists.Names(f.hosts), f)
	}
}
