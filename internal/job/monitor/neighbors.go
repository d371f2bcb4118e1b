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
	heartbeatAt time.Time // when the last heartbeats were sent

	dialed      rankSet           // a dial has begun, and is not to be repeated
	dialing     rankSet           // that dial is still under way
	unreachable map[int]time.Time // when a dial began that failed
	dead        rankSet           // a link ended without a goodbye
	gone        rankSet           // they said goodbye, or no longer listen

	ready   chan struct{} // is closed once the first dials are over, and their links established
	isReady bool
}

func newPeers(size int) peers {
	return peers{
		distances: mesh.NeighborDistances(size), ready: make(chan struct{}),
		dialed: rankSet{}, dialing: rankSet{}, unreachable: map[int]time.Time{}, dead: rankSet{}, gone: rankSet{},
	}
}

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
		if _, unreachable := p.unreachable[rank]; !unreachable && !p.gone[rank] && !p.dead[rank] {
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
		unestablished := func(l *link) bool { return l.peer == rank && !l.established }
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

// dial connects to a rank in the background.
func (m *Monitor) dial(rank int) {
	m.peers.dialed[rank], m.peers.dialing[rank] = true, true
	began := time.Now()
	m.workers.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, dialTimeout+m.slack)
		defer cancel()
		conn, err := m.Network.DialControl(ctx, rank)
		handled := m.postAndWait(func() { m.onDialed(rank, began, conn, err) })
		if !handled && err == nil {
			conn.Close()
		}
	})
}

func (m *Monitor) onDialed(rank int, began time.Time, conn net.Conn, err error) {
	delete(m.peers.dialing, rank)
	switch {
	case err == nil:
		m.addLink(rank, conn)
	case errors.Is(err, mesh.ErrGone):
		m.markLost(m.peers.gone, rank)
	default:
		if mesh.IsLocal(err) && !m.peers.isReady {
			m.reportOwnError(err)
		}
		m.peers.unreachable[rank] = began
	}
	m.dialNeighbors()
}

func (m *Monitor) onAccepted(incoming mesh.Incoming) {
	if incoming.Err != nil {
		m.reportOwnError(incoming.Err)
		return
	}
	m.addLink(incoming.Peer, incoming.Conn)
	aboutPeer := m.symptom != nil && m.symptom.Reason == fault.LinkBroken && m.symptom.Peer == incoming.Peer
	if now := time.Now(); aboutPeer && !m.finished() && m.queryActive(now) {
		m.respond(now) // the connection may explain the symptom
	}
}

func (m *Monitor) reportOwnError(err error) {
	m.report(&Symptom{Reason: fault.Failed, Text: err.Error(), Cause: err})
}

// addLink starts a link, and tells the new neighbor what it has missed.
func (m *Monitor) addLink(peer int, conn net.Conn) {
	if m.leaving {
		conn.Close()
		return
	}
	l := newLink(peer, conn)
	m.peers.links = append(m.peers.links, l)
	m.workers.Go(l.writeLoop)
	m.workers.Go(func() {
		l.readLoop(func(line []byte) { m.post(func() { m.onLine(l, line) }) })
		m.post(func() { m.onLinkEnded(l) })
	})
	l.send(encode(&message{})) // a first heartbeat, which establishes the link
	if m.verdict != nil {
		l.send(encode(&message{Verdict: m.verdict}))
	} else if m.queryActive(time.Now()) {
		l.send(encode(&message{Request: &m.query.request}))
	}
}

func (m *Monitor) onLinkEnded(l *link) {
	l.close()
	m.peers.links = slices.DeleteFunc(m.peers.links, func(other *link) bool { return other == l })
	switch {
	case m.finished() || l.saidGoodbye:
	case !l.established: // the peer may have left before it knew of the link; another dial will tell
		delete(m.peers.dialed, l.peer)
	default:
		m.markLost(m.peers.dead, l.peer)
		m.report(&Symptom{Reason: fault.Died})
		m.advanceQuery(time.Now())
	}
}

func (m *Monitor) onGoodbye(from *link, g *goodbye) {
	from.saidGoodbye = true
	from.close()
	m.noteClosed(g.Closed...)
	gone := []int{from.peer}
	if g.Gone.Valid(m.size) {
		gone = append(gone, g.Gone.Ranks()...)
	}
	m.markLost(m.peers.gone, gone...)
}

// markLost adds ranks to the dead or to the gone. If a query is active, its initiator is told.
func (m *Monitor) markLost(set rankSet, ranks ...int) {
	before := len(set)
	for _, rank := range ranks {
		if rank != m.Rank {
			set[rank] = true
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
