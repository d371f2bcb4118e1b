// Package monitor watches a job from each of its ranks, apart from the data path. It
// keeps the flight recorders, enforces the timeout of calls, notices ranks that die or
// go silent, and brings all ranks to the same verdict. Package blame does the judging.
//
// Each rank has control links to a few neighbors, which carry heartbeats. When a rank
// has a symptom, it starts a status query:
//
//  1. That rank, the initiator, floods a request: each rank passes it on to its neighbors.
//  2. Each rank's response, a [blame.Status], travels back along the request's path.
//  3. The initiator judges the responses, and floods the verdict.
//
// Such a query is fatal. A routine query floods a result instead of a verdict. Routine
// queries look into calls that have stalled, and confirm a rank's last calls at Close.
//
// After the verdict, the links may carry the survivors' agreement on a new job: see shrink.go.
//
// One goroutine, the event loop, owns nearly all state. The methods of Monitor that are
// not exported run on it, unless they say otherwise.
package monitor

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Network makes the connections for control links.
type Network interface {
	DialControl(ctx context.Context, rank int) (net.Conn, error)
	Accepted() <-chan mesh.Incoming
}

// A Config describes one rank of a job.
type Config struct {
	Rank        int
	Hosts       []string      // each rank's host name
	Network     Network       // nil for a job of one rank
	TimeoutOnly bool          // the other ranks have no monitor, and there is no Network
	Timeout     time.Duration // for each call; 0 means none
	Silence     time.Duration // a neighbor that is not heard for so long is lost; 0 means never
	MayExit     bool          // a rank that ends without Close fails only the calls that need it
	Arrivals    bool          // each collective reads the clock, for Snapshot.Arrivals
	Logger      *slog.Logger

	// Translation, if not nil, returns the sign that a peer is behind NAT, or "".
	Translation func(peer int) string
	// Stalls, if not nil, is [mesh.Endpoint.Stalls].
	Stalls func() map[int]time.Duration
	// OnVote, if not nil, is called before this rank's vote in Shrink is sent.
	OnVote func()
	// NeverVoted, if not nil, reports whether a peer that refuses dials is sure to have ended without a vote.
	NeverVoted func(peer int) bool
}

// A Symptom is one rank's reason to end the job.
type Symptom = blame.Symptom

// A Monitor is one rank's part in watching a job, with all of the job's groups.
// Its exported methods are safe from any goroutine.
type Monitor struct {
	Config
	size    int
	slack   time.Duration // is added to each wait for other ranks
	started time.Time
	clock   atomic.Int64 // the time since started, as of the last tick
	ctx     context.Context
	cancel  context.CancelFunc
	events  chan func()
	workers sync.WaitGroup

	published atomic.Pointer[fault.Fault] // the verdict, once the neighbors have been sent it
	decided   chan struct{}               // is closed just after published is set

	// Only the event loop uses the rest.
	timer      *time.Timer // for the next tick
	run        runClock
	pause      pauseDetector
	peers      peers
	query      query
	recorders  []*Recorder
	closed     []blame.ClosedGroup // by this rank or by ranks that are gone; the oldest first
	suspects   blame.Suspects      // from the last routine query that this rank initiated
	symptom    *Symptom            // this rank's first
	verdict    *fault.Fault        // perhaps not yet published
	agreement  *agreement          // nil until some rank calls Shrink
	leaving    bool                // this rank has said goodbye
	waits      uint64              // see Snapshot.Waits
	nextSample time.Time

	active, wasActive bool // this rank was seen to make calls on this tick, and on the last
}

// firstLinksTimeout bounds the wait for the first links. Where packets are dropped in
// one direction, the links that are dialed in the other direction are enough.
const firstLinksTimeout = 2 * time.Second

// Start begins to watch. It returns once the first links are up.
func Start(ctx context.Context, cfg Config) *Monitor {
	now := time.Now()
	m := &Monitor{
		Config: cfg, size: len(cfg.Hosts), slack: slackFor(cfg.Hosts), started: now,
		events: make(chan func(), 64), decided: make(chan struct{}),
		timer: time.NewTimer(0), pause: pauseDetector{lastRun: now}, peers: newPeers(len(cfg.Hosts)),
	}
	m.run = runClock{steppedAt: now, maxStep: 2 * m.maxTick()}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.workers.Go(m.loop)
	select {
	case <-m.peers.ready:
	case <-time.After(firstLinksTimeout + m.slack):
	case <-m.decided:
	case <-ctx.Done():
	}
	return m
}

// slackFor returns the extra time that a job of this shape needs to respond. The ranks of
// the fullest host count most, since they may have to share cores. Each other rank only
// adds a response that the initiator must read.
func slackFor(hosts []string) time.Duration {
	const perLocalRank, perOtherRank = 4 * time.Millisecond, 250 * time.Microsecond
	ranksOn := map[string]int{}
	most := 0
	for _, host := range hosts {
		ranksOn[host]++
		most = max(most, ranksOn[host])
	}
	return time.Duration(most)*perLocalRank + time.Duration(len(hosts)-most)*perOtherRank
}

// Verdict returns the verdict, or nil while there is none.
func (m *Monitor) Verdict() *fault.Fault { return m.published.Load() }

// maxSymptomText is how many bytes of a symptom's text reach the other ranks.
const maxSymptomText = 4096

