package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file finds the hosts or GPUs, here called nodes, that explain bad paths.

// A suspect is a node that explains some bad paths.
type suspect struct {
	node    int
	out, in []netprobe.Pair // the bad paths that its sending and its receiving explain
}

func (s suspect) paths() []netprobe.Pair { return slices.Concat(s.out, s.in) }

// A side is a node's sending, or its receiving.
type side struct {
	node  int
	sends bool
}

func sidesOf(p netprobe.Pair) []side { return []side{{p.From, true}, {p.To, false}} }

func countSides(paths []netprobe.Pair) map[side]int {
	counts := map[side]int{}
	for _, p := range paths {
		for _, s := range sidesOf(p) {
			counts[s]++
		}
	}
	return counts
}

// blame explains the bad paths among those that were tried. A side is at fault if
// it has several bad paths and hardly a good one, unless the other ends of all those
// paths look just as bad.
func blame(isBad map[netprobe.Pair]bool) (suspects []suspect, unexplained []netprobe.Pair) {
	var goodPaths []netprobe.Pair
	for p, bad := range isBad {
		if bad {
			unexplained = append(unexplained, p)
		} else {
			goodPaths = append(goodPaths, p)
		}
	}
	slices.SortFunc(unexplained, comparePairs)
	good := countSides(goodPaths)

	found := map[int]suspect{}
	// The clear cases go first, so that their paths count against nobody else.
	for _, suspicious := range []func(bad, good int) bool{
		func(bad, good int) bool { return bad >= 2 && good == 0 },
		func(bad, good int) bool { return bad >= 3 && bad > 2*good },
	} {
		bad := countSides(unexplained)
		guilty := guiltySides(unexplained, func(s side) bool { return suspicious(bad[s], good[s]) })
		var rest []netprobe.Pair
		for _, p := range unexplained {
			sender, receiver := guilty[side{p.From, true}], guilty[side{p.To, false}]
			if sender {
				found[p.From] = suspect{p.From, append(found[p.From].out, p), found[p.From].in}
			}
			if receiver {
				found[p.To] = suspect{p.To, found[p.To].out, append(found[p.To].in, p)}
			}
			if !sender && !receiver {
				rest = append(rest, p)
			}
		}
		unexplained = rest
	}
	return slices.SortedFunc(maps.Values(found), func(a, b suspect) int { return a.node - b.node }), unexplained
}

// guiltySides returns the suspicious sides that have a bad path whose other end is
// not suspicious.
func guiltySides(badPaths []netprobe.Pair, suspicious func(side) bool) map[side]bool {
	guilty := map[side]bool{}
	for _, p := range badPaths {
		sides := sidesOf(p)
		for i, s := range sides {
			if suspicious(s) && !suspicious(sides[1-i]) {
				guilty[s] = true
			}
		}
	}
	return guilty
}

func comparePairs(a, b netprobe.Pair) int { return cmp.Or(a.From-b.From, a.To-b.To) }

// A netFault is some bad paths with one explanation.
type netFault struct {
	hosts   []int // at fault: suspects with the same symptoms, the two ends of a pair, or none
	in, out bool  // which of the suspects' directions fail; neither if there is no suspect
	paths   []netprobe.Pair
}

// hasSuspects reports whether the fault lies with its hosts, and not between them.
func (f netFault) hasSuspects() bool { return f.in || f.out }

// sameSymptom is the symptom of paths that can be bad in only one way.
func sameSymptom(netprobe.Pair) string { return "" }

// explainPaths blames bad paths. Suspects whose paths have the same symptoms share a fault.
func explainPaths(isBad map[netprobe.Pair]bool, symptom func(netprobe.Pair) string) (faults []netFault) {
	suspects, unexplained := blame(isBad)
	_, groups := lists.GroupBy(suspects, func(s suspect) string {
		return fmt.Sprint(len(s.in) > 0, len(s.out) > 0, lists.Distinct(mapped(s.paths(), symptom)))
	})
	for _, alike := range groups {
		f := netFault{in: len(alike[0].in) > 0, out: len(alike[0].out) > 0}
		for _, s := range alike {
			f.hosts = append(f.hosts, s.node)
			f.paths = append(f.paths, s.paths()...)
		}
		faults = append(faults, f)
	}
	return append(faults, pairFaults(unexplained)...)
}

// pairFaults blames both ends of each pair, unless the pairs are many or share ends.
func pairFaults(paths []netprobe.Pair) (faults []netFault) {
	const maxPairFaults = 3 // if more pairs fail, they have a common cause, such as a switch
	ends, pairs := lists.GroupBy(paths, func(p netprobe.Pair) [2]int { return [2]int{min(p.From, p.To), max(p.From, p.To)} })
	if len(pairs) > maxPairFaults || len(nodesOf(paths)) < 2*len(pairs) {
		return []netFault{{paths: paths}}
	}
	for i := range pairs {
		faults = append(faults, netFault{hosts: ends[i][:], paths: pairs[i]})
	}
	return faults
}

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

func nodesOf(paths []netprobe.Pair) []int {
	return lists.Distinct(slices.Concat(senders(paths), receivers(paths)))
}
