package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A fabric is the links of a report that ought to be alike.
type fabric struct {
	fabricKind
	links  []Link  // the slowest first; at least one
	median float64 // in Gbit/s
}

type fabricKind struct {
	over   string
	inHost bool
}

func kindOf(l Link) fabricKind { return fabricKind{cmp.Or(l.Over, "tcp"), len(l.GPUs) == 2} }

// fabrics returns those between hosts first, and TCP before NCCL.
func (r *Report) fabrics() []fabric {
	byKind := map[fabricKind][]Link{}
	for _, l := range r.Links {
		l.GbitPerS = max(l.GbitPerS, 0)
		byKind[kindOf(l)] = append(byKind[kindOf(l)], l)
	}
	var all []fabric
	for kind, links := range byKind {
		slices.SortStableFunc(links, func(a, b Link) int { return cmp.Compare(a.GbitPerS, b.GbitPerS) })
		all = append(all, fabric{kind, links, links[len(links)/2].GbitPerS})
	}
	slices.SortFunc(all, func(a, b fabric) int {
		return cmp.Or(strings.Compare(b.between(), a.between()), strings.Compare(b.over, a.over))
	})
	return all
}

func (k fabricKind) between() string {
	if k.inHost {
		return "gpus"
	}
	return "hosts"
}

func (k fabricKind) String() string {
	if k.inHost {
		return strings.ToUpper(k.over) + " between the GPUs of a host"
	}
	return strings.ToUpper(k.over) + " between hosts"
}

func (k fabricKind) sender(l Link) string   { return k.end(l.From, l.GPUs, 0) }
func (k fabricKind) receiver(l Link) string { return k.end(l.To, l.GPUs, 1) }

func (k fabricKind) end(host string, gpus []int, i int) string {
	if k.inHost {
		return fmt.Sprint("GPU ", gpus[i])
	}
	return host
}

// path names a link, as in "a to b" or "a, GPU 0 to GPU 1".
func (k fabricKind) path(l Link) string {
	path := k.sender(l) + " to " + k.receiver(l)
	if k.inHost {
		return l.From + ", " + path
	}
	return path
}

func (f fabric) slow() (n int) {
	for _, l := range f.links {
		if l.Slow {
			n++
		}
	}
	return n
}

// mediansBy returns the median rate of the links that share an end.
func (f fabric) mediansBy(end func(Link) string) map[string]float64 {
	rates := map[string][]float64{}
	for _, l := range f.links {
		rates[end(l)] = append(rates[end(l)], l.GbitPerS)
	}
	medians := map[string]float64{}
	for name, sorted := range rates {
		medians[name] = sorted[len(sorted)/2]
	}
	return medians
}
