package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A faultKind is what a run injects.
type faultKind string

const (
	kill     faultKind = "kill"
	stop     faultKind = "stop" // until the other ranks have ended
	linkDown faultKind = "link down"
	sleep    faultKind = "sleep"
	mismatch faultKind = "mismatch"
	abort    faultKind = "abort"
	cancel   faultKind = "cancel"
	leave    faultKind = "early close"

	reset  faultKind = "connections reset"    // once, between two hosts
	reject faultKind = "connections rejected" // between two hosts

	outage    faultKind = "short outage" // packets are dropped for less than Silence
	shortStop faultKind = "short stop"   // for less than Silence
	longStop  faultKind = "long stop"    // until about when the other ranks reach a verdict
	starve    faultKind = "starved"      // by its own goroutines

	twoAtOnce faultKind = "two at once"
	healthy   faultKind = "healthy"
)

var faultKinds = []faultKind{
	kill, stop, linkDown, sleep, mismatch, abort, cancel, leave, twoAtOnce, reset, reject, outage, shortStop, longStop, starve,
}

// reasons lists the right reasons of a verdict for each kind of fault.
var reasons = map[faultKind][]fault.Reason{
	kill: {fault.Died}, stop: {fault.Silent, fault.Timeout}, linkDown: {fault.Silent, fault.Timeout}, sleep: {fault.Timeout},
	mismatch: {fault.Mismatch}, abort: {fault.Aborted}, cancel: {fault.Canceled}, leave: {fault.Left},
	reset: {fault.LinkBroken}, reject: {fault.LinkBroken, fault.Timeout},
	longStop: {fault.Silent, fault.Timeout}, starve: {fault.Silent, fault.Timeout},
}

// stops reports whether the fault is a SIGSTOP.
func (k faultKind) stops() bool { return k == stop || k == shortStop || k == longStop }

// breaksLink reports whether the fault is in the link between hosts 0 and 1, and in no rank.
func (k faultKind) breaksLink() bool { return k == reset || k == reject }

// external reports whether the campaign injects the fault, rather than the rank itself.
func (k faultKind) external() bool {
	return k == kill || k == linkDown || k == outage || k.stops() || k.breaksLink()
}

// mustSucceed reports whether any verdict is a false alarm.
func (k faultKind) mustSucceed() bool { return k == healthy || k == outage || k == shortStop }

// maySucceed reports whether a run is right if all ranks succeed.
func (k faultKind) maySucceed() bool { return k.mustSucceed() || k == longStop || k == starve }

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

	// Each of these is for some kinds of fault only.
	length    time.Duration   // of a fault that ends by itself
	lastCall  bool            // the rank is stopped just before its last call
	rejection netns.Rejection // how connections are rejected
	wholeHost bool            // the outage is between host 0 and all others, not only host 1
	turn      time.Duration   // how long a goroutine of a starved rank waits for its turn
	inCalls   bool            // the starved rank goes on making calls
}

// An injection is the fault of one rank. For a fault of the network, the rank only sets the time.
type injection struct {
	kind faultKind
	rank int
}

func newPlan(seed uint64, faulty bool, silence time.Duration) *plan {
	random := rand.New(rand.NewPCG(seed, 0))
	p := &plan{seed: seed, kind: healthy, tcp: random.IntN(4) == 0, steps: 20 + random.IntN(20)}
	if faulty {
		p.kind = faultKinds[seed%uint64(len(faultKinds))]
		p.steps = random.IntN(12)
		p.delay = time.Duration(random.IntN(3000)) * time.Microsecond
	}
	p.placeRanks(random)
	switch order := random.Perm(len(p.placement)); p.kind {
	case healthy:
	case twoAtOnce:
		for _, rank := range order[:2] {
			p.injections = append(p.injections, injection{pick(random, kill, stop, sleep, abort, cancel, leave), rank})
		}
	default:
		p.injections = []injection{{p.kind, order[0]}}
	}
	p.drawDetails(random, silence)
	return p
}

func (p *plan) placeRanks(random *rand.Rand) {
	size, hosts := 2+random.IntN(8), 1+random.IntN(networkHosts)
	switch p.kind {
	case twoAtOnce:
		size = max(size, 3)
	case linkDown, reset, reject, outage:
		hosts = max(hosts, 2)
	}
	oneAtEachEnd := p.kind.breaksLink() && random.IntN(2) == 0
	for _, place := range random.Perm(size) {
		host := place % hosts
		if oneAtEachEnd {
			host = min(place, 2)
		}
		p.placement = append(p.placement, host)
		p.colors = append(p.colors, random.IntN(2))
	}
}

func (p *plan) drawDetails(random *rand.Rand, silence time.Duration) {
	silences := func(least, most float64) time.Duration {
		return time.Duration((least + (most-least)*random.Float64()) * float64(silence)).Round(time.Millisecond)
	}
	p.lastCall = p.kind.stops() && random.IntN(3) == 0
	switch p.kind {
	case reject:
		p.rejection = pick(random, netns.WithReset, netns.WithICMP)
		if !p.hasThirdHost() { // Linux sends few ICMP errors a second, so host 0 would seem cut off
			p.rejection = netns.WithReset
		}
	case outage:
		p.length = silences(0.3, 0.8)
		p.wholeHost = random.IntN(2) == 0
	case shortStop:
		p.length = silences(0.3, 0.8)
	case longStop:
		p.length = silences(1, 1.8)
	case starve:
		p.length = silences(1, 2)
		p.turn = silences(0.1, 1.5)
		p.inCalls = random.IntN(2) == 0
	}
}

// hasThirdHost reports whether hosts 0 and 1 can hear of each other without their link.
func (p *plan) hasThirdHost() bool { return slices.Contains(p.placement, 2) }

// timeout returns the ranks' Timeout. It is short, so that it competes with Silence, unless the job
// must outlive its fault: TCP's next retry after an outage can come as late again as that was long.
func (p *plan) timeout(silence time.Duration) time.Duration {
	if p.kind == outage || p.kind == shortStop {
		return 4 * silence
	}
	return 2 * silence
}

func pick[T any](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func (p *plan) String() string {
	text := fmt.Sprintf("seed %d: %s %v at step %d; hosts %v, colors %v, tcp %t", p.seed, p.kind, p.injections, p.steps, p.placement, p.colors, p.tcp)
	if p.length > 0 {
		text += fmt.Sprint("; for ", p.length)
	}
	switch {
	case p.lastCall:
		text += "; before the last call"
	case p.kind == reject:
		text += fmt.Sprint("; with ", p.rejection)
	case p.kind == outage:
		text += fmt.Sprint("; whole host ", p.wholeHost)
	case p.kind == starve:
		text += fmt.Sprintf("; a turn every %v, in calls %t", p.turn, p.inCalls)
	}
	return text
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
	if p.kind.mustSucceed() || p.kind.breaksLink() {
		return nil
	}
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
