package schedule

import (
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// The most members in a tier group. One host's ranks read each other's memory, which
// is cheap. Over the network, each member costs a system call per message.
const (
	sharedRadix  = 16
	networkRadix = 8
)

// A Topology is a group as one rank sees it: its hosts, and a hierarchy of tiers.
//
// In the lowest tier, the ranks are divided into tier groups. The first few members of
// each tier group are its leaders. The i-th leaders, one from each tier group, are divided
// into the tier groups of the next tier. Tier groups span hosts only once no host has two
// members left. The top tier is a single tier group.
type Topology struct {
	rank           int
	oversubscribed bool
	hostOf         []int   // by rank
	hosts          [][]int // each host's ranks, ascending
	all            []int   // 0, 1, 2, ...
	tiers          []tier  // from the lowest up
}

// A tier is one level of the hierarchy, as one rank sees it.
type tier struct {
	leaders int  // the most leaders in a tier group: the size of the smallest one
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

type member struct{ group, index int } // a tier group's number, and an index in that tier group

// NewTopology describes a group in which the ranks with equal numbers in
// hostOf share memory. Hosts are numbered from 0, in order of first appearance.
// Oversubscribed ranks take turns on the cores of one machine, so what counts for
// them is the work of all ranks together, and not the critical path.
func NewTopology(rank int, hostOf []int, oversubscribed bool) *Topology {
	t := &Topology{oversubscribed: oversubscribed, hostOf: hostOf, hosts: byHost(hostOf), all: lists.UpTo(len(hostOf))}
	for len(hostOf) > 1 { // here, hostOf is by position in the tier
		next := newTier(hostOf)
		t.tiers = append(t.tiers, next)
		hostOf = pick(hostOf, next.groups, 0)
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

// byHost lists the positions on each host, in the order in which hosts first appear.
func byHost(hostOf []int) [][]int {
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
func newTier(hostOf []int) tier {
	pools, radix := byHost(hostOf), sharedRadix
	t := tier{leaders: len(hostOf), shared: len(pools) < len(hostOf), members: make([]member, len(hostOf))}
	if !t.shared {
		pools, radix = [][]int{lists.UpTo(len(hostOf))}, networkRadix
	}
	for _, pool := range pools {
		n := (len(pool) + radix - 1) / radix
		for i := range n {
			group := pool[i*len(pool)/n : (i+1)*len(pool)/n]
			for index, position := range group {
				t.members[position] = member{len(t.groups), index}
			}
			t.leaders = min(t.leaders, len(group))
			t.groups = append(t.groups, group)
		}
	}
	t.top = len(t.groups) == 1
	return t
}

// flat reports whether all links are of one kind, so that no rank relays for another.
func (t *Topology) flat() bool { return len(t.hosts) == 1 || len(t.hosts) == len(t.all) }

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
