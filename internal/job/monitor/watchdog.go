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

// heartbeatInterval is the time between heartbeats, unless Silence is short. Ranks need
// not have the same Silence, so a rank that has none sends heartbeats too.
const heartbeatInterval = time.Second

// watchNeighbors sends heartbeats when they are due, and reports a neighbor that has sent nothing for too long.
func (m *Monitor) watchNeighbors(now time.Time) {
	interval := heartbeatInterval + m.slack
	if m.Silence > 0 {
		interval = min(interval, m.Silence/5)
	}
	if now.Sub(m.peers.heartbeatAt) >= interval {
		m.peers.heartbeatAt = now
		m.flood(&message{}, nil)
	}
	for _, l := range m.peers.links {
		m.reportIfSilent(l.peer, now.Sub(l.heardAt))
	}
}

// checkUnreachable reports a rank that has answered neither a dial nor a query. There
// is no link to it, so no missing heartbeat would show that it is silent.
func (m *Monitor) checkUnreachable(silent []int, now time.Time) {
	for _, rank := range silent {
		if since, ok := m.peers.unreachable[rank]; ok {
			m.reportIfSilent(rank, now.Sub(since))
		}
	}
}

func (m *Monitor) reportIfSilent(rank int, unheard time.Duration) {
	if m.Silence > 0 && unheard > m.Silence {
		m.report(&Symptom{Reason: fault.Silent, Peer: rank, Text: "silent for " + m.Silence.String()})
	}
}
