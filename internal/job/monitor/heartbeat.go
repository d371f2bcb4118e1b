package monitor

import (
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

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
