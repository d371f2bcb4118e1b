package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file turns hosts' facts into findings whose size does not grow with the job.

// An rule is a kind of fault that shows in hosts' facts.
type rule struct {
	id      string
	summary string // " on" and the culprits follow
	fix     string
	fatal   bool
	exclude bool   // jobs should keep off the culprits
	nic     string // the interface at fault, if it is one
}

func (a rule) finding(culprits []string, message string) []report.Finding {
	f := report.Finding{ID: a.id, Severity: report.Warning, Hosts: culprits, Interface: a.nic, Summary: a.summary, Message: message, Fix: a.fix}
	if a.fatal {
		f.Severity = report.Error
	}
	if len(culprits) > 0 {
		f.Summary += " on " + shortHostList(culprits)
	}
	if a.exclude {
		f.Fix += "; until then, " + exclusion(culprits)
	}
	return []report.Finding{f}
}

// check returns one finding for all hosts that have a symptom, if any has.
func (a rule) check(hosts []report.Host, symptom func(*hostinfo.Host) string) []report.Finding {
	texts, camps := groupHosts(hosts, symptom)
	if len(camps) == 0 {
		return nil
	}
	var parts []string
	for i, camp := range camps {
		parts = append(parts, "on "+shortHostList(hostNames(hosts, camp))+", "+texts[i])
	}
	return a.finding(hostNames(hosts, slices.Concat(camps...)), firstFew(parts, "; "))
}

// compare returns one finding for all differences, if there are any.
func (a rule) compare(hosts []report.Host, differences ...difference) []report.Finding {
	var odd []int
	var parts []string
	for _, d := range differences {
		if len(d.groups) > 1 {
			odd, parts = append(odd, d.minority...), append(parts, d.describe(hosts))
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return a.finding(hostNames(hosts, odd), firstFew(parts, ". "))
}

// groupHosts sorts the hosts by what they say. Those that say "" are left out.
func groupHosts(hosts []report.Host, say func(*hostinfo.Host) string) (texts []string, camps [][]int) {
	var speakers []int
	var said []string
	for i, h := range hosts {
		if h.Facts == nil {
			continue
		}
		if text := say(h.Facts); text != "" {
			speakers, said = append(speakers, i), append(said, text)
		}
	}
	return fault.Camps(speakers, func(i int) string { return said[i] })
}

// A difference is the values that hosts have for one thing. With fewer than two
// camps there is none.
type difference struct {
	what     string
	values   []string
	groups   [][]int
	majority int   // the largest camp
	minority []int // all hosts outside it; none in a tie
}

// differenceIn compares the hosts for which value is not "".
func differenceIn(what string, hosts []report.Host, value func(*hostinfo.Host) string) difference {
	d := difference{what: what}
	d.values, d.groups = groupHosts(hosts, value)
	d.minority, d.majority = fault.Minority(d.groups)
	return d
}

// describe writes "the driver is 550.54 on c, but 570.86 on a, b".
func (d difference) describe(hosts []report.Host) string {
	var odd []string
	camp := func(i int) string { return d.values[i] + " on " + shortHostList(hostNames(hosts, d.groups[i])) }
	for i := range d.groups {
		if i != d.majority {
			odd = append(odd, camp(i))
		}
	}
	return d.what + " " + firstFew(odd, ", and ") + ", but " + camp(d.majority)
}

// hostNames returns the names of some hosts, each once, in the report's order.
func hostNames(hosts []report.Host, which []int) []string {
	var names []string
	for _, i := range lists.Distinct(which) {
		names = append(names, hosts[i].Name)
	}
	return names
}

// shortHostList names hosts, or counts them where names do not fold into a short text.
func shortHostList(names []string) string {
	if text := lists.Names(names); len(text) <= 40 || len(names) == 1 {
		return text
	}
	return names[0] + " and " + report.Count(len(names)-1, "more host")
}

// firstFew joins up to three items, and counts the rest.
func firstFew(items []string, separator string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s (and %d more)", strings.Join(items[:most], separator), len(items)-most)
	}
	return strings.Join(items, separator)
}

// countEach writes each distinct item with its count: "7 x A and 1 x B".
func countEach(items []string) string {
	var parts []string
	for _, item := range lists.Distinct(items) {
		others := slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == item })
		parts = append(parts, fmt.Sprintf("%d x %s", len(items)-len(others), item))
	}
	return strings.Join(parts, " and ")
}

// describeEach returns what is to be said of each of some things, as one text.
func describeEach[T any](things []T, say func(T) string) string {
	var said []string
	for _, thing := range things {
		if text := say(thing); text != "" {
			said = append(said, text)
		}
	}
	return firstFew(said, ", ")
}

// textIf formats a symptom if it is there.
func textIf(there bool, format string, args ...any) string {
	if !there {
		return ""
	}
	return fmt.Sprintf(format, args...)
}
