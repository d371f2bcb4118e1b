package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// A linkGroup is the links of one kind, which should all have about the same rate.
type linkGroup struct {
	linkKind
	links  []Link  // the slowest first; at least one
	median float64 // in Gbit/s
}

// A linkKind is a transport, either between hosts in one network or between the GPUs of one host.
type linkKind struct {
	over    string
	inHost  bool
	network string
}

// isEvidence reports whether a finding calls the link slow or lossy.
func (l Link) isEvidence() bool { return l.Slow || l.Lossy }

func kindOf(l Link) linkKind { return linkKind{cmp.Or(l.Over, "tcp"), len(l.GPUs) == 2, l.Network} }

// linkGroups returns the groups between hosts first, TCP before NCCL, and the network of allsum's data before others.
func (r *Report) linkGroups() []linkGroup {
	var all []linkGroup
	kinds, groups := lists.GroupBy(r.Links, kindOf)
	for i, links := range groups {
		for j := range links {
			links[j].GbitPerS = max(links[j].GbitPerS, 0)
		}
		slices.SortStableFunc(links, func(a, b Link) int { return cmp.Compare(a.GbitPerS, b.GbitPerS) })
		all = append(all, linkGroup{kinds[i], links, links[len(links)/2].GbitPerS})
	}
	slices.SortFunc(all, func(a, b linkGroup) int {
		return cmp.Or(strings.Compare(b.between(), a.between()), strings.Compare(b.over, a.over), naturalOrder(a.network, b.network))
	})
	return all
}

func (k linkKind) between() string {
	if k.inHost {
		return "gpus"
	}
	return "hosts"
}

func (k linkKind) String() string {
	if k.inHost {
		return strings.ToUpper(k.over) + " between the GPUs of a host"
	}
	if k.network != "" {
		return strings.ToUpper(k.over) + " between hosts on " + k.network
	}
	return strings.ToUpper(k.over) + " between hosts"
}

func (k linkKind) sender(l Link) string   { return k.end(l.From, l.GPUs, 0) }
func (k linkKind) receiver(l Link) string { return k.end(l.To, l.GPUs, 1) }

func (k linkKind) end(host string, gpus []int, i int) string {
	if k.inHost {
		return fmt.Sprint("GPU ", gpus[i])
	}
	return host
}

// path names a link, as in "a to b" or "a, GPU 0 to GPU 1".
func (k linkKind) path(l Link) string {
	path := k.sender(l) + " to " + k.receiver(l)
	if k.inHost {
		return l.From + ", " + path
	}
	return path
}

// interfaces returns those that the links left by. For NCCL, that is "".
func (g linkGroup) interfaces() []string {
	names, _ := lists.GroupBy(g.links, func(l Link) string { return l.Interface })
	return names
}

func overlap(a, b []string) bool { return len(without(a, b)) < len(a) }

func (g linkGroup) countedLosses() bool {
	return slices.ContainsFunc(g.links, func(l Link) bool { return l.Loss != nil })
}

func (g linkGroup) lossy() int { return count(g.links, func(l Link) bool { return l.Lossy }) }

func (g linkGroup) slow() int { return count(g.links, func(l Link) bool { return l.Slow }) }

// cpuBound reports whether the hosts' CPUs limited the rate of most links.
func (g linkGroup) cpuBound() bool {
	return 2*count(g.links, func(l Link) bool { return l.CPUBound }) > len(g.links)
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

// mediansBy returns, for each sender or each receiver, the median rate of its links.
func (g linkGroup) mediansBy(end func(Link) string) map[string]float64 {
	medians := map[string]float64{}
	names, groups := lists.GroupBy(g.links, end)
	for i, sorted := range groups {
		medians[names[i]] = sorted[len(sorted)/2].GbitPerS
	}
	return medians
}
