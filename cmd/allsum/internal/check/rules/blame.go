package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A suspect is a host, or a GPU, that explains some bad paths.
type suspect struct {
	node    int
	out, in []netprobe.Pair // the bad paths that its sending and its receiving explain
}

func (s suspect) paths() []netprobe.Pair { return slices.Concat(s.out, s.in) }

// A side is an end's sending, or its receiving.
type side struct {
	node  int
	sends bool
}

func sidesOf(p netprobe.Pair) [2]side { return [2]side{{p.From, true}, {p.To, false}} }

// blame explains the bad ones among the paths that were tried. A side is at
// fault if it has several bad paths and next to no good one, unless the far ends
// of those paths explain them too. The paths that no side explains are left.
func blame(isBad map[netprobe.Pair]bool) (suspects []suspect, left []netprobe.Pair) {
	good := map[side]int{}
	for p, bad := range isBad {
		if bad {
			left = append(left, p)
			continue
		}
		for _, s := range sidesOf(p) {
			good[s]++
		}
	}
	slices.SortFunc(left, comparePairs)
	found := map[int]suspect{}
	// First the clear cases, whose paths then count against nobody else.
	for _, enough := range []func(bad, good int) bool{
		func(bad, good int) bool { return bad >= 2 && good == 0 },
		func(bad, good int) bool { return bad >= 3 && bad > 2*good },
	} {
		bad, guilty := map[side]int{}, map[side]bool{}
		for _, p := range left {
			for _, s := range sidesOf(p) {
				bad[s]++
			}
		}
		likely := func(s side) bool { return enough(bad[s], good[s]) }
		for _, p := range left {
			if s := sidesOf(p); likely(s[0]) != likely(s[1]) {
				guilty[s[0]], guilty[s[1]] = guilty[s[0]] || likely(s[0]), guilty[s[1]] || likely(s[1])
			}
		}
		left = slices.DeleteFunc(left, func(p netprobe.Pair) bool {
			from, to := found[p.From], found[p.To]
			s := sidesOf(p)
			if guilty[s[0]] {
				found[p.From] = suspect{p.From, append(from.out, p), from.in}
			}
			if guilty[s[1]] {
				found[p.To] = suspect{p.To, to.out, append(to.in, p)}
			}
			return guilty[s[0]] || guilty[s[1]]
		})
	}
	return slices.SortedFunc(maps.Values(found), func(a, b suspect) int { return a.node - b.node }), left
}

func comparePairs(a, b netprobe.Pair) int { return cmp.Or(a.From-b.From, a.To-b.To) }

// A netFault is some bad paths with one explanation.
type netFault struct {
	hosts   []int // at fault: like suspects, the two ends of a pair, or none
	in, out bool  // which of the suspects' directions fail; neither for a pair
	paths   []netprobe.Pair
}

// explainPaths blames bad paths, and joins the suspects whose trouble looks the same.
func explainPaths(isBad map[netprobe.Pair]bool, look func(netprobe.Pair) string) (cases []netFault) {
	suspects, left := blame(isBad)
	_, camps := fault.Camps(suspects, func(i int) string {
		x := suspects[i]
		return fmt.Sprint(len(x.in) > 0, len(x.out) > 0, lists.Distinct(mapped(x.paths(), look)))
	})
	for _, alike := range camps {
		c := netFault{in: len(alike[0].in) > 0, out: len(alike[0].out) > 0}
		for _, x := range alike {
			c.hosts, c.paths = append(c.hosts, x.node), append(c.paths, x.paths()...)
		}
		cases = append(cases, c)
	}
	return append(cases, pairFaults(left)...)
}

// pairFaults blames both ends of each pair, unless the pairs are many or share ends.
func pairFaults(left []netprobe.Pair) (cases []netFault) {
	_, pairs := fault.Camps(left, func(i int) [2]int { return [2]int{min(left[i].From, left[i].To), max(left[i].From, left[i].To)} })
	ends := lists.Distinct(slices.Concat(senders(left), receivers(left)))
	if len(pairs) > maxPairFaults || len(ends) < 2*len(pairs) {
		return []netFault{{paths: left}}
	}
	for _, paths := range pairs {
		cases = append(cases, netFault{hosts: lists.Distinct([]int{paths[0].From, paths[0].To}), paths: paths})
	}
	return cases
}

// maxPairFaults is how many pairs can each have a fault of their own. More have one
// cause, which is in none of their ends.
const maxPairFaults = 3

func mapped[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

func senders(paths []netprobe.Pair) []int {
	return lists.Distinct(mapped(paths, func(p netprobe.Pair) int { return p.From }))
}

func receivers(paths []netprobe.Pair) []int {
	return lists.Distinct(mapped(paths, func(p netprobe.Pair) int { return p.To }))
}
