package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An overlay is one rank's control links, and what they have told it.
type overlay struct {
	distances []int
	links     []*link
	dialed    map[int]bool      // true while the dial is under way
	shunned   map[int]time.Time // could not be reached since then, so the next rank stands in
	dead      map[int]bool
	gone      map[int]bool
	linked    chan struct{} // closed once the first dials are over, and their links greeted
	isUp      bool
	beatAt    time.Time
	leaving   bool
}

func newOverlay(size int) overlay {
	return overlay{
		dialed: map[int]bool{}, shunned: map[int]time.Time{}, dead: map[int]bool{}, gone: map[int]bool{},
		distances: mesh.NeighborDistances(size), linked: make(chan struct{}),
	}
}

func keys(set map[int]bool) []int { return slices.Sorted(maps.Keys(set)) }

// dialPatience is how long a rank is dialled before the next stands in for it.
const dialPatience = 5 * time.Second

// repair dials, for each distance, the first rank still there that is at
// least so many places ahead.
func (r *Monitor) repair() {
	waiting := false
	for i := 0; i < len(r.distances) && !r.leaving && !r.TimeoutOnly; i++ {
		next := min(2*r.distances[i], r.size)
		if i+1 < len(r.distances) {
			next = r.distances[i+1]
		}
		for d := r.distances[i]; d < next; d++ {
			peer := (r.Rank + d) % r.size
			if _, shunned := r.shunned[peer]; shunned || r.gone[peer] || r.dead[peer] {
				continue
			}
			if _, tried := r.dialed[peer]; !tried {
				r.dial(peer)
			}
			waiting = waiting || r.dialed[peer] || !r.isUp && r.awaitsGreeting(peer)
			break
		}
	}
	if !waiting && !r.isUp {
		r.isUp = true
		close(r.linked)
	}
}

// awaitsGreeting reports whether a link to a rank has yet to be heard from. Until
// then its end would not prove a death, and only a stall would bring that to light.
func (r *Monitor) awaitsGreeting(peer int) bool {
	return slices.ContainsFunc(r.links, func(l *link) bool { return l.peer == peer && !l.greeted })
}

// mostReached is how many ranks one round of a survey dials.
const mostReached = 16

// reach dials ranks that have not answered. They may only be cut off, by
// neighbours that are frozen or unreachable.
func (r *Monitor) reach() {
	for peer, n := 0, 0; peer < r.size && n < mostReached; peer++ {
		if _, tried := r.dialed[peer]; !tried && peer != r.Rank && r.evidence.silent(peer) && !r.evidence.dead[peer] {
			r.dial(peer)
			n++
		}
	}
}

func (r *Monitor) dial(peer int) {
	r.dialed[peer] = true
	began := time.Now()
	r.workers.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, dialPatience+r.slack)
		defer cancel()
		conn, err := r.Network.DialControl(ctx, peer)
		taken := make(chan struct{})
		r.post(func() {
			close(taken)
			r.dialed[peer] = false
			switch {
			case err == nil:
				r.attach(peer, conn)
			case errors.Is(err, mesh.ErrGone):
				r.mark(r.gone, peer)
			case errors.Is(err, mesh.ErrDescriptors) && !r.isUp:
				r.complain(&Symptom{Reason: fault.Failed, Text: err.Error(), Cause: err})
				fallthrough
			default:
				r.shunned[peer] = began
			}
			r.repair()
		})
		select {
		case <-taken:
		case <-r.ctx.Done():
			if err == nil {
				conn.Close()
			}
		}
	})
}

var heartbeat = new(message).line()

func (r *Monitor) arrive(a mesh.Incoming) {
	if a.Err != nil {
		r.complain(&Symptom{Reason: fault.Failed, Text: a.Err.Error(), Cause: a.Err})
	} else {
		r.attach(a.Peer, a.Conn)
	}
}

func (r *Monitor) attach(peer int, conn net.Conn) {
	if r.leaving {
		conn.Close()
		return
	}
	l := newLink(peer, conn)
	r.links = append(r.links, l)
	r.workers.Go(l.write)
	r.workers.Go(func() {
		l.read(func(lines []byte) { r.post(func() { r.hear(l, lines) }) })
		r.post(func() { r.detach(l) })
	})
	l.send(heartbeat)
	if r.ruling != nil {
		l.send((&message{Verdict: r.ruling}).line())
	} else if r.open(time.Now()) {
		l.send((&message{Question: &r.question}).line())
	}
}

