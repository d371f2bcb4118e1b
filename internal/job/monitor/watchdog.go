package monitor

import (
	"time"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// maxQueryInterval is the longest time between two routine queries about a stalled call.
const maxQueryInterval = 4 * time.Second

// watchCalls enforces the timeout, and starts routine queries about calls that wait.
// It returns how soon it must run again.
func (m *Monitor) watchCalls(now time.Time) time.Duration {
	next := m.maxTick()
	if m.Timeout > 0 {
		next = min(next, max(m.Timeout/8, minTick))
	}
	m.wasActive, m.active = m.active, false
	for _, r := range m.recorders {
		age, inCall := r.age(now)
		if !inCall {
			age = 0
		}
		if timeout := r.currentTimeout(); timeout > 0 && age >= timeout {
			m.report(&Symptom{Reason: fault.Timeout, Group: r.id, Waited: age})
			continue
		}
		posted := r.postedWaits(now)
		if posted.TimedOut {
			m.report(&Symptom{Reason: fault.Timeout, Group: r.id})
			continue
		}
		if !inCall && !posted.Waiting {
			continue
		}
		age = max(age, posted.Longest)
		confirming := r.confirming()
		stalled := age >= blame.StallAfter+m.slack
		if m.TimeoutOnly || !confirming && !stalled {
			continue
		}
		// The longer a call has lasted, the less often it is looked into.
		interval := min(max(age/4, blame.StallAfter), maxQueryInterval) + m.slack
		if confirming { // Close cannot return until a query has succeeded
			interval = min(interval, age/4+m.slack/16)
			next = min(next, max(interval, minTick))
		}
		if len(m.suspects) > 0 {
			interval = min(interval, 2*m.maxTick())
		}
		if !m.query.Fatal && !m.queryActive(now) && now.Sub(m.query.closedAt) >= interval {
			m.initiate(routine)
		}
	}
	return next
}

// How long a call waits before the log says for whom, and how often the log repeats that.
const (
	logAfter = 2 * time.Second
	logEvery = 30 * time.Second
)

// logWaits tells the log which ranks hold up this rank's stalled calls.
func (m *Monitor) logWaits(awaited string, now time.Time) {
	if awaited == "" {
		return
	}
	for _, r := range m.recorders {
		status := r.status(now)
		for _, wait := range status.Waits() {
			if wait.Age >= logAfter && now.Sub(r.loggedAt) > min(wait.Age, logEvery) {
				r.loggedAt = now
				seq, call := wait.Current()
				m.Logger.Warn("waiting for "+awaited, "seq", seq, "call", call, "for", wait.Age.Round(time.Second))
			}
		}
	}
}
