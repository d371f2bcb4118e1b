package cpu

import (
	"runtime"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A rank that cannot go on first spins, since a peer on another core answers
// within a microsecond; then yields, since the peer may need this core; and
// then sleeps.
const (
	spinRounds  = 256                   // of polling shared memory
	socketRound = 32                    // a round with a system call counts as so many
	yieldFor    = time.Millisecond      // then sleep
	armFor      = 5 * time.Microsecond  // see shm.Port.Arm
	longestNap  = 20 * time.Millisecond // between two looks at the watch
	// A yield that takes this long let another thread run, so the core is wanted.
	wantedYield = 5 * time.Microsecond
)

// throng is the most ranks on a crowded host for which those times hold. With
// more, one turn of all takes longer than yieldFor, and their naps alone would
// keep the cores busy; so both grow with their number.
const throng = 16

// pace returns how long to yield, and the longest nap.
func pace(cfg *Config) (yield, nap time.Duration) {
	ranks := time.Duration(len(cfg.Members))
	if !cfg.Oversubscribed || ranks <= throng {
		return yieldFor, longestNap
	}
	nap = min(longestNap*ranks/throng, 500*time.Millisecond)
	if cfg.Goroutines { // which would take their turns from the rosters
		return 0, nap
	}
	return nap, nap
}

type waiter struct {
	yieldFor, longestNap time.Duration // see pace

	watch  coll.Watchdog
	epoch  time.Time
	wanted bool // another thread wants this core, so spinning may delay the peer
	rounds uint // in all; it paces the looks at the watch

	spins   int
	since   time.Duration // when spinning ended; 0 before
	armedAt time.Duration // 0 while peers need not ring
	blocked bool          // the watch holds a list of peers
}

func (w *waiter) now() time.Duration { return time.Since(w.epoch) + 1 }

// until repeats a step that never waits until it is done, and keeps sends and
// receives moving meanwhile.
func (b *Backend) until(step func() (done, moved bool, err error)) error {
	for {
		if b.net.Forget(); b.port != nil {
			b.port.Forget()
		}
		var pairsMoved bool
		var err error
		if len(b.transfers) > 0 {
			if pairsMoved, err = b.pumpPairs(); err != nil {
				return err
			}
		}
		done, moved, err := step()
		if err != nil {
			return err
		}
		if done || moved || pairsMoved {
			if b.spins = 0; b.since != 0 {
				b.wakeUp()
			}
			if done {
				return nil
			}
			if b.rounds++; b.rounds%64 == 0 {
				err = b.watch.Err()
			}
		} else {
			err = b.idle()
		}
		if err != nil {
			return err
		}
	}
}

func (b *Backend) wakeUp() {
	if b.armedAt != 0 {
		b.port.Disarm()
	}
	if b.blocked {
		b.watch.Blocked(nil, nil)
	}
	b.since, b.armedAt, b.blocked = 0, 0, false
}

// idle passes some time after a round in which nothing moved.
func (b *Backend) idle() error {
	sockets, connecting := b.net.Stuck()
	restless := b.Mesh != nil && !connecting
	if restless && !b.wanted && b.spins < spinRounds {
		if b.spins++; sockets {
			b.spins += socketRound
		}
		return nil
	}
	now := b.now()
	if b.since == 0 {
		b.since = now
	}
	waited := now - b.since
	if restless && waited < b.yieldFor {
		if b.yield(now); waited >= yieldFor {
			return b.watch.Err()
		}
		return nil
	}
	shared := b.port != nil && b.port.Stuck()
	if shared {
		if b.armedAt == 0 || !b.port.Armed() {
			b.port.Arm()
			b.armedAt = now
			return nil
		}
		if restless && now-b.armedAt < armFor {
			return nil
		}
	}
	return b.sleep(waited, shared, sockets, connecting)
}

func (b *Backend) yield(now time.Duration) {
	// Gosched wakes another of the runtime's threads, so it is used sparingly
	// unless the peer is a goroutine.
	if b.rounds++; b.Goroutines || b.rounds%1024 == 0 {
		runtime.Gosched()
	}
	Yield()
	b.wanted = b.Oversubscribed || b.now()-now > wantedYield
}

func (b *Backend) sleep(waited time.Duration, shared, sockets, connecting bool) error {
	if len(b.transfers) > 0 {
		b.reportBlocked()
		b.blocked = true
	}
	if err := b.watch.Err(); err != nil {
		return err
	}
	// Only one kind of event can end a sleep. If several are awaited, naps grow
	// with the wait, so that they add a fraction to it.
	nap := b.longestNap
	if connecting || sockets == shared {
		nap = min(waited/8+20*time.Microsecond, longestNap)
	}
	switch {
	case connecting || !sockets && !shared:
		time.Sleep(nap)
	case sockets:
		b.net.Sleep(int64(nap))
	default:
		b.port.Sleep(int64(nap))
	}
	return nil
}
