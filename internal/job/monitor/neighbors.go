package monitor

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// peers is one rank's control links, and what it has learned from them about other ranks.
type peers struct {
	distances   []int // how many ranks ahead of this one its neighbors should be, ascending
	links       []*link
	contacts    map[int]*contact
	heartbeatAt time.Time     // when the last heartbeats were sent
	lifeline    *link         // the one that this rank has dialed
	lifelineDue time.Duration // when it is to be dialed, on the runClock

	dialed      rankSet               // a first dial has begun, and is not to be repeated
	dialing     rankSet               // a dial is under way
	unreachable map[int]time.Duration // the first dial failed; since when the rank is not heard, on the runClock

	dead, exited, gone, refusing rankSet // as in a blame.Status

	ready   chan struct{} // is closed once the first dials are over, and their links established
	isReady bool
}

func newPeers(size int) peers {
	return peers{
		distances: mesh.NeighborDistances(size), ready: make(chan struct{}),
		contacts: map[int]*contact{}, dialed: rankSet{}, dialing: rankSet{}, unreachable: map[int]time.Duration{},
		dead: rankSet{}, exited: rankSet{}, gone: rankSet{}, refusing: rankSet{},
	}
}

// ended reports whether a rank is sure to be out of the job.
func (p *peers) ended(rank int) bool { return p.dead[rank] || p.exited[rank] || p.gone[rank] }

type rankSet map[int]bool

func (s rankSet) sorted() []int        { return slices.Sorted(maps.Keys(s)) }
func (s rankSet) ranges() blame.Ranges { return blame.RangesOf(s.sorted()) }

// neighbor returns the rank to link to for distances[i]. If the rank at that distance is
// lost, the next one takes its place, up to the next distance. If all are, ok is false.
func (m *Monitor) neighbor(i int) (rank int, ok bool) {
	p := &m.peers
	end := min(2*p.distances[i], m.size)
	if i+1 < len(p.distances) {
		end = p.distances[i+1]
	}
	for distance := p.distances[i]; distance < end; distance++ {
		rank = (m.Rank + distance) % m.size
		if _, unreachable := p.unreachable[rank]; !unreachable && !p.refusing[rank] && !p.ended(rank) {
			return rank, true
		}
	}
	return 0, false
}

// dialNeighbors dials the neighbors that have not been dialed yet, and notes when the first links are up.
func (m *Monitor) dialNeighbors() {
	p := &m.peers
	pending := false
	for i := range p.distances {
		rank, ok := m.neighbor(i)
		if !ok || m.leaving || m.TimeoutOnly {
			continue
		}
		if !p.dialed[rank] {
			m.dial(rank)
		}
		// Start also waits until the links are established. Before that, the end of a link
		// does not prove a death, which would then be noticed only when a call stalls.
		unestablished := func(l *link) bool { return l.peer == rank && !l.lifeline && !l.established }
		pending = pending || p.dialing[rank] || slices.ContainsFunc(p.links, unestablished)
	}
	if !pending && !p.isReady {
		p.isReady = true
		close(p.ready)
	}
}

// maxExtraDials is how many silent ranks an initiator dials in one round.
const maxExtraDials = 16

// dialSilent dials ranks that have not responded to this rank's query. They may be
// healthy, and only cut off because their neighbors are frozen or unreachable.
func (m *Monitor) dialSilent() {
	e := m.query.evidence
	ranks := slices.DeleteFunc(e.SilentRanks(), func(rank int) bool { return rank == m.Rank || m.peers.dialed[rank] || e.Dead(rank) })
	for _, rank := range ranks[:min(len(ranks), maxExtraDials)] {
		m.dial(rank)
	}
}

// dialTimeout is how long a rank is dialed before it counts as unreachable.
const dialTimeout = 5 * time.Second

// connect dials a rank in the background, and has the event loop handle the outcome.
func (m *Monitor) connect(rank int, handle func(net.Conn, error)) {
	m.workers.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, dialTimeout+m.slack)
		defer cancel()
		conn, err := m.Network.DialControl(ctx, rank)
		handled := m.postAndWait(func() { handle(conn, err) })
		if !handled && err == nil {
			conn.Close()
		}
	})
}

// dial begins to make a link.
func (m *Monitor) dial(rank int) {
	m.peers.dialed[rank], m.peers.dialing[rank] = true, true
	began := m.run.read(time.Now())
	m.connect(rank, func(conn net.Conn, err error) { m.onDialed(rank, began, conn, err) })
}

