package monitor

import (
	"time"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// loop is the event loop. It runs until the monitor is closed.
func (m *Monitor) loop() {
	var accepted <-chan mesh.Incoming
	if m.Network != nil {
		accepted = m.Network.Accepted()
	}
	defer m.timer.Stop()
	for {
		select {
		case event := <-m.events:
			m.detectPause()
			event()
		case incoming := <-accepted:
			m.detectPause()
			m.onAccepted(incoming)
		case <-m.timer.C:
			m.detectPause()
			m.tick()
		case <-m.ctx.Done():
			for _, l := range m.peers.links {
				l.close()
			}
			return
		}
	}
}

// post has the event loop run a function, unless the monitor is closed first. It is
// for other goroutines.
func (m *Monitor) post(event func()) {
	select {
	case m.events <- event:
	case <-m.ctx.Done():
	}
}

// postAndWait is post, and waits until the function has returned. It returns false if the
// monitor is closed first. The function may then still be running.
func (m *Monitor) postAndWait(event func()) bool {
	done := make(chan struct{})
	m.post(func() {
		event()
		close(done)
	})
	select {
	case <-done:
		return true
	case <-m.ctx.Done():
		return false
	}
}

// poll waits until a condition holds on the event loop, or until the timeout. It is for
// other goroutines.
func (m *Monitor) poll(timeout time.Duration, holds func() bool) {
	for range timeout / minTick {
		var held bool
		if !m.postAndWait(func() { held = holds() }) || held {
			return
		}
		time.Sleep(minTick)
	}
}

const (
	minTick       = 5 * time.Millisecond  // the shortest interval between ticks
	initiatorTick = 20 * time.Millisecond // while this rank waits for responses
)

// maxTick is the longest interval. It grows with the slack, or the ticks of thousands
// of ranks would keep their host's cores busy.
func (m *Monitor) maxTick() time.Duration { return 100*time.Millisecond + m.slack/32 }

// tick does whatever is due, and sets the timer for the next tick.
func (m *Monitor) tick() {
	now := time.Now()
	m.clock.Store(int64(now.Sub(m.started)))
	if m.agreeing() {
		m.tickAgreement(now)
	}
	if m.verdict != nil {
		return
	}
	m.stepRunClock()
	m.dialNeighbors()
	m.keepLifeline(now)
	m.watchNeighbors(now)
	m.sampleWaits(now)
	next := m.watchCalls(now)
	m.advanceQuery(now)
	if m.initiating() {
		next = min(next, initiatorTick)
	}
	m.timer.Reset(next)
}

// A pauseDetector notices when this process has been stopped, or has had no CPU time.
// Its calls make no progress during such a pause, and the other ranks may have reached a
// verdict meanwhile.
type pauseDetector struct {
	lastRun time.Time // of the event loop
	endedAt time.Time // the last pause
}

// minPause is the shortest delay of the event loop that counts as a pause.
const minPause = 500 * time.Millisecond

// detectPause runs before each event. After a pause, it extends the calls' timeouts by its length.
func (m *Monitor) detectPause() {
	now := time.Now()
	delay := now.Sub(m.pause.lastRun) - m.maxTick()
	m.pause.lastRun = now
	if delay <= minPause {
		return
	}
	m.pause.endedAt = now
	for _, r := range m.recorders {
		r.postpone(delay)
	}
}

// justResumed reports whether a pause has only just ended, so that a verdict may be waiting, unread.
func (m *Monitor) justResumed(now time.Time) bool { return now.Sub(m.pause.endedAt) < roundTimeout }
