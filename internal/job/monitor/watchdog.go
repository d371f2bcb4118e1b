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
	for _, r := range m.recorders {
		age, inCall := r.age(now)
		if !inCall {
			continue
		}
		if m.Timeout > 0 && age >= m.Timeout {
			m.report(&Symptom{Reason: fault.Timeout, Group: r.id, Waited: age})
			continue
		}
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
	for _, r := range m.recorders {
		age, inCall := r.age(now)
		if awaited == "" || !inCall || age < logAfter || now.Sub(r.loggedAt) <= min(age, logEvery) {
			continue
		}
		r.loggedAt = now
		status := r.status(now)
		seq, call := status.Current()
		m.Logger.Warn("waiting for "+awaited, "seq", seq, "call", call, "for", age.Round(time.Second))
	}
}
