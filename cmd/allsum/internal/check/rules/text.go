package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A hostList is the hosts of a job. Its methods take their indexes, and write words for findings.
type hostList []report.Host

// names returns the names of some hosts, each once, in the report's order.
func (l hostList) names(hosts []int) (names []string) {
	for _, i := range lists.Distinct(hosts) {
		names = append(names, l[i].Name)
	}
	return names
}

// facts returns the facts of the hosts that have them.
func (l hostList) facts() []*hostinfo.Host {
	all := mapped(l, func(h report.Host) *hostinfo.Host { return h.Facts })
	return slices.DeleteFunc(all, func(h *hostinfo.Host) bool { return h == nil })
}

func (l hostList) list(hosts []int) string { return lists.Names(l.names(hosts)) }

// subject names hosts before a verb, as in "host c sends" and "hosts b, c send".
func (l hostList) subject(hosts []int, singular, plural string) string {
	if len(hosts) == 1 {
		return "host " + l[hosts[0]].Name + " " + singular
	}
	return "hosts " + l.list(hosts) + " " + plural
}

// describePaths says between which hosts a fault's paths lie, as in "from a, b to c".
func (l hostList) describePaths(fault netFault) string {
	var in, out []netprobe.Pair
	for _, p := range fault.paths {
		if fault.out && slices.Contains(fault.hosts, p.From) {
			out = append(out, p)
		} else {
			in = append(in, p)
		}
	}
	others := lists.Distinct(slices.Concat(senders(in), receivers(out)))
	switch {
	case fault.in && fault.out:
		return fmt.Sprintf("both ways between %s and %s", l.list(fault.hosts), l.list(others))
	case len(fault.hosts) == 2 && len(fault.paths) == 2 && !fault.hasSuspects():
		return fmt.Sprintf("both ways between %s and %s", l[fault.hosts[0]].Name, l[fault.hosts[1]].Name)
	case len(fault.hosts) == 0:
		return fmt.Sprintf("on %d paths from %s to %s", len(fault.paths), l.list(senders(fault.paths)), l.list(receivers(fault.paths)))
	}
	return fmt.Sprintf("from %s to %s", l.list(senders(fault.paths)), l.list(receivers(fault.paths)))
}

// whyNoCulprit says why a fault has no single culprit.
func (l hostList) whyNoCulprit(fault netFault) string {
	switch {
	case fault.hasSuspects():
		return ""
	case len(l) == 2:
		return "; with 2 hosts it cannot be told which is at fault"
	case len(fault.hosts) == 0:
		return "; no one host explains them"
	}
	return "; both do well with other hosts"
}

// shortHostList names hosts, or counts them if their names make no short list.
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
	_, groups := lists.GroupBy(slices.Sorted(slices.Values(items)), func(item string) string { return item })
	parts := mapped(groups, func(same []string) string { return fmt.Sprintf("%d x %s", len(same), same[0]) })
	return strings.Join(parts, " and ")
}

// describeEach joins the symptoms of some things. That of a healthy one is "".
func describeEach[T any](things []T, symptom func(T) string) string {
	return firstFew(slices.DeleteFunc(mapped(things, symptom), isEmpty), ", ")
}

func isEmpty(text string) bool { return text == "" }

// textIf is fmt.Sprintf if the condition holds, and otherwise returns "".
func textIf(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// prefixed puts a prefix before a text, unless the text is "".
func prefixed(prefix, text string) string { return textIf(text != "", "%s%s", prefix, text) }

// joinNames lists interfaces, each once.
func joinNames(names []string) string {
	return strings.Join(slices.DeleteFunc(lists.Distinct(names), isEmpty), ",")
}
