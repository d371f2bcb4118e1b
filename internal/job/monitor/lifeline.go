package monitor

import (
	"math"
	"net"
	"time"
)

// A lifeline is a link that is idle until a verdict or a goodbye. Each rank dials one, to
// the next rank.
//
// When a process ends, its kernel closes its connections, which no firewall does. But it
// resets those that hold unread data, which looks the same as a firewall. A rank that was
// stopped before it was killed has unread heartbeats on all other links. So only the
// lifeline is sure to show that it has died.

// keepLifeline dials this rank's lifeline, if it has none.
func (m *Monitor) keepLifeline(now time.Time) {
	p := &m.peers
	if m.run.read(now) < p.lifelineDue || m.leaving || m.TimeoutOnly {
		return
	}
	for i := range p.distances {
		if rank, ok := m.neighbor(i); ok {
			p.lifelineDue = math.MaxInt64
			m.connect(rank, func(conn net.Conn, err error) { m.onLifelineDialed(rank, conn, err) })
			return
		}
	}
}

func (m *Monitor) onLifelineDialed(rank int, conn net.Conn, err error) {
	if err != nil { // the dials of other links show what that means
		m.peers.lifelineDue = m.run.read(time.Now()) + lifelineRetry
		return
	}
	m.peers.lifeline = m.addLink(rank, conn, &message{Lifeline: true})
}

// lifelineRetry is the wait after a lifeline could not be dialed.
const lifelineRetry = time.Second
