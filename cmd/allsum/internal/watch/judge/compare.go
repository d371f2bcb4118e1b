package judge

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// A Comparer compares the collectives of each group's ranks. Its zero value is ready.
type Comparer struct {
	groups map[string]*comparedGroup
}

type comparedGroup struct {
	size        int
	latest      map[int]uint64 // by rank, the highest number that was added
	collectives map[uint64]*collective
	compared    uint64 // how many of those that were forgotten all ranks had given
}

// A collective is one numbered call of a group. It is a mismatch if it has several variants.
type collective struct {
	group    string
	number   uint64
	variants []variant
}

// A variant is the call that some of the ranks made.
type variant struct {
	call  Call
	ranks []int
}

// Add notes a rank's collective with that number, in a group of so many ranks.
func (c *Comparer) Add(group string, size int, number uint64, rank int, call Call) {
	if c.groups == nil {
		c.groups = map[string]*comparedGroup{}
	}
	g := c.groups[group]
	if g == nil {
		g = &comparedGroup{latest: map[int]uint64{}, collectives: map[uint64]*collective{}}
		c.groups[group] = g
	}
	g.size = max(g.size, size)
	g.latest[rank] = max(g.latest[rank], number)
	if g.collectives[number] == nil {
		g.collectives[number] = &collective{group: group, number: number}
	}
	g.collectives[number].add(rank, call)
}

// Latest returns the highest number that was added for a rank, or 0.
func (c *Comparer) Latest(group string, rank int) uint64 {
	if g := c.groups[group]; g != nil {
		return g.latest[rank]
	}
	return 0
}

// maxVariants bounds the work on a collective in which every rank differs. The ranks of
// further variants are counted with the last one.
const maxVariants = 16

func (c *collective) add(rank int, call Call) {
	for i := range c.variants {
		v := &c.variants[i]
		if v.call.differs(call) == "" || i == maxVariants-1 {
			v.call = v.call.Or(call)
			v.ranks = append(v.ranks, rank)
			return
		}
	}
	c.variants = append(c.variants, variant{call, []int{rank}})
}

func (c *collective) mismatched() bool { return c != nil && len(c.variants) > 1 }

// callers returns the ranks of each variant.
func (c *collective) callers() (groups [][]int) {
	for _, v := range c.variants {
		groups = append(groups, lists.Distinct(v.ranks))
	}
	return groups
}

// complete reports whether all ranks of the group have given their call.
func (g *comparedGroup) complete(c *collective) bool {
	callers := 0
	for _, v := range c.variants {
		callers += len(v.ranks)
	}
	return callers >= g.size
}

// Counts returns how many collectives the job is known to have made, and how many of
// them were compared between all ranks of their group.
func (c *Comparer) Counts() (made, compared uint64) {
	for _, g := range c.groups {
		made += slices.Max(slices.Collect(maps.Values(g.latest)))
		compared += g.compared
		for _, one := range g.collectives {
			if g.complete(one) {
				compared++
			}
		}
	}
	return made, compared
}

// Forget frees the collectives that all ranks have passed, except for each group's first
// mismatches. It serves a caller that adds each rank's calls in order, and once.
func (c *Comparer) Forget() {
	const maxMismatches = 64
	for _, g := range c.groups {
		maxLead := uint64(min(1<<15, 1<<22/max(g.size, 1))) // calls that are kept for a rank that gives none
		latest := slices.Collect(maps.Values(g.latest))
		passed := max(slices.Max(latest), maxLead) - maxLead
		if len(latest) >= g.size {
			passed = max(passed, slices.Min(latest))
		}
		mismatches := 0
		for _, number := range slices.Sorted(maps.Keys(g.collectives)) {
			one := g.collectives[number]
			if one.mismatched() {
				mismatches++
			}
			if number > passed || one.mismatched() && mismatches <= maxMismatches {
				continue
			}
			if g.complete(one) {
				g.compared++
			}
			delete(g.collectives, number)
		}
	}
}

// collective returns a group's collective with that number, or nil.
func (c *Comparer) collective(group string, number uint64) *collective {
	if g := c.groups[group]; g != nil {
		return g.collectives[number]
	}
	return nil
}

// firstMismatches returns the first mismatch of each group that has one.
func (c *Comparer) firstMismatches() (firsts []*collective) {
	for _, g := range c.groups {
		var first *collective
		for _, one := range g.collectives {
			if one.mismatched() && (first == nil || one.number < first.number) {
				first = one
			}
		}
		if first != nil {
			firsts = append(firsts, first)
		}
	}
	slices.SortFunc(firsts, func(a, b *collective) int { return cmp.Compare(a.group, b.group) })
	return firsts
}
