// Package monitor watches over a job, off the data path. It times calls, notices
// ranks that die or fall silent, and brings all ranks to one verdict.
//
// Each rank keeps control links to a few others, at [mesh.Distances] after it. A
// rank with a complaint floods a question over them, judges the statuses that
// come back, and floods the verdict. The same survey, harmless, looks into calls
// that stall and confirms a rank's last calls before it leaves.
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

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Network makes control connections.
type Network interface {
	DialControl(ctx context.Context, rank int) (net.Conn, error)
	Accepted() <-chan mesh.Incoming
}

// A Config describes one rank of a job.
type Config struct {
	Rank        int
	Hosts       []string      // each rank's host name, for messages and for slack
	Network     Network       // nil for a job of one
	TimeoutOnly bool          // the other ranks have no roster, and there is no Network
	Timeout     time.Duration // for each call; 0 is none
	Silence     time.Duration // after which a rank is lost; 0 is never
	Logger      *slog.Logger
}

// A Monitor is one rank's watch over its job, and over all the job's groups.
// Its methods are safe from any goroutine.
type Monitor struct {
	Config
	size    int
	slack   time.Duration // added to each wait for other ranks
	epoch   time.Time
	clock   atomic.Int64 // since epoch, as of the last tick
	ctx     context.Context
	cancel  context.CancelFunc
	events  chan func()
	workers sync.WaitGroup

	verdict atomic.Pointer[fault.Fault] // set just before decided is closed
	decided chan struct{}

	// The goroutine of loop alone uses the rest.
	overlay
	inquiry
	sampler
	ledgers   []*Recorder
	ends      []End
	timer     *time.Timer
	awakeAt   time.Time
	pause     time.Duration // the last; see wake
	resumedAt time.Time
}

// linkPatience bounds the wait for the first links. Where packets are dropped
// one way, the links made the other way will do.
const linkPatience = 2 * time.Second

