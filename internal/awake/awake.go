// Package awake measures time without the periods in which this process was suspended,
// as by SIGSTOP or a frozen cgroup. A scheduler suspends all processes of a job together,
// and once they continue, none must blame another for that time.
//
// No clock of the kernel leaves those periods out. So a timer ticks, and a tick that
// comes far too late marks one.
package awake

import (
	"sync"
	"time"
)

const (
	tickInterval = 100 * time.Millisecond
	minPause     = 500 * time.Millisecond // between two ticks; anything shorter counts as running
	maxPauses    = 1024                   // that are remembered
)

// A pause is a period in which the process did not run.
type pause struct{ from, to time.Time }

// A history is the process's pauses, oldest first.
type history struct {
	mu     sync.Mutex
	seen   time.Time // when it last ran
	pauses []pause
	paused time.Duration // in all
}

// since notes that the process runs now, and returns for how long it has run since t.
func (h *history) since(t, now time.Time) time.Duration {
	if now.Sub(h.seen) >= minPause {
		h.pauses = append(h.pauses[max(0, len(h.pauses)+1-maxPauses):], pause{h.seen, now})
		h.paused += now.Sub(h.seen)
	}
	h.seen = now
	ran := now.Sub(t)
	for i := len(h.pauses) - 1; i >= 0 && h.pauses[i].to.After(t); i-- {
		p := h.pauses[i]
		ran -= min(p.to.Sub(p.from), p.to.Sub(t))
	}
	return ran
}

// process returns this process's history, which begins with the first call.
var process = sync.OnceValue(func() *history {
	h := &history{seen: time.Now()}
	var tick func()
	tick = func() {
		h.sinceNow(time.Now())
		time.AfterFunc(tickInterval, tick)
	}
	tick()
	return h
})

func (h *history) sinceNow(t time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.since(t, time.Now())
}

// pausedSoFar notes that the process runs now, and returns the length of all its pauses.
func (h *history) pausedSoFar() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.since(now, now)
	return h.paused
}

func (h *history) now() time.Time {
	now := time.Now() // first, so that a pause between these lines cannot put the clock ahead
	return now.Add(-h.pausedSoFar())
}

// Now reads a clock that stands still during pauses. Compare its times only with each other.
func Now() time.Time { return process().now() }

// Since is time.Since without the pauses. It knows those after the first call of Since, Now or a timer.
func Since(t time.Time) time.Duration { return process().sinceNow(t) }

// After is time.After without the pauses.
func After(d time.Duration) <-chan time.Time {
	c := make(chan time.Time, 1)
	AfterFunc(d, func() { c <- time.Now() })
	return c
}

// AfterFunc calls f once the process has run for d, unless stop is called before.
func AfterFunc(d time.Duration, f func()) (stop func()) {
	process()
	began := time.Now()
	var mu sync.Mutex
	var timer *time.Timer // nil once it is stopped
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(d, func() {
		mu.Lock()
		defer mu.Unlock()
		switch left := d - Since(began); {
		case timer == nil:
		case left > 0:
			timer.Reset(left)
		default:
			go f()
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
		}
	}
}