func (r *Monitor) detach(l *link) {
	l.drop()
	r.links = slices.DeleteFunc(r.links, func(o *link) bool { return o == l })
	switch {
	case r.leaving || r.ruling != nil:
	case !l.greeted: // it closed before it knew of the link; another dial tells why
		delete(r.dialed, l.peer)
	case l.excused:
	default:
		r.mark(r.dead, l.peer)
		r.complain(&Symptom{Reason: fault.Died})
		r.review(time.Now())
	}
}

// mark adds ranks to the dead or the gone, and tells a survey that is open.
func (r *Monitor) mark(set map[int]bool, ranks ...int) {
	before := len(set)
	for _, rank := range ranks {
		if rank != r.Rank {
			set[rank] = true
		}
	}
	if now := time.Now(); len(set) > before && r.open(now) {
		r.reply(now)
		r.repair()
	}
}

// hear takes in what a link has brought, and ends one that brings anything but messages.
func (r *Monitor) hear(from *link, lines []byte) {
	for line := range bytes.Lines(lines) {
		var m message
		if from.garbled = from.garbled || !bytes.Equal(line, heartbeat) && json.Unmarshal(line, &m) != nil; from.garbled {
			from.drop()
			return
		}
		r.receive(from, &m)
	}
	if !r.isUp {
		r.repair()
	}
}

func (r *Monitor) receive(from *link, m *message) {
	from.greeted, from.heardAt = true, time.Now()
	switch {
	case m.Goodbye != nil:
		from.excused = true
		from.drop()
		r.noteEnds(m.Goodbye.Ends)
		gone := []int{from.peer}
		if m.Goodbye.Gone.fit(r.size) {
			gone = append(gone, m.Goodbye.Gone.ranks()...)
		}
		r.mark(r.gone, gone...)
	case r.leaving || r.ruling != nil:
	case m.Verdict != nil:
		m.Verdict.Culprits = slices.DeleteFunc(m.Verdict.Culprits, func(rank int) bool { return rank < 0 || rank >= r.size })
		r.rule(m.Verdict)
	case m.Question != nil:
		r.onQuestion(from, m.Question)
	case m.Answer != nil:
		r.onAnswer(m.Answer)
	case m.Result != nil:
		r.onResult(from, m.Result)
	}
}

// flood sends a message on every link but one.
func (r *Monitor) flood(m *message, except *link) {
	line := m.line()
	for _, l := range r.links {
		if l != except {
			l.send(line)
		}
	}
}

// heartbeatEvery is the pace unless Silence is short. Ranks need not agree on
// their Silence, so a rank without one sends heartbeats too.
const heartbeatEvery = time.Second

// beat sends heartbeats, and complains of a neighbour that sends none.
func (r *Monitor) beat(now time.Time) {
	every := heartbeatEvery + r.slack
	if r.Silence > 0 {
		every = min(every, r.Silence/5)
	}
	due := now.Sub(r.beatAt) >= every
	if due {
		r.beatAt = now
	}
	for _, l := range r.links {
		if due {
			l.send(heartbeat)
		}
		if r.Silence > 0 && !r.leaving && now.Sub(l.heardAt) > r.Silence {
			r.miss(l.peer)
		}
	}
}

func (r *Monitor) miss(peer int) {
	r.complain(&Symptom{Reason: fault.Silent, Peer: peer, Text: "silent for " + r.Silence.String()})
}

// missUnlinked complains of a rank that never answered a dial, and so sends no
// heartbeats, if a survey has not heard it either.
func (r *Monitor) missUnlinked(silent []int, now time.Time) {
	for _, peer := range silent {
		if since, ok := r.shunned[peer]; ok && r.Silence > 0 && now.Sub(since) > r.Silence {
			r.miss(peer)
		}
	}
}

// unplugged returns the name of an interface that a link uses and that is down, or "".
func (r *Monitor) unplugged() string {
	seen := map[string]bool{}
	for _, l := range r.links {
		if host, _, _ := net.SplitHostPort(l.conn.LocalAddr().String()); !seen[host] {
			if name := mesh.DownInterface(l.conn); name != "" {
				return name
			}
			seen[host] = true
		}
	}
	return ""
}
