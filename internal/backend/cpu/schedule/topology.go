package schedule

import "slices"

// The most members in a team. One host's ranks read each other's memory, which
// is cheap; over the network each member costs a system call per message.
const (
	sharedRadix  = 16
	networkRadix = 8
)

// A Topology is a group as one rank sees it.
type Topology struct {
	rank    int
	crowded bool
	hostOf  []int   // by rank
	hosts   [][]int // each host's ranks, ascending
	all     []int   // 0, 1, 2, ...

	// The ladder. At the lowest level the ranks form teams. Each of a team's
	// first few members heads a lane, and the heads of one lane, one from each
	// team, form the teams of the next level. Teams span hosts only once no
	// host has two members left. The top level is a single team.
	levels []level // those that this rank reaches
	height int
	lanes  int // at the lowest level
}

// A level is one rank's team at one level of the ladder.
type level struct {
	team   []int // ranks
	me     int   // index in team
	lanes  int   // the size of the level's smallest team
	shared bool  // each team is within a host
	top    bool

	// The members of a level have places: their ranks at the lowest level, and
	// above it the number of their team one level down. All lanes agree on them.
	seats []seat // by place
	mine  int    // the number of this rank's team
}

type seat struct{ team, index int }

// NewTopology describes a group in which the ranks with equal numbers in
// hostOf share memory. Hosts are numbered from 0, in order of first appearance.
// A crowded group takes turns on the cores of one machine, so what counts is the
// work of all ranks together, and not the longest path through it.
func NewTopology(rank int, hostOf []int, crowded bool) *Topology {
	t := &Topology{rank: rank, crowded: crowded, hostOf: hostOf, hosts: byHost(hostOf), all: make([]int, len(hostOf))}
	for r := range t.all {
		t.all[r] = r
	}
	ranks, place, climbing := t.all, rank, true
	for len(hostOf) > 1 {
		teams, shared := formTeams(hostOf)
		lv := level{lanes: len(hostOf), shared: shared, top: len(teams) == 1, seats: make([]seat, len(hostOf))}
		nextHosts := make([]int, len(teams))
		for n, team := range teams {
			lv.lanes = min(lv.lanes, len(team))
			nextHosts[n] = hostOf[team[0]]
			for i, p := range team {
				lv.seats[p] = seat{n, i}
			}
		}
		if t.height++; t.height == 1 {
			t.lanes = lv.lanes
		}
		hostOf = nextHosts
		if !climbing {
			continue
		}
		lv.mine, lv.me = lv.seats[place].team, lv.seats[place].index
		for _, p := range teams[lv.mine] {
			lv.team = append(lv.team, ranks[p])
		}
		t.levels = append(t.levels, lv)
		if climbing = lv.me < lv.lanes; climbing {
			heads := make([]int, len(teams))
			for n, team := range teams {
				heads[n] = ranks[team[lv.me]]
			}
			ranks, place = heads, lv.mine
		}
	}
	return t
}

// byHost lists the places on each host, in the order in which hosts first appear.
func byHost(hostOf []int) [][]int {
	var hosts [][]int
	counts, index := make([]int, slices.Max(hostOf)+1), make([]int, slices.Max(hostOf)+1)
	for _, host := range hostOf {
		counts[host]++
	}
	for place, host := range hostOf {
		if counts[host] > 0 { // its first place
			index[host], hosts, counts[host] = len(hosts), append(hosts, make([]int, 0, counts[host])), 0
		}
		hosts[index[host]] = append(hosts[index[host]], place)
	}
	return hosts
}

// formTeams divides the places of a level into teams.
func formTeams(hostOf []int) (teams [][]int, shared bool) {
	pools, radix := byHost(hostOf), sharedRadix
	if shared = len(pools) < len(hostOf); !shared {
		everyone := make([]int, len(hostOf))
		for i := range everyone {
			everyone[i] = i
		}
		pools, radix = [][]int{everyone}, networkRadix
	}
	for _, pool := range pools {
		n := (len(pool) + radix - 1) / radix
		for i := range n {
			teams = append(teams, pool[i*len(pool)/n:(i+1)*len(pool)/n])
		}
	}
	return teams, shared
}

// flat reports whether all links are of one kind, so that no rank relays for another.
func (t *Topology) flat() bool { return len(t.hosts) == 1 || len(t.hosts) == len(t.all) }

// Mates returns the ranks on the host of a rank.
func (t *Topology) Mates(rank int) []int { return t.hosts[t.hostOf[rank]] }

// proxy returns the rank that deals with rank r for the host of rank near:
// r itself if it is there.
func (t *Topology) proxy(r, near int) int {
	if t.hostOf[r] == t.hostOf[near] {
		return r
	}
	mates := t.Mates(near)
	return mates[r%len(mates)]
}
