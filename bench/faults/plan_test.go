package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A faultKind is what a run injects.
type faultKind string

const (
	kill     faultKind = "kill"
	stop     faultKind = "stop"
	linkDown faultKind = "link down"
	sleep    faultKind = "sleep"
	mismatch faultKind = "mismatch"
	abort    faultKind = "abort"
	cancel   faultKind = "cancel"
	leave    faultKind = "early close"

	twoAtOnce faultKind = "two at once"
	healthy   faultKind = "healthy"
)

var faultKinds = []faultKind{kill, stop, linkDown, sleep, mismatch, abort, cancel, leave, twoAtOnce}

// reasons lists the right reasons of a verdict for each kind of fault.
var reasons = map[faultKind][]fault.Reason{
	kill: {fault.Died}, stop: {fault.Silent, fault.Timeout}, linkDown: {fault.Silent, fault.Timeout}, sleep: {fault.Timeout},
	mismatch: {fault.Mismatch}, abort: {fault.Aborted}, cancel: {fault.Canceled}, leave: {fault.Left},
}

// external reports whether the campaign injects the fault, rather than the rank itself.
func (k faultKind) external() bool { return k == kill || k == stop || k == linkDown }

const networkHosts = 3

// A plan is one run. The campaign and each rank derive it from the seed.
type plan struct {
	seed       uint64
	kind       faultKind
	placement  []int // each rank's host
	tcp        bool  // use TCP within hosts too
	colors     []int // each rank's split group
	steps      int   // before the fault, or before the end of a healthy run
	injections []injection
	delay      time.Duration // of an external fault or a cancellation, after its step begins
}

// An injection is the fault of one rank.
type injection struct {
	kind faultKind
	rank int
}

func newPlan(seed uint64, faulty bool) *plan {
	random := rand.New(rand.NewPCG(seed, 0))
	p := &plan{seed: seed, kind: healthy, tcp: random.IntN(4) == 0, steps: 20 + random.IntN(20)}
	size, hosts := 2+random.IntN(8), 1+random.IntN(networkHosts)
	if faulty {
		p.kind = faultKinds[seed%uint64(len(faultKinds))]
		p.steps = random.IntN(12)
		p.delay = time.Duration(random.IntN(3000)) * time.Microsecond
	}
	switch p.kind {
	case twoAtOnce:
		size = max(size, 3)
	case linkDown:
		hosts = max(hosts, 2)
	}
	for _, place := range random.Perm(size) {
		p.placement = append(p.placement, place%hosts)
		p.colors = append(p.colors, random.IntN(2))
	}
	switch order := random.Perm(size); p.kind {
	case healthy:
	case twoAtOnce:
		for _, rank := range order[:2] {
			p.injections = append(p.injections, injection{pick(random, kill, stop, sleep, abort, cancel, leave), rank})
		}
	default:
		p.injections = []injection{{p.kind, order[0]}}
	}
	return p
}

func pick[T faultKind | int](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func (p *plan) String() string {
	return fmt.Sprintf("seed %d: %s %v at step %d; hosts %v, colors %v, tcp %t", p.seed, p.kind, p.injections, p.steps, p.placement, p.colors, p.tcp)
}

// faultOf returns the fault that is planned for a rank, or "".
func (p *plan) faultOf(rank int) faultKind {
	if i := slices.IndexFunc(p.injections, func(b injection) bool { return b.rank == rank }); i >= 0 {
		return p.injections[i].kind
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
	if p.kind == mismatch && step == p.steps && len(peers(p.colors, p.injections[0].rank)) == 1 {
		return false // a rank alone disagrees with nobody
	}
	return rand.New(rand.NewPCG(p.seed, uint64(step)<<8|1)).IntN(3) == 0
}

// culprits returns the ranks that are at fault.
func (p *plan) culprits() []int {
	first := p.injections[0].rank
	switch {
	case p.kind == linkDown:
		return peers(p.placement, first)
	case p.kind == mismatch && (len(p.colors) == 2 || p.inSplit(p.steps) && len(peers(p.colors, first)) == 2):
		return nil // a tie
	case p.kind == twoAtOnce:
		return []int{min(first, p.injections[1].rank), max(first, p.injections[1].rank)}
	}
	return []int{first}
}
