package cpu

import (
	"runtime"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A rank that cannot go on first spins, since a peer on another core answers
// within a microsecond. Then it yields, since the peer may need this core. Then it sleeps.
const (
	maxSpins       = 256                   // rounds of polling shared memory
	socketSpins    = 32                    // a round with a system call counts as so many more
	usualYieldTime = time.Millisecond      // how long it yields before it sleeps
	usualMaxSleep  = 20 * time.Millisecond // between two checks of the watchdog
	armTime        = 5 * time.Microsecond  // see shm.Endpoint.Arm
	// A yield that takes this long has let another thread run, so the core is contended.
	contendedYield = 5 * time.Microsecond
)

// maxUsualRanks is the most oversubscribed ranks for which the usual times hold. With more,
// it takes longer than usualYieldTime until each has had a core, and their waking up
// alone would keep the cores busy. So both times grow with the number of ranks.
const maxUsualRanks = 16

// A waiter is the state of the progress loop.
type waiter struct {
	yieldTime, maxSleep time.Duration

	watchdog      coll.Watchdog
	epoch         time.Time
	coreContended bool // another thread wants this core, so spinning may delay the peer
	rounds        uint // counts up, for what is done only now and then

	// The rest is about the wait in progress.
	spins                      int
	spunAt                     time.Duration // when spinning ended; 0 before that
	armedAt                    time.Duration // when local peers were asked to wake this rank; 0 before that
	reported                   bool          // the watchdog has a list of the blocked transfers
	blockedSends, blockedRecvs []int         // the peers on that list
}

func newWaiter(cfg *Config) waiter {
	w := waiter{yieldTime: usualYieldTime, maxSleep: usualMaxSleep, epoch: time.Now()}
	if ranks := len(cfg.Members); cfg.Oversubscribed && ranks > maxUsualRanks {
		w.maxSleep = min(usualMaxSleep*time.Duration(ranks)/maxUsualRanks, 500*time.Millisecond)
		w.yieldTime = w.maxSleep
		if cfg.Goroutines { // yielding ranks would starve the monitors' goroutines
			w.yieldTime = 0
		}
	}
	return w
}

// now is never 0.
func (w *waiter) now() time.Duration { return time.Since(w.epoch) + 1 }

// progressUntil is the progress loop. In each round it moves the sends and receives, and
// calls poll, which must not wait. It returns once poll reports that it is done.
func (b *Backend) progressUntil(poll func() (done, moved bool, err error)) error {
	for {
		b.tcp.NewRound()
		if b.shm != nil {
			b.shm.NewRound()
		}
		var transfersMoved bool
		var err error
		if len(b.transfers) > 0 {
			if transfersMoved, err = b.progressTransfers(); err != nil {
				return err
			}
		}
		done, moved, err := poll()
		switch {
		case err != nil:
		case done || moved || transfersMoved:
			b.spins = 0
			if b.spunAt != 0 {
				b.endWait()
			}
			if done {
				return nil
			}
			b.rounds++
			if b.rounds%64 == 0 {
				err = b.watchdog.Err()
			}
		default:
			err = b.idle()
		}
		if err != nil {
			return err
		}
	}
}

func (b *Backend) endWait() {
	if b.armedAt != 0 {
		b.shm.Disarm()
	}
	b.spunAt, b.armedAt = 0, 0
	if b.reported {
		b.watchdog.Blocked(nil, nil)
		b.reported = false
	}
}

// idle spins, yields or sleeps, after a round in which nothing moved.
func (b *Backend) idle() error {
	onSockets, connecting := b.tcp.Blocked()
	mayBusyWait := b.Mesh != nil && !connecting // under synctest, that would stop the clock
	if mayBusyWait && !b.coreContended && b.spins < maxSpins {
		b.spins++
		if onSockets {
			b.spins += socketSpins
		}
		return nil
	}
	now := b.now()
	if b.spunAt == 0 {
		b.spunAt = now
	}
	waited := now - b.spunAt
	if mayBusyWait && waited < b.yieldTime {
		b.rounds++
		if b.Goroutines || b.rounds%1024 == 0 { // seldom otherwise, since it wakes another of the runtime's threads
			runtime.Gosched()
		}
		Yield()
		b.coreContended = b.Oversubscribed || b.now()-now > contendedYield
		if waited >= usualYieldTime {
			return b.watchdog.Err()
		}
		return nil
	}
	onShm := b.shm != nil && b.shm.Blocked()
	if onShm {
		if b.armedAt == 0 || !b.shm.Armed() {
			b.shm.Arm()
			b.armedAt = now
			return nil
		}
		if mayBusyWait && now-b.armedAt < armTime {
			return nil
		}
	}
	return b.sleep(waited, onShm, onSockets, connecting)
}

func (b *Backend) sleep(waited time.Duration, onShm, onSockets, connecting bool) error {
	if len(b.transfers) > 0 {
		b.blockedSends, b.blockedRecvs = b.blockedSends[:0], b.blockedRecvs[:0]
		for _, t := range b.transfers {
			if t.isRecv() {
				b.blockedRecvs = append(b.blockedRecvs, t.link.rank)
			} else {
				b.blockedSends = append(b.blockedSends, t.link.rank)
			}
		}
		b.watchdog.Blocked(b.blockedSends, b.blockedRecvs)
		b.reported = true
	}
	if err := b.watchdog.Err(); err != nil {
		return err
	}
	// A futex or a socket can end a sleep, but not both, and a new connection cannot. For any
	// other wait, the sleeps grow with the time waited, so that they add only a fraction to it.
	timeout := b.maxSleep
	if connecting || onSockets == onShm {
		timeout = min(waited/8+20*time.Microsecond, usualMaxSleep)
	}
	switch {
	case connecting || !onSockets && !onShm:
		time.Sleep(timeout)
	case onSockets:
		b.tcp.Sleep(timeout)
	default:
		b.shm.Sleep(timeout)
	}
	return nil
}
