package schedule

import (
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// radix is the most members in a tier group. On a fast network, 15 messages at once take about
// as long as the 4 rounds of a binary algorithm. On a slow one, they take a quarter of that.
const radix = 16

// A Topology is a group as one rank sees it: its hosts, and a hierarchy of tiers.
//
// In the lowest tier, the ranks are divided into tier groups. The first few members of
// each tier group are its leaders. The i-th leaders, one from each tier group, are divided
// into the tier groups of the next tier. Tier groups span hosts only once no host has two
// members left. The top tier is a single tier group.
type Topology struct {
	rank      int
	placement Placement
	hostOf    []int   // by rank
	hosts     [][]int // each host's ranks, ascending
	all       []int   // 0, 1, 2, ...
	byHost    []int   // all ranks, host by host
	perHost   int     // the most ranks on one host
	tiers     []tier  // from the lowest up
	grid      grid
}

// A Placement says how close together a group's ranks are. Each implies those before it.
type Placement uint8

// The placements.
const (
	Anywhere Placement = iota
	// On OneMachine, ranks that do not share memory talk over loopback, which has no delay to hide.
	OneMachine
	// Oversubscribed ranks take turns on that machine's cores, so what counts
	// for them is the work of all ranks together, and not the critical path.
	Oversubscribed
)

// A tier is one level of the hierarchy, as one rank sees it.
type tier struct {
	leaders int  // the most leaders in a tier group: the size of the smallest one
	largest int  // the size of the largest tier group
	shared  bool // each tier group is within a host
	top     bool

	// A member's position is its rank in the lowest tier. In a higher tier, it is the
	// number of its tier group one tier down, so the leaders of all shards agree on it.
	members []member // by position
	groups  [][]int  // the positions in each tier group

	// These are set only in the tiers that this rank is in.
	group int   // the number of this rank's tier group
	ranks []int // the members of that
	me    int   // this rank's index in ranks
}

type member struct {
	group, index int // its tier group's number, and its index in that
	subtree      subtree
}

// A subtree is all the ranks that a member stands for: byHost[first:end].
type subtree struct{ first, end int }

// subtreeOf returns the ranks that the members of a tier group stand for.
func (t *tier) subtreeOf(group int) subtree {
	positions := t.groups[group]
	return subtree{t.members[positions[0]].subtree.first, t.members[positions[len(positions)-1]].subtree.end}
}

// NewTopology describes a group in which the ranks with equal numbers in
// hostOf share memory. Hosts are numbered from 0, in order of first appearance.
func NewTopology(rank int, hostOf []int, placement Placement) *Topology {
	t := &Topology{placement: placement, hostOf: hostOf, hosts: groupByHost(hostOf), all: lists.UpTo(len(hostOf))}
	t.byHost = slices.Concat(t.hosts...)
	for _, ranks := range t.hosts {
		t.perHost = max(t.perHost, len(ranks))
	}
	t.grid = newGrid(len(t.hosts), t.perHost, len(t.all))

	// From here on, hostOf and subtrees are by position in the next tier.
	subtrees := make([]subtree, len(hostOf))
	for i, rank := range t.byHost {
		subtrees[rank] = subtree{i, i + 1}
	}
	for len(hostOf) > 1 {
		next := newTier(hostOf, subtrees)
		t.tiers = append(t.tiers, next)
		hostOf = pick(hostOf, next.groups, 0)
		subtrees = subtrees[:0]
		for group := range next.groups {
			subtrees = append(subtrees, next.subtreeOf(group))
		}
	}
	return t.SeenBy(rank)
}

// SeenBy returns the same group as another rank sees it. The two share most of their memory.
func (t *Topology) SeenBy(rank int) *Topology {
	view := *t
	view.rank = rank
	view.tiers = slices.Clone(t.tiers)
	rankAt, position := t.all, rank
	for level := range view.tiers {
		tier := &view.tiers[level]
		tier.group, tier.me = tier.members[position].group, tier.members[position].index
		tier.ranks = nil
		for _, p := range tier.groups[tier.group] {
			tier.ranks = append(tier.ranks, rankAt[p])
		}
		if tier.me >= tier.leaders {
			break
		}
		rankAt, position = pick(rankAt, tier.groups, tier.me), tier.group
	}
	return &view
}

// groupByHost lists the positions on each host, in the order in which hosts first appear.
func groupByHost(hostOf []int) [][]int {
	_, hosts := lists.GroupIndexes(hostOf, func(host int) int { return host })
	return hosts
}

// pick returns the value at the i-th position of each tier group.
func pick(values []int, groups [][]int, i int) []int {
	picked := make([]int, len(groups))
	for n, group := range groups {
		picked[n] = values[group[i]]
	}
	return picked
}

// newTier divides positions into tier groups. It fills in what all members agree on.
func newTier(hostOf []int, subtrees []subtree) tier {
	pools := groupByHost(hostOf)
	t := tier{leaders: len(hostOf), shared: len(pools) < len(hostOf), members: make([]member, len(hostOf))}
	if !t.shared {
		pools = [][]int{lists.UpTo(len(hostOf))}
	}
	for _, pool := range pools {
		n := (len(pool) + radix - 1) / radix
		for i := range n {
			group := pool[i*len(pool)/n : (i+1)*len(pool)/n]
			for index, position := range group {
				t.members[position] = member{len(t.groups), index, subtrees[position]}
			}
			t.leaders = min(t.leaders, len(group))
			t.largest = max(t.largest, len(group))
			t.groups = append(t.groups, group)
		}
	}
	t.top = len(t.groups) == 1
	return t
}

// flat reports whether all links are of one kind, so that no rank relays for another.
func (t *Topology) flat() bool { return len(t.hosts) == 1 || len(t.hosts) == len(t.all) }

// place returns a rank's index in byHost.
func (t *Topology) place(rank int) int { return t.tiers[0].members[rank].subtree.first }

// LocalRanks returns the ranks that share memory with a rank, including that rank.
func (t *Topology) LocalRanks(rank int) []int { return t.hosts[t.hostOf[rank]] }

// relay returns the rank that handles the part of owner on the host of rank near. That
// is the owner itself if it is on that host.
func (t *Topology) relay(owner, near int) int {
	if t.hostOf[owner] == t.hostOf[near] {
		return owner
	}
	local := t.LocalRanks(near)
	return local[owner%len(local)]
}
