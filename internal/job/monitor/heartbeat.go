package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// heartbeatInterval is the time between heartbeats, unless Silence is short. Ranks need
// not have the same Silence, so a rank that has none sends heartbeats too.
const heartbeatInterval = time.Second

// redialTime is how long it may take to get a new link, once packets pass again.
const redialTime = 400 * time.Millisecond

// watchNeighbors sends heartbeats when they are due, and reports a neighbor that has sent nothing for too long.
func (m *Monitor) watchNeighbors(now time.Time) {
	if now.Sub(m.peers.heartbeatAt) >= m.betweenHeartbeats() {
		m.peers.heartbeatAt = now
		m.flood(&message{}, nil)
	}
	for rank, c := range m.peers.contacts {
		m.reportIfSilent(rank, m.unheard(c, now))
		m.keepContact(rank, c, now)
	}
}

func (m *Monitor) betweenHeartbeats() time.Duration {
	interval := heartbeatInterval + m.slack
	if m.Silence > 0 {
		return min(interval, m.Silence/5)
	}
	return interval
}

// unheard returns for how long a peer has surely been silent. Around an outage, it is also
// unheard between two heartbeats, and until it is dialed.
func (m *Monitor) unheard(c *contact, now time.Time) time.Duration {
	return m.run.read(now) - c.heardAt - m.betweenHeartbeats() - redialTime
}

// checkUnreachable reports a rank that has answered neither a dial nor any query since.
// There is no link to it, so no missing heartbeat would show that it is silent.
func (m *Monitor) checkUnreachable(silent []int, now time.Time) {
	p := &m.peers
	// If there was no query for a while, no call stalled, and so the rank was not silent.
	interrupted := now.Sub(cmp.Or(m.query.closedAt, m.started)) > 2*(maxQueryInterval+m.slack)
	for rank, since := range p.unreachable {
		if interrupted || !slices.Contains(silent, rank) {
			p.unreachable[rank] = m.run.read(now)
			continue
		}
		m.reportIfSilent(rank, m.run.read(now)-since)
		if !p.dialing[rank] {
			m.dial(rank)
		}
	}
}

// checkStalls reports a data connection that has lost all packets for longer than Silence.
// Heartbeats need not show that, since most pairs of ranks have no control link.
func (m *Monitor) checkStalls() {
	if peers := m.stalledPeers(m.Silence); m.Silence > 0 && len(peers) > 0 {
		m.report(&Symptom{Reason: fault.Silent, Peer: peers[0], Text: "its packets were lost for " + m.Silence.String(), Waited: m.Silence})
	}
}

// stalledPeers returns the ranks to which a data connection has lost all packets for longer than d.
func (m *Monitor) stalledPeers(d time.Duration) []int {
	if m.Stalls == nil {
		return nil
	}
	stalls := m.Stalls()
	maps.DeleteFunc(stalls, func(_ int, length time.Duration) bool { return length <= d })
	return slices.Sorted(maps.Keys(stalls))
}

func (m *Monitor) reportIfSilent(rank int, unheard time.Duration) {
	if m.Silence > 0 && unheard > m.Silence {
		m.report(&Symptom{Reason: fault.Silent, Peer: rank, Text: "silent for " + m.Silence.String(), Waited: m.Silence})
	}
}
