package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// A query is one rank's part in the latest status query. A rank takes part in only one
// at a time, so of several that start together, only one is completed.
type query struct {
	request                   // the latest, also after the query has ended
	open        bool          // no result has come yet
	parent      *link         // on which the request came; nil on the initiator
	requestedAt time.Duration // on the runClock
	closedAt    time.Time     // when the last result came
	responses   uint64        // how many this rank has ever given

	// Only the initiator has these.
	evidence    *blame.Evidence // from all rounds
	responded   rankSet         // in this round
	goneAtStart int             // how many ranks were known to be gone when this round began
	quiet       quietTimer
}

// The kinds of query.
const (
	routine = false
	fatal   = true
)

// The timeouts of a query. A part or a multiple of the monitor's slack is added to each.
const (
	roundTimeout     = 250 * time.Millisecond // then a fatal request is sent again, and may take new paths
	responseTimeout  = time.Second            // after the last new response; then the ranks without one are silent
	initiatorTimeout = 2 * time.Second        // after the last request; then another rank takes over
	minRound         = 2 * minTick            // the shortest time between two rounds
)

// supersedes reports whether a rank drops another request for this one. A fatal request
// wins over a routine one, then the later one wins, and then that of the lower rank.
func (r request) supersedes(other request) bool {
	switch {
	case r.Fatal != other.Fatal:
		return r.Fatal
	case r.Serial != other.Serial:
		return r.Serial > other.Serial
	}
	return r.Initiator < other.Initiator
}

// initiating reports whether this rank is the initiator of a query that is open.
func (m *Monitor) initiating() bool { return m.query.open && m.query.Initiator == m.Rank }

// queryActive reports whether a query is open, and its initiator may still be there to end it.
func (m *Monitor) queryActive(now time.Time) bool {
	q := &m.query
	timedOut := m.roundAge(now) >= initiatorTimeout+2*m.slack
	return m.initiating() || q.open && !m.peers.ended(q.Initiator) && !timedOut
}

// roundAge returns the time since the last request.
func (m *Monitor) roundAge(now time.Time) time.Duration { return m.run.read(now) - m.query.requestedAt }

// initiate starts a query, or another round of the one that this rank has started.
func (m *Monitor) initiate(isFatal bool) {
	q := &m.query
	now := time.Now()
	if !m.initiating() || isFatal != q.Fatal {
		q.evidence = blame.NewEvidence(m.Hosts)
		q.quiet = quietTimer{readAt: m.run.read(now)}
	}
	q.responded = rankSet{}
	q.goneAtStart = max(q.evidence.NumGone(), len(m.peers.gone))
	m.timer.Reset(initiatorTick)
	m.beginRound(request{Fatal: isFatal, Serial: q.Serial + 1, Initiator: m.Rank}, nil, now)
}

func (m *Monitor) onRequest(from *link, req request) {
	switch q := &m.query; {
	case req.supersedes(q.request) && m.exists(req.Initiator) && req.Initiator != m.Rank:
		q.evidence = nil
		m.beginRound(req, from, time.Now())
	case req == q.request && q.open && q.parent != nil && q.parent.peer == from.peer && !slices.Contains(m.peers.links, q.parent):
		q.parent = from // it replaces the link that has failed
		m.respond(time.Now())
	}
}

// beginRound passes a request on, and responds to it.
func (m *Monitor) beginRound(req request, parent *link, now time.Time) {
	q := &m.query
	q.request, q.parent, q.requestedAt = req, parent, m.run.read(now)
	q.open = true
	m.flood(&message{Request: &req}, parent)
	m.dialNeighbors()
	m.respond(now)
}

// respond sends this rank's status to the initiator. It is called again when there is news.
func (m *Monitor) respond(now time.Time) {
	m.query.responses++
	s := m.status(now)
	s.Serial = m.query.responses
	if m.query.Fatal {
		s.DownInterface = m.downInterface()
		s.Stalled = m.stalledPeers(blame.StallAfter / 2)
		s.Paused = m.run.recentlyLost(now)
	}
	m.onResponse(&response{To: m.query.request, Status: encode(s)})
}

