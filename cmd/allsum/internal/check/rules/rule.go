// Package rules judges what a check has collected: the facts of the hosts, the
// results of the network probe, and the rates of the links. Each rule is a pure
// function that returns findings. A finding's hosts are the culprits, and its size
// does not grow with the job.
package rules

import (
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A rule makes one kind of finding from the hosts' facts.
type rule struct {
	id      string
	summary string // " on" and the culprits follow
	fix     string
	fatal   bool   // the finding is an error, and not a warning
	exclude bool   // jobs should avoid the culprits
	nic     string // the interface at fault, if it is one
}

func (r rule) finding(culprits []string, message string) []report.Finding {
	f := report.Finding{ID: r.id, Severity: report.Warning, Hosts: culprits, Interface: r.nic, Summary: r.summary, Message: message, Fix: r.fix}
	if r.fatal {
		f.Severity = report.Error
	}
	if len(culprits) > 0 {
		f.Summary += " on " + shortHostList(culprits)
	}
	if r.exclude {
		f.Exclude = culprits
	}
	return []report.Finding{f}
}

// check returns one finding for all hosts that have a symptom, if any has. The
// symptom of a healthy host is "".
func (r rule) check(hosts hostList, symptom func(*hostinfo.Host) string) []report.Finding {
	d := differenceIn("", hosts, symptom)
	if len(d.groups) == 0 {
		return nil
	}
	var parts []string
	for i, group := range d.groups {
		parts = append(parts, "on "+shortHostList(hosts.names(group))+", "+d.values[i])
	}
	return r.finding(hosts.names(slices.Concat(d.groups...)), firstFew(parts, "; "))
}

// compare returns one finding for all differences between hosts, if there are any.
func (r rule) compare(hosts hostList, differences ...difference) []report.Finding {
	var culprits []int
	var parts []string
	for _, d := range differences {
		if d.exists() {
			culprits = append(culprits, d.minority...)
			parts = append(parts, d.describe(hosts))
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return r.finding(hosts.names(culprits), firstFew(parts, ". "))
}

// A difference is the values that hosts have for one thing.
type difference struct {
	what     string
	values   []string
	groups   [][]int // the hosts with each value
	majority int     // the index of the largest group
	minority []int   // all hosts outside it; none in a tie
}

// differenceIn groups the hosts by a value. It leaves out those without facts, and those whose value is "".
func differenceIn(what string, hosts hostList, value func(*hostinfo.Host) string) difference {
	d := difference{what: what}
	d.values, d.groups = lists.GroupIndexes(hosts, func(h report.Host) string {
		if h.Facts == nil {
			return ""
		}
		return value(h.Facts)
	})
	if i := slices.Index(d.values, ""); i >= 0 {
		d.values, d.groups = slices.Delete(d.values, i, i+1), slices.Delete(d.groups, i, i+1)
	}
	d.minority, d.majority = lists.Minority(d.groups)
	return d
}

func (d difference) exists() bool { return len(d.groups) > 1 }

// typical returns the facts of one host of the majority.
func (d difference) typical(hosts hostList) *hostinfo.Host {
	return hosts[d.groups[d.majority][0]].Facts
}

// describe writes "the driver is 550.54 on c, but 570.86 on a, b".
func (d difference) describe(hosts hostList) string {
	group := func(i int) string { return d.values[i] + " on " + shortHostList(hosts.names(d.groups[i])) }
	var others []string
	for i := range d.groups {
		if i != d.majority {
			others = append(others, group(i))
		}
	}
	return d.what + " " + firstFew(others, ", and ") + ", but " + group(d.majority)
}