func (m *Monitor) onDialed(rank int, began time.Duration, conn net.Conn, err error) {
	p := &m.peers
	delete(p.dialing, rank)
	refused := errors.Is(err, mesh.ErrGone)
	_, failedBefore := p.unreachable[rank]
	switch c := p.contacts[rank]; {
	case err == nil:
		m.addLink(rank, conn, &message{})
	case mesh.IsLocal(err) && !p.isReady:
		m.reportOwnError(err)
		p.unreachable[rank] = began
	case c != nil && c.established:
		c.refused = c.refused || refused
		m.keepContact(rank, c, time.Now())
	case refused:
		m.markRefusing(rank)
	case !failedBefore:
		p.unreachable[rank] = began
	}
	m.dialNeighbors()
}

func (m *Monitor) onAccepted(incoming mesh.Incoming) {
	if incoming.Err != nil {
		m.reportOwnError(incoming.Err)
		return
	}
	m.addLink(incoming.Peer, incoming.Conn, &message{})
	aboutPeer := m.symptom != nil && m.symptom.Reason == fault.LinkBroken && m.symptom.Peer == incoming.Peer
	if now := time.Now(); aboutPeer && !m.finished() && m.queryActive(now) {
		m.respond(now) // the connection may explain the symptom
	}
}

func (m *Monitor) reportOwnError(err error) {
	m.report(&Symptom{Reason: fault.Failed, Text: err.Error(), Cause: err})
}

// addLink starts a link. Its first message establishes it: that is what the new neighbor
// has missed, or else first.
func (m *Monitor) addLink(peer int, conn net.Conn, first *message) *link {
	p := &m.peers
	now := time.Now()
	l := newLink(peer, conn, m.run.read(now))
	l.lifeline = first.Lifeline
	p.links = append(p.links, l)
	if p.contacts[peer] == nil && !p.ended(peer) {
		p.contacts[peer] = &contact{heardAt: l.heardAt}
	}
	m.workers.Go(func() {
		hungUp := l.run(func(line []byte) { m.post(func() { m.onLine(l, line) }) })
		m.post(func() { m.onLinkEnded(l, hungUp) })
	})
	switch {
	case m.verdict != nil:
		l.send(encode(&message{Verdict: m.verdict, Shrink: m.shrinkState()}))
	case m.leaving:
		l.send(encode(m.goodbye()))
	case m.queryActive(now) && !l.lifeline:
		l.send(encode(&message{Request: &m.query.request}))
	default:
		l.send(encode(first))
	}
	return l
}

func (m *Monitor) goodbye() *message {
	p := &m.peers
	return &message{Goodbye: &goodbye{Gone: p.gone.ranges(), Exited: p.exited.ranges(), Refusing: p.refusing.ranges(), Closed: m.closed}}
}

func (m *Monitor) onGoodbye(from *link, g *goodbye) {
	from.close()
	m.noteClosed(g.Closed...)
	ranksIn := func(r blame.Ranges) []int {
		if !r.Valid(m.size) {
			return nil
		}
		return r.Ranks()
	}
	m.onExited(from, ranksIn(g.Exited))
	m.markRefusing(ranksIn(g.Refusing)...)
	m.markLost(m.peers.gone, append(ranksIn(g.Gone), from.peer)...)
}

// markRefusing notes ranks that refuse dials, except those that this rank knows more of.
func (m *Monitor) markRefusing(ranks ...int) {
	known := func(rank int) bool {
		c := m.peers.contacts[rank]
		return c != nil && c.established || m.peers.ended(rank)
	}
	m.markLost(m.peers.refusing, slices.DeleteFunc(ranks, known)...)
}

// markLost adds ranks to a set of those that are no longer watched. If a query is active,
// its initiator is told.
func (m *Monitor) markLost(set rankSet, ranks ...int) {
	before := len(set)
	for _, rank := range ranks {
		if rank != m.Rank {
			set[rank] = true
		}
		if m.peers.ended(rank) {
			delete(m.peers.contacts, rank)
		}
	}
	if now := time.Now(); len(set) > before && m.queryActive(now) {
		m.respond(now)
		m.dialNeighbors()
	}
}

// downInterface returns the name of a network interface that a link uses and that is down, or "".
func (m *Monitor) downInterface() string {
	checked := map[string]bool{}
	for _, l := range m.peers.links {
		if ip, _, _ := net.SplitHostPort(l.conn.LocalAddr().String()); !checked[ip] {
			if name := mesh.DownInterface(l.conn); name != "" {
				return name
			}
			checked[ip] = true
		}
	}
	return ""
}
