package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A hostList is the hosts of a job, by their numbers.
type hostList []report.Host

func (r hostList) names(hosts []int) []string { return hostNames(r, hosts) }

func (r hostList) list(hosts []int) string { return lists.Names(r.names(hosts)) }

// subject names hosts before a verb, as in "host c sends" and "hosts b, c send".
func (r hostList) subject(hosts []int, singular, plural string) string {
	if len(hosts) == 1 {
		return "host " + r[hosts[0]].Name + " " + singular
	}
	return "hosts " + r.list(hosts) + " " + plural
}

func (r hostList) exclude(hosts []int) string { return exclusion(r.names(hosts)) }

// exclusion returns what keeps a job off some hosts.
func exclusion(names []string) string {
	return "sbatch --exclude=" + strings.ReplaceAll(lists.Names(names), ", ", ",")
}

// describePaths says between whom some paths lie, as in "from a, b to c".
func (r hostList) describePaths(c netFault) string {
	var in, out []netprobe.Pair
	for _, p := range c.paths {
		if c.out && slices.Contains(c.hosts, p.From) {
			out = append(out, p)
		} else {
			in = append(in, p)
		}
	}
	switch others := lists.Distinct(slices.Concat(senders(in), receivers(out))); {
	case c.in && c.out:
		return fmt.Sprintf("both ways between %s and %s", r.list(c.hosts), r.list(others))
	case len(c.hosts) == 2 && len(c.paths) == 2 && !c.in && !c.out:
		return fmt.Sprintf("both ways between %s and %s", r[c.hosts[0]].Name, r[c.hosts[1]].Name)
	case len(c.hosts) == 0:
		return fmt.Sprintf("on %d paths from %s to %s", len(c.paths), r.list(senders(c.paths)), r.list(receivers(c.paths)))
	}
	return fmt.Sprintf("from %s to %s", r.list(senders(c.paths)), r.list(receivers(c.paths)))
}

// whyNoCulprit says why a fault has no single culprit.
func (r hostList) whyNoCulprit(c netFault) string {
	switch {
	case c.in || c.out:
		return ""
	case len(r) == 2:
		return "; with 2 hosts it cannot be told which is at fault"
	case len(c.hosts) == 0:
		return "; no one host explains them"
	}
	return "; both do well with other hosts"
}

// joinNames lists interfaces once each.
func joinNames(names []string) string {
	return strings.Join(slices.DeleteFunc(lists.Distinct(names), func(name string) bool { return name == "" }), ",")
}