// onResponse passes a response on towards the initiator, which adds it to the evidence.
func (m *Monitor) onResponse(r *response) {
	q := &m.query
	// Under load, a response to an earlier round of a fatal query may be all that ever comes.
	wanted := r.To == q.request || r.To.Fatal && q.Fatal
	if !q.open || !wanted {
		return
	}
	if q.parent != nil {
		q.parent.send(encode(&message{Response: r}))
		return
	}
	s, err := wire.DecodeLine[*blame.Status](r.Status)
	if err != nil || s == nil {
		return
	}
	first, valid := q.evidence.Add(s)
	if !valid {
		return
	}
	now := time.Now()
	if first {
		q.quiet = quietTimer{readAt: m.run.read(now)}
	}
	q.responded[s.Rank] = true
	if q.roundComplete() {
		m.advanceQuery(now)
	}
}

// roundComplete reports whether no more responses can be expected in this round.
func (q *query) roundComplete() bool { return q.evidence.AllAccountedFor(q.responded) }

// advanceQuery ends this rank's query or starts another round, if it is time for that.
// It also takes over a fatal query whose initiator is lost.
func (m *Monitor) advanceQuery(now time.Time) {
	switch {
	case m.finished() || m.justResumed(now):
	case m.initiating() && m.query.Fatal:
		m.advanceFatal(now)
	case m.initiating():
		m.advanceRoutine(now)
	case m.query.Fatal && !m.queryActive(now):
		m.initiate(fatal)
	}
}

func (m *Monitor) advanceFatal(now time.Time) {
	q := &m.query
	quiet := q.quiet.elapsed(m.run.read(now))
	verdict, confidence := q.evidence.Judge()
	complete := q.roundComplete()

	// The more that further responses could change the verdict, the longer they are waited for.
	wait := responseTimeout + 2*m.slack
	switch {
	case complete && (confidence == blame.Certain || confidence == blame.RestsOnSilence):
		wait = 0
	case confidence == blame.Certain || confidence == blame.Likely:
		wait = roundTimeout + m.slack
	}
	switch roundAge := m.roundAge(now); {
	case quiet >= wait:
		m.adopt(verdict)
	case roundAge > roundTimeout+m.slack:
		m.dialSilent()
		m.initiate(fatal)
	case complete && roundAge > minRound+m.slack: // more ranks may have made the call by now
		m.initiate(fatal)
	}
}

func (m *Monitor) advanceRoutine(now time.Time) {
	q := &m.query
	switch {
	case q.roundComplete() || q.quiet.elapsed(m.run.read(now)) > responseTimeout+m.slack:
		m.endRoutine(q.evidence)
	case q.evidence.NumGone() > q.goneAtStart && m.roundAge(now) > minRound+m.slack/4:
		m.initiate(routine) // responses may have been lost on their way through a rank that left
	}
}

// endRoutine floods the result of a routine query. If that found a fault, it starts a fatal one instead.
func (m *Monitor) endRoutine(e *blame.Evidence) {
	if e.HasMismatch() {
		m.report(&Symptom{Reason: fault.Mismatch, Peer: m.Rank})
		return
	}
	inVain, suspects := e.WaitsInVain(m.suspects)
	m.suspects = suspects
	if inVain {
		m.report(&Symptom{Reason: fault.Left})
		return
	}
	// A silent rank may have exited or left together with all that knew of it.
	if m.MayExit || slices.ContainsFunc(m.recorders, (*Recorder).confirming) {
		m.dialSilent()
	}
	m.onResult(nil, &result{Of: m.query.request, DoneByAll: e.DoneByAll(), Awaited: e.Awaited(), Silent: e.SilentRanks()})
}

func (m *Monitor) onResult(from *link, res *result) {
	q := &m.query
	if !q.open || res.Of != q.request {
		return
	}
	now := time.Now()
	q.open = false
	q.evidence = nil
	m.flood(&message{Result: res}, from)
	for _, r := range m.recorders {
		r.noteDoneByAll(res.DoneByAll[r.id])
	}
	m.logWaits(res.Awaited, now)
	m.checkUnreachable(res.Silent, now)
	m.checkStalls()
	q.closedAt = now
}

// A quietTimer measures the time since an initiator last heard from a new rank. It
// leaves out time in which the initiator missed its own ticks: on a busy host, the
// other ranks wait just as long for a core.
type quietTimer struct {
	total  time.Duration
	readAt time.Duration // on the runClock
}

func (t *quietTimer) elapsed(now time.Duration) time.Duration {
	t.total += min(now-t.readAt, 2*initiatorTick)
	t.readAt = now
	return t.total
}
