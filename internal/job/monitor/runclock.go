package monitor

import (
	"runtime"
	"time"
)

// A runClock measures the time in which this rank was able to hear the others. Every wait
// that can end in calling another rank silent or dead is timed by it. A call's timeout is
// not: a starved rank must still get out of a call, and the flight records show who is late.
//
// Ticks that come on time do not prove that ability. Go runs a goroutine at once when its
// timer fires, but one whose socket is ready queues behind all others, which takes many
// seconds if thousands are busy. So the clock advances only when a goroutine has passed
// through that queue, and by a limited step each time.
type runClock struct {
	total     time.Duration
	steppedAt time.Time
	maxStep   time.Duration
	queued    bool // a goroutine is on its way through the queue

	lost   time.Duration // what was left out during the last period of starvation
	lostAt time.Time     // when that period ended
}

func (c *runClock) read(now time.Time) time.Duration {
	return c.total + min(now.Sub(c.steppedAt), c.maxStep)
}

func (c *runClock) step(now time.Time) {
	if excess := now.Sub(c.steppedAt) - c.maxStep; excess > 0 {
		if c.steppedAt.Sub(c.lostAt) > initiatorTimeout {
			c.lost = 0
		}
		c.lost += excess
		c.lostAt = now
	}
	c.total = c.read(now)
	c.steppedAt = now
}

// recentlyLost returns for how long this rank was stopped or starved, if a query that is
// under way now may be about that.
func (c *runClock) recentlyLost(now time.Time) time.Duration {
	stepped := *c
	stepped.step(now)
	if now.Sub(stepped.lostAt) > initiatorTimeout {
		return 0
	}
	return stepped.lost
}

// stepRunClock has the clock advance once the goroutines that are ready now have run.
func (m *Monitor) stepRunClock() {
	if m.run.queued {
		return
	}
	m.run.queued = true
	m.workers.Go(func() {
		runtime.Gosched()
		m.post(func() {
			m.run.queued = false
			m.run.step(time.Now())
		})
	})
}

// awaitStep is the most that a stop or starvation takes from the timeout of await.
const awaitStep = 100 * time.Millisecond

// await waits for either of two signals, and returns how much of the timeout is left.
// It counts time as a runClock does, and is for goroutines other than the event loop.
func await(signal, other <-chan struct{}, timeout time.Duration) time.Duration {
	for ; timeout > 0; timeout -= awaitStep {
		select {
		case <-signal:
			return timeout
		case <-other:
			return timeout
		case <-time.After(awaitStep):
			runtime.Gosched()
		}
	}
	return 0
}
