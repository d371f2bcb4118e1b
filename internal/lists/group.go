// Package lists groups ranks and hosts by what they report, and writes lists of
// them compactly, for people.
package lists

import (
	"cmp"
	"slices"
)

// Distinct returns the items of a list in ascending order, each once.
func Distinct[T cmp.Ordered](s []T) []T { return slices.Compact(slices.Sorted(slices.Values(s))) }

// DistinctInOrder returns the items of a list, each once, in the order in which they first appear.
func DistinctInOrder[T comparable](s []T) []T {
	distinct, _ := GroupBy(s, func(item T) T { return item })
	return distinct
}

// GroupBy puts the items with equal keys into one group. The groups, and their
// keys, are in the order of their first items.
func GroupBy[T any, K comparable](items []T, key func(T) K) (keys []K, groups [][]T) {
	groupOf := map[K]int{}
	for _, item := range items {
		k := key(item)
		group, ok := groupOf[k]
		if !ok {
			group = len(groups)
			groupOf[k] = group
			keys = append(keys, k)
			groups = append(groups, nil)
		}
		groups[group] = append(groups[group], item)
	}
	return keys, groups
}

// GroupIndexes is GroupBy, but the groups hold the items' indexes. Given a value
// for each rank, it returns the ranks that agree with each other.
func GroupIndexes[T any, K comparable](items []T, key func(T) K) (keys []K, groups [][]int) {
	return GroupBy(UpTo(len(items)), func(i int) K { return key(items[i]) })
}

// UpTo returns the numbers from 0 to n-1.
func UpTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// Minority returns the members of all groups but the largest, in ascending order,
// and the index of the largest. If several groups tie for the largest, nobody can
// be blamed, and the minority is empty.
func Minority(groups [][]int) (minority []int, largest int) {
	for i, group := range groups {
		if len(group) > len(groups[largest]) {
			largest = i
		}
	}
	for i, group := range groups {
		if i == largest {
			continue
		}
		if len(group) == len(groups[largest]) {
			return nil, largest
		}
		minority = append(minority, group...)
	}
	slices.Sort(minority)
	return minority, largest
}

// Commonest returns the key that most items have, and of several the first. There must be an item.
func Commonest[T any, K comparable](items []T, key func(T) K) K {
	_, groups := GroupBy(items, key)
	return key(slices.MaxFunc(groups, func(a, b []T) int { return len(a) - len(b) })[0])
}

// Connected groups the edges of a graph that share a node, directly or through other edges.
func Connected[Edge any, Node comparable](edges []Edge, ends func(Edge) [2]Node) [][]Edge {
	parent := map[Node]Node{} // a union-find forest
	var root func(Node) Node
	root = func(n Node) Node {
		if up, ok := parent[n]; ok && up != n {
			parent[n] = root(up)
			return parent[n]
		}
		return n
	}
	for _, e := range edges {
		nodes := ends(e)
		joined := root(nodes[0])
		parent[root(nodes[1])] = joined
	}
	_, groups := GroupBy(edges, func(e Edge) Node { return root(ends(e)[0]) })
	return groups
}
