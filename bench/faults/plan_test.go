package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A harm is a kind of fault.
type harm string

const (
	kill     harm = "kill"
	stop     harm = "stop"
	linkDown harm = "link down"
	sleep    harm = "sleep"
	mismatch harm = "mismatch"
	abort    harm = "abort"
	cancel   harm = "cancel"
	leave    harm = "early close"

	twoAtOnce harm = "two at once"
	healthy   harm = "healthy"
)

var harms = []harm{kill, stop, linkDown, sleep, mismatch, abort, cancel, leave, twoAtOnce}

// reasons has what a verdict may call each harm.
var reasons = map[harm][]fault.Reason{
	kill: {fault.Died}, stop: {fault.Silent, fault.Timeout}, linkDown: {fault.Silent, fault.Timeout}, sleep: {fault.Timeout},
	mismatch: {fault.Mismatch}, abort: {fault.Aborted}, cancel: {fault.Canceled}, leave: {fault.Left},
}

// external reports whether the campaign does the harm, rather than the rank.
func (h harm) external() bool { return h == kill || h == stop || h == linkDown }

const labHosts = 3

// A plan is one run. The campaign and each rank derive it from the seed.
type plan struct {
	seed      uint64
	kind      harm
	placement []int // each rank's host
	tcp       bool  // within hosts too
	colors    []int // each rank's split group
	steps     int   // before the harm, or the healthy end
	blows     []blow
	delay     time.Duration // of an external harm or a cancellation, after its step begins
}

// A blow is the harm to one rank.
type blow struct {
	harm harm
	rank int
}

func newPlan(seed uint64, harmful bool) *plan {
	random := rand.New(rand.NewPCG(seed, 0))
	p := &plan{seed: seed, kind: healthy, tcp: random.IntN(4) == 0, steps: 20 + random.IntN(20)}
	size, hosts := 2+random.IntN(8), 1+random.IntN(labHosts)
	if harmful {
		p.kind, p.steps = harms[seed%uint64(len(harms))], random.IntN(12)
		p.delay = time.Duration(random.IntN(3000)) * time.Microsecond
	}
	switch p.kind {
	case twoAtOnce:
		size = max(size, 3)
	case linkDown:
		hosts = max(hosts, 2)
	}
	for _, place := range random.Perm(size) {
		p.placement, p.colors = append(p.placement, place%hosts), append(p.colors, random.IntN(2))
	}
	switch order := random.Perm(size); p.kind {
	case healthy:
	case twoAtOnce:
		for _, rank := range order[:2] {
			p.blows = append(p.blows, blow{pick(random, kill, stop, sleep, abort, cancel, leave), rank})
		}
	default:
		p.blows = []blow{{p.kind, order[0]}}
	}
	return p
}

func pick[T harm | int](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (p *plan) String() string {
	return fmt.Sprintf("seed %d: %s %v at step %d; hosts %v, colors %v, tcp %t", p.seed, p.kind, p.blows, p.steps, p.placement, p.colors, p.tcp)
}

// harmTo returns the harm that is aimed at a rank, or "".
func (p *plan) harmTo(rank int) harm {
	if i := slices.IndexFunc(p.blows, func(b blow) bool { return b.rank == rank }); i >= 0 {
		return p.blows[i].harm
	}
	return ""
}

// peers returns the ranks that have the same entry in a list as the given one.
func peers(list []int, rank int) []int {
	var ranks []int
	for peer, entry := range list {
		if entry == list[rank] {
			ranks = append(ranks, peer)
		}
	}
	return ranks
}

// inSplit reports whether a step runs in the split groups, not the joined one.
func (p *plan) inSplit(step int) bool {
	if p.kind == mismatch && step == p.steps && len(peers(p.colors, p.blows[0].rank)) == 1 {
		return false // a rank alone disagrees with nobody
	}
	return rand.New(rand.NewPCG(p.seed, uint64(step)<<8|1)).IntN(3) == 0
}

// culprits returns the ranks that are at fault.
func (p *plan) culprits() []int {
	first := p.blows[0].rank
	switch {
	case p.kind == linkDown:
		return peers(p.placement, first)
	case p.kind == mismatch && (len(p.colors) == 2 || p.inSplit(p.steps) && len(peers(p.colors, first)) == 2):
		return nil // a tie
	case p.kind == twoAtOnce:
		return []int{min(first, p.blows[1].rank), max(first, p.blows[1].rank)}
	}
	return []int{first}
}