// Start begins to watch. It returns once the first links are up.
func Start(ctx context.Context, cfg Config) *Monitor {
	now := time.Now()
	r := &Monitor{
		Config: cfg, size: len(cfg.Hosts), slack: slackFor(cfg.Hosts), epoch: now, awakeAt: now,
		events: make(chan func(), 64), decided: make(chan struct{}), timer: time.NewTimer(0),
		overlay: newOverlay(len(cfg.Hosts)),
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.workers.Go(r.loop)
	patience := time.NewTimer(linkPatience + r.slack)
	defer patience.Stop()
	select {
	case <-r.linked:
	case <-patience.C:
	case <-r.decided:
	case <-ctx.Done():
	}
	return r
}

// slackFor allows for the ranks that may take turns on one host's cores, and
// much less for the others, which only add to the answers that one rank reads.
func slackFor(hosts []string) time.Duration {
	const near, far = 4 * time.Millisecond, 250 * time.Microsecond
	ranksOn, most := map[string]int{}, 0
	for _, host := range hosts {
		ranksOn[host]++
		most = max(most, ranksOn[host])
	}
	return time.Duration(most)*near + time.Duration(len(hosts)-most)*far
}

func (r *Monitor) loop() {
	var arrivals <-chan mesh.Incoming
	if r.Network != nil {
		arrivals = r.Network.Accepted()
	}
	defer r.timer.Stop()
	for {
		select {
		case event := <-r.events:
			r.wake()
			event()
		case a := <-arrivals:
			r.wake()
			r.arrive(a)
		case <-r.timer.C:
			r.wake()
			r.tick()
		case <-r.ctx.Done():
			for _, l := range r.links {
				l.drop()
			}
			return
		}
	}
}

// post has the loop run a function, unless the roster is closed.
func (r *Monitor) post(event func()) {
	select {
	case r.events <- event:
	case <-r.ctx.Done():
	}
}

// call is like post, and waits.
func (r *Monitor) call(event func()) {
	done := make(chan struct{})
	r.post(func() { event(); close(done) })
	select {
	case <-done:
	case <-r.ctx.Done():
	}
}

const (
	fastTick   = 5 * time.Millisecond
	askingTick = 4 * fastTick // at the origin of a survey
)

// slowTick is the longest time between two ticks. It grows with the slack, or the
// ticks of thousands of ranks would keep their host's cores busy.
func (r *Monitor) slowTick() time.Duration { return 100*time.Millisecond + r.slack/32 }

// tick does whatever is due.
func (r *Monitor) tick() {
	now := time.Now()
	r.clock.Store(int64(now.Sub(r.epoch)))
	if r.ruling != nil {
		return
	}
	next := r.slowTick()
	if r.Timeout > 0 {
		next = min(max(r.Timeout/8, fastTick), next)
	}
	r.repair()
	r.beat(now)
	r.sample(now)
	next = min(next, r.watchCalls(now))
	r.review(now)
	if r.asking() {
		next = min(next, askingTick)
	}
	r.timer.Reset(next)
}

// stallAfter is when a call that lasts is first looked into.
const stallAfter = time.Second

// watchCalls enforces the timeout and starts the surveys that waits call for.
// It returns when it should look again.
func (r *Monitor) watchCalls(now time.Time) time.Duration {
	next := r.slowTick()
	for _, l := range r.ledgers {
		age, busy := l.age(now)
		gap := min(max(age/4, stallAfter), 4*time.Second) + r.slack
		switch {
		case !busy:
			continue
		case r.Timeout > 0 && age >= r.Timeout:
			r.complain(&Symptom{Reason: fault.Timeout, Group: l.id, Waited: age})
		case r.TimeoutOnly:
			continue
		case l.unsettled():
			gap = min(age/4+r.slack/16, gap)
			next = min(next, max(gap, fastTick))
		case age < stallAfter+r.slack:
			continue
		}
		if len(r.hopeless) > 0 {
			gap = min(gap, 2*r.slowTick())
		}
		if !r.fatal() && !r.open(now) && now.Sub(r.closedAt) >= gap {
			r.ask(false)
		}
	}
	return next
}

// NewRecorder starts the flight record of a group. All its ranks give the same
// id and members, which are in the job's numbering; nil members means everyone.
func (r *Monitor) NewRecorder(id uint64, members []int) *Recorder {
	l := &Recorder{roster: r, id: id, members: members, folded: foldRuns(members), tag: id, settle: make(chan struct{}, 1), seenAt: time.Now()}
	r.call(func() { r.ledgers = append(r.ledgers, l) })
	return l
}

// keepEnds is how many closed groups are remembered. A rank that waits in one
// that is forgotten is told at its timeout, not at once.
const keepEnds = 32

func (r *Monitor) noteEnds(ends []End) {
	for _, end := range ends {
		if i := slices.IndexFunc(r.ends, func(e End) bool { return e.Group == end.Group }); i >= 0 {
			r.ends[i].Issued = max(r.ends[i].Issued, end.Issued)
		} else {
			r.ends = append(r.ends, end)
		}
	}
	for len(r.ends) > keepEnds { // that of the joined group stays: it tells leaving from dying
		i := slices.IndexFunc(r.ends, func(e End) bool { return e.Group != 0 })
		r.ends = slices.Delete(r.ends, i, i+1)
	}
}

// Verdict returns the verdict, or nil while there is none.
func (r *Monitor) Verdict() *fault.Fault { return r.verdict.Load() }

// maxText is the most bytes of a complaint that the other ranks hear.
const maxText = 4096

// Report ends the job and returns the verdict, which may rest on another
// rank's complaint. It returns nil if the roster is closed first.
func (r *Monitor) Report(c Symptom) *fault.Fault {
	if len(c.Text) > maxText {
		c.Text = strings.ToValidUTF8(c.Text[:maxText], "") + "..."
	}
	r.post(func() { r.complain(&c) })
	select {
	case <-r.decided:
	case <-r.ctx.Done():
	}
	return r.Verdict()
}

// goodbyePatience bounds the wait for neighbours to hear a goodbye.
const goodbyePatience = time.Second

// Close leaves the job. If an inquiry is under way it sees that to its end, so
// that leaving hides no fault.
func (r *Monitor) Close() {
	var links []*link
	fatal := false
	r.call(func() {
		if fatal = r.fatal() || r.ruling != nil; !fatal {
			r.leaving, links = true, slices.Clone(r.links)
			r.flood(&message{Goodbye: &goodbye{Gone: foldRuns(keys(r.gone)), Ends: r.ends}}, nil)
		}
	})
	if fatal {
		<-r.decided
	}
	awaitLinks(links, goodbyePatience, func(l *link) <-chan struct{} { return l.ended })
	r.cancel()
	r.workers.Wait()
}

func awaitLinks(links []*link, patience time.Duration, signal func(*link) <-chan struct{}) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for _, l := range links {
		select {
		case <-signal(l):
		case <-l.ended:
		case <-timer.C:
			return
		}
	}
}
