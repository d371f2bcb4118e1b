// Package spin decides how a rank waits for a peer. It first spins, since a peer on another
// core answers within a microsecond. Then it yields, since the peer may need this core.
// Then it sleeps.
package spin

import (
	"runtime"
	"time"
)

const (
	maxSpins       = 256                   // rounds of polling shared memory
	socketSpins    = 32                    // a round with a system call counts as so many more
	usualYieldTime = time.Millisecond      // how long it yields before it sleeps
	usualMaxSleep  = 20 * time.Millisecond // between two checks of the watchdog
	// When ranks share a core, one round of turns can take over usualYieldTime. Sleeping
	// then gains nothing, and each wake-up costs time in Go's runtime.
	oversubscribedYieldTime = 4 * time.Millisecond
	// A yield that takes this long has let another thread run, so the core is contended.
	contendedYield = 5 * time.Microsecond
	// armTime is how long a rank goes on polling after it has asked its peers to wake it. A peer
	// has no fence between its store and its look at that request, so both could miss the other's store.
	armTime = 5 * time.Microsecond
)

// maxUsualRanks is the most oversubscribed ranks for which the usual times hold. With more,
// it takes longer than that until each has had a core, and their waking up
// alone would keep the cores busy. So both times grow with the number of ranks.
const maxUsualRanks = 16

// A Config describes the ranks that a Waiter waits for.
type Config struct {
	Ranks          int
	Oversubscribed bool // they outnumber the cores of their one host
	Goroutines     bool // some are goroutines of this process
	// SleepOnly forbids busy waits. Under testing/synctest, they would stop the clock.
	SleepOnly bool
}

// A Waiter is the state of one polling loop.
type Waiter struct {
	Config
	yieldTime, maxSleep time.Duration
	epoch               time.Time
	coreContended       bool
	yields              uint

	// The rest is about the wait in progress.
	spins   int
	spunAt  time.Duration // when spinning ended; 0 before that
	armedAt time.Duration // when the peers were asked to wake this rank; 0 before that
	waited  time.Duration // since spunAt, as of the last Spin
}

// NewWaiter returns a Waiter at the start of a wait.
func NewWaiter(cfg Config) Waiter {
	w := Waiter{Config: cfg, yieldTime: usualYieldTime, maxSleep: usualMaxSleep, epoch: time.Now()}
	if cfg.Oversubscribed && !cfg.Goroutines {
		w.yieldTime = oversubscribedYieldTime
	}
	if cfg.Oversubscribed && cfg.Ranks > maxUsualRanks {
		w.maxSleep = min(usualMaxSleep*time.Duration(cfg.Ranks)/maxUsualRanks, 500*time.Millisecond)
		w.yieldTime = w.maxSleep
		if cfg.Goroutines { // yielding ranks would starve the monitors' goroutines
			w.yieldTime = 0
		}
	}
	return w
}

// now is never 0.
func (w *Waiter) now() time.Duration { return time.Since(w.epoch) + 1 }

// Reset ends a wait. It reports whether Arm had asked the peers to wake this rank.
func (w *Waiter) Reset() (armed bool) {
	armed = w.armedAt != 0
	w.spins, w.spunAt, w.armedAt, w.waited = 0, 0, 0, 0
	return armed
}

// Spin spins or yields, after a round in which nothing moved. It reports false if it is time
// to sleep instead. That is also so while the caller is connecting, which needs other goroutines.
func (w *Waiter) Spin(onSockets, connecting bool) bool {
	mayBusyWait := !w.SleepOnly && !connecting
	if mayBusyWait && !w.coreContended && w.spins < maxSpins {
		w.spins++
		if onSockets {
			w.spins += socketSpins
		}
		return true
	}
	now := w.now()
	if w.spunAt == 0 {
		w.spunAt = now
	}
	w.waited = now - w.spunAt
	if !mayBusyWait || w.waited >= w.yieldTime {
		return false
	}
	w.yields++
	if w.Goroutines || w.yields%1024 == 0 { // seldom otherwise, since it wakes another of the runtime's threads
		runtime.Gosched()
	}
	Yield()
	w.coreContended = w.Oversubscribed || w.now()-now > contendedYield
	return true
}

// Contended reports whether another thread has lately wanted this core, so that spinning may delay the peer.
func (w *Waiter) Contended() bool { return w.coreContended }

// Long reports whether the wait has lasted long enough to ask the watchdog in each round.
func (w *Waiter) Long() bool { return w.waited >= usualYieldTime }

// A Futex is a word of shared memory by which peers wake a rank.
type Futex interface {
	Arm()        // asks them to
	Armed() bool // reports whether that request still stands
}

// Arm asks the peers to wake this rank, and reports whether it may now sleep. If not, it
// must poll once more.
func (w *Waiter) Arm(f Futex) bool {
	if w.armedAt == 0 || !f.Armed() {
		f.Arm()
		w.armedAt = w.now()
		return false
	}
	return w.SleepOnly || w.now()-w.armedAt >= armTime
}

// SleepTime returns how long to sleep. A futex or a socket can end a sleep, but not both, and a
// new connection cannot. For any other wait, the sleeps grow with the time waited, so that they
// add only a fraction to it.
func (w *Waiter) SleepTime(onShm, onSockets, connecting bool) time.Duration {
	if connecting || onSockets == onShm {
		return min(w.waited/8+20*time.Microsecond, usualMaxSleep)
	}
	return w.maxSleep
}