// Report ends the job and returns the verdict, which may rest on another rank's
// symptom. It returns nil if the monitor is closed first.
func (m *Monitor) Report(s Symptom) *fault.Fault {
	if len(s.Text) > maxSymptomText {
		s.Text = strings.ToValidUTF8(s.Text[:maxSymptomText], "") + "..."
	}
	m.post(func() { m.report(&s) })
	select {
	case <-m.decided:
	case <-m.ctx.Done():
	}
	return m.Verdict()
}

// report takes note of this rank's first symptom, and makes sure that a fatal query hears of it.
func (m *Monitor) report(s *Symptom) {
	if m.finished() || m.symptom != nil {
		return
	}
	s.Code = fault.CodeOf(s.Cause)
	m.symptom = s
	switch now := time.Now(); {
	case m.TimeoutOnly:
		m.adopt(blame.JudgeAlone(m.status(now)))
	case m.query.Fatal && m.queryActive(now):
		m.respond(now)
	default:
		m.initiate(fatal)
	}
}

// finished reports whether this rank has no more part in queries.
func (m *Monitor) finished() bool { return m.verdict != nil || m.leaving }

// flushTimeout bounds the wait for a verdict to be written to the neighbors.
const flushTimeout = time.Second

// adopt makes a verdict this rank's. It sends the verdict to the neighbors before it
// publishes it here. Otherwise the program might exit first, and be blamed for dying.
func (m *Monitor) adopt(verdict *fault.Fault) {
	m.verdict = verdict
	m.flood(&message{Verdict: verdict}, nil)
	own := *verdict
	if m.symptom != nil && slices.Contains(own.Culprits, m.Rank) {
		own.Cause = m.symptom.Cause
	}
	links := slices.Clone(m.peers.links)
	m.workers.Go(func() {
		awaitLinks(links, flushTimeout+m.slack, (*link).flush)
		m.published.Store(&own)
		close(m.decided)
	})
}

// goodbyeTimeout bounds the wait for the neighbors to hang up after a goodbye.
const goodbyeTimeout = time.Second

// Close leaves the job. If a fatal query is under way, it first waits for the verdict,
// so that leaving hides no fault.
func (m *Monitor) Close() {
	m.poll(goodbyeTimeout, m.settled)
	var links []*link
	m.postAndWait(func() {
		if !m.failing() {
			m.leaving = true
			links = slices.Clone(m.peers.links)
			m.flood(m.goodbye(), nil)
		}
	})
	// All that a neighbor has sent is read before its link ends, and may include a verdict.
	awaitLinks(links, goodbyeTimeout, func(l *link) <-chan struct{} { return l.ended })
	var failing bool
	m.postAndWait(func() { failing = m.failing() })
	if failing {
		<-m.decided
	}
	if failing && !m.leaveAgreement() {
		// If a reset has taken the verdict from a neighbor, that one dials again, and gets it then.
		m.poll(roundTimeout, m.neighborsHaveVerdict)
	}
	m.cancel()
	m.workers.Wait()
}

func (m *Monitor) failing() bool { return m.query.Fatal || m.verdict != nil }

// settled reports whether it is a good moment to leave. It is not while this rank catches
// up after a pause, or dials a peer that would otherwise miss the goodbye, or has died.
func (m *Monitor) settled() bool {
	redialing := slices.ContainsFunc(m.cutOff(), func(rank int) bool { return !m.peers.contacts[rank].refused })
	return m.failing() || !m.justResumed(time.Now()) && !redialing
}

func (m *Monitor) neighborsHaveVerdict() bool {
	for _, c := range m.peers.contacts {
		if !c.hasVerdict {
			return false
		}
	}
	return true
}

// maxClosedGroups is how many closed groups are remembered. A rank that waits in a
// group that has been forgotten gets its verdict at its timeout, not at once.
const maxClosedGroups = 32

func (m *Monitor) noteClosed(groups ...blame.ClosedGroup) {
	for _, g := range groups {
		if i := slices.IndexFunc(m.closed, func(c blame.ClosedGroup) bool { return c.Group == g.Group }); i >= 0 {
			m.closed[i].Issued = max(m.closed[i].Issued, g.Issued)
		} else {
			m.closed = append(m.closed, g)
		}
	}
	// The joined group is never forgotten: it shows that a rank has left, and not died.
	for len(m.closed) > maxClosedGroups {
		i := slices.IndexFunc(m.closed, func(c blame.ClosedGroup) bool { return c.Group != blame.JoinedGroup })
		m.closed = slices.Delete(m.closed, i, i+1)
	}
}

// explainedSymptom returns this rank's symptom, with any sign that NAT has caused it.
// That sign is the peer's own connection, which can arrive after a dial has failed.
func (m *Monitor) explainedSymptom() *Symptom {
	if m.symptom == nil || m.symptom.Reason != fault.LinkBroken || m.Translation == nil {
		return m.symptom
	}
	s := *m.symptom
	if sign := m.Translation(s.Peer); sign != "" {
		s.Text += "; " + sign + "; " + mesh.AvoidNAT
	}
	return &s
}

// status returns what this rank has to say about itself.
func (m *Monitor) status(now time.Time) *blame.Status {
	p := &m.peers
	s := &blame.Status{
		Rank: m.Rank, Symptom: m.explainedSymptom(), Closed: slices.Clone(m.closed),
		Dead: p.dead.sorted(), Exited: p.exited.ranges(), Gone: p.gone.ranges(), Refusing: p.refusing.ranges(), CutOff: m.cutOff(),
	}
	for _, r := range m.recorders {
		s.Groups = append(s.Groups, r.status(now))
	}
	return s
}
