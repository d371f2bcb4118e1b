package schedule

import "github.com/allsum-go/allsum/internal/lists"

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
	tiers          []tier  // those that this rank is in, from the lowest up
	height         int     // the number of all tiers
}

// A tier is one level of the hierarchy, as one of its members sees it.
type tier struct {
	leaders int  // the most leaders in a tier group: the size of the smallest one
	shared  bool // each tier group is within a host
	top     bool

	// A member's position is its rank in the lowest tier. In a higher tier, it is the
	// number of its tier group one tier down, so the leaders of all shards agree on it.
	members []member // by position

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
	t := &Topology{rank: rank, oversubscribed: oversubscribed, hostOf: hostOf, hosts: byHost(hostOf)}
	t.all = lists.UpTo(len(hostOf))

	// In this loop, hostOf and rankAt are by position in the tier.
	rankAt, position := t.all, rank
	inTier := true
	for len(hostOf) > 1 {
		next, groups := newTier(hostOf)
		t.height++
		hostOf = pick(hostOf, groups, 0)
		if !inTier {
			continue
		}
		next.group, next.me = next.members[position].group, next.members[position].index
		for _, p := range groups[next.group] {
			next.ranks = append(next.ranks, rankAt[p])
		}
		t.tiers = append(t.tiers, next)
		inTier = next.me < next.leaders
		if inTier {
			rankAt, position = pick(rankAt, groups, next.me), next.group
		}
	}
	return t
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
func newTier(hostOf []int) (t tier, groups [][]int) {
	pools, radix := byHost(hostOf), sharedRadix
	t = tier{leaders: len(hostOf), shared: len(pools) < len(hostOf), members: make([]member, len(hostOf))}
	if !t.shared {
		pools, radix = [][]int{lists.UpTo(len(hostOf))}, networkRadix
	}
	for _, pool := range pools {
		n := (len(pool) + radix - 1) / radix
		for i := range n {
			group := pool[i*len(pool)/n : (i+1)*len(pool)/n]
			for index, position := range group {
				t.members[position] = member{len(groups), index}
			}
			t.leaders = min(t.leaders, len(group))
			groups = append(groups, group)
		}
	}
	t.top = len(groups) == 1
	return t, groups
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
