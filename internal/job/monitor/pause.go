package monitor

import "time"

// A process that is stopped, or starved, hears nothing meanwhile. That is no
// evidence against the others, and they may have reached a verdict without it.

// shortestPause is the least that counts as one.
const shortestPause = 500 * time.Millisecond

// wake notes that the loop is running, and makes up for a pause before that.
func (r *Monitor) wake() {
	now := time.Now()
	pause := now.Sub(r.awakeAt) - r.slowTick()
	if r.awakeAt = now; pause <= shortestPause {
		return
	}
	r.pause, r.resumedAt = pause, now
	for _, l := range r.links {
		l.heardAt = l.heardAt.Add(pause)
	}
	for _, l := range r.ledgers {
		l.seenAt = l.seenAt.Add(pause)
	}
	r.askedAt = r.askedAt.Add(pause)
}

// A lull is the time since an origin last had news. It counts only while the
// origin itself gets its ticks: on a busy host, the answers wait as long for a core.
type lull struct {
	length time.Duration
	at     time.Time // when it was last read
}

func (l *lull) read(now time.Time) time.Duration {
	l.length, l.at = l.length+min(now.Sub(l.at), 2*askingTick), now
	return l.length
}

// catchingUp reports whether a verdict may be waiting, unread, after a pause.
func (r *Monitor) catchingUp(now time.Time) bool { return now.Sub(r.resumedAt) < roundTime }

// recentPause returns the length of a pause that a survey may be about, or 0.
func (r *Monitor) recentPause(now time.Time) time.Duration {
	if now.Sub(r.resumedAt) > abandonTime {
		return 0
	}
	return r.pause
}
