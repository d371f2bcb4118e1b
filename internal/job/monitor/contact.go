package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A contact is what this rank knows of a peer with which it has had a link, and that has
// not left. A link that fails is no evidence against the peer, and is dialed again. Only
// two things are: that its process closed a link and takes no new one, and silence.
//
// The times are those of the runClock.
type contact struct {
	established bool // as one of its links was
	heardAt     time.Duration
	nextDial    time.Duration
	refused     bool // the last dial was refused, and the peer has not been heard since
	hungUp      bool // the peer closed a link without a goodbye, and none was established since
	hungUpAt    time.Duration
	hasVerdict  bool // it has sent one
}

const (
	// redialInterval is the shortest time between two dials of a peer.
	redialInterval = 20 * time.Millisecond
	// hangUpTimeout is how long a peer that has hung up is dialed. Nothing refuses that
	// dial if the peer's container, and so its address, has gone with it.
	hangUpTimeout = 250 * time.Millisecond
)

// onHeard notes that a message has come on a link.
func (m *Monitor) onHeard(l *link, msg *message) {
	p := &m.peers
	first := !l.established
	l.established = true
	l.heardAt = m.run.read(time.Now())
	c := p.contacts[l.peer]
	if c == nil {
		return
	}
	c.heardAt = l.heardAt
	c.refused = false
	c.hasVerdict = c.hasVerdict || msg.Verdict != nil
	if !first {
		return
	}
	c.established = true
	c.hungUp = false
	delete(p.unreachable, l.peer)
	delete(p.refusing, l.peer)
	for _, old := range p.links {
		if old.peer == l.peer && !old.lifeline && m.stalled(old, l.heardAt) {
			old.reset()
		}
	}
}

// stalled reports whether a link has been quiet for so long that a new one is needed.
// TCP doubles its wait after each lost packet, and so can stay quiet for as long again
// as an outage has lasted.
func (m *Monitor) stalled(l *link, now time.Duration) bool {
	return m.Silence > 0 && now-l.heardAt > m.Silence/2
}

func (m *Monitor) onLinkEnded(l *link, hungUp bool) {
	p := &m.peers
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	if l == p.lifeline {
		p.lifeline, p.lifelineDue = nil, 0
	}
	now := time.Now()
	switch c := p.contacts[l.peer]; {
	case m.leaving || c == nil:
	case c.established:
		if hungUp && l.established && !c.hungUp {
			c.hungUp, c.hungUpAt = true, m.run.read(now)
		}
		m.keepContact(l.peer, c, now)
	case !m.linked(l.peer): // the peer may have left before it knew of the link; another dial will tell
		delete(p.contacts, l.peer)
		delete(p.dialed, l.peer)
	}
}

// linked reports whether there is a link to a rank, other than a lifeline.
func (m *Monitor) linked(rank int) bool {
	return slices.ContainsFunc(m.peers.links, func(l *link) bool { return l.peer == rank && !l.lifeline })
}

// keepContact dials a peer that has no working link, unless it proves to have ended.
func (m *Monitor) keepContact(rank int, c *contact, at time.Time) {
	now := m.run.read(at)
	works := func(l *link) bool { return l.peer == rank && !l.lifeline && !m.stalled(l, now) }
	switch {
	case m.finished() && !m.agreeing() || slices.ContainsFunc(m.peers.links, works):
	case c.hungUp && (c.refused || now-c.hungUpAt > hangUpTimeout+m.slack):
		m.onDeath(rank)
	case !m.peers.dialing[rank] && now >= c.nextDial:
		c.nextDial = now + redialInterval
		m.dial(rank)
	}
}

func (m *Monitor) onDeath(rank int) {
	if m.MayExit {
		m.onExited(nil, []int{rank})
		return
	}
	m.markLost(m.peers.dead, rank)
	m.report(&Symptom{Reason: fault.Died})
	m.advanceQuery(time.Now())
}

// onExited notes ranks that have ended without Close, as MayExit allows. It tells all
// others, since not every neighbor of such a rank sees proof of its end.
func (m *Monitor) onExited(from *link, ranks []int) {
	ranks = slices.DeleteFunc(ranks, func(rank int) bool { return !m.exists(rank) || rank == m.Rank || m.peers.exited[rank] })
	if len(ranks) == 0 {
		return
	}
	m.flood(&message{Exited: ranks}, from)
	for _, r := range m.recorders {
		r.seenAt = time.Now() // a call that those ranks have finished gets time to finish here too
	}
	m.markLost(m.peers.exited, ranks...)
}

// cutOff returns the peers whose link has failed, and has not been replaced.
func (m *Monitor) cutOff() []int {
	var ranks []int
	for rank, c := range m.peers.contacts {
		if c.established && (c.refused || !m.linked(rank)) {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return ranks
}
