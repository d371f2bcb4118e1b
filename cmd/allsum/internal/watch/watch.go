// Package watch follows a running PyTorch job, for allsum run. A [Watcher] in the job's
// coordinator asks the hook on each node about its ranks, and has package judge say what
// is wrong. It does no I/O and reads no clock: its caller brings the replies and the time.
package watch

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/blame"
)

const (
	pollInterval    = time.Second      // between looks at the counters
	compareInterval = 10 * time.Second // between looks at the calls, while no rank is idle
	replyTimeout    = 3 * time.Second
)

// Options say when waiting is a fault. With the zero value, a Watcher looks only when it is asked to.
type Options struct {
	Stall time.Duration // after which the Watcher says for whom ranks wait
	Hang  time.Duration // after which it fails the job; zero: never
}

// On reports whether the ranks are watched.
func (o Options) On() bool { return o.Stall > 0 }

// A Node is the ranks that one launcher's agent has started.
type Node struct {
	Host             string
	FirstRank, Ranks int
}

// A Watcher follows one job, through all its attempts.
type Watcher struct {
	options  Options
	findings findings
	looks    int // so far
	*attempt
}

// An attempt is the Watcher's state for one start of the ranks.
type attempt struct {
	evidence
	look      *look // whose replies are awaited
	due       time.Time
	compareAt time.Time
	wanted    hook.Depth // at least, by the next look
	observed  bool       // somebody waits for the next look at the stacks
	stall     *stall
}

// A look is one request to all nodes.
type look struct {
	hook.Request
	sent     time.Time
	awaited  map[int]bool // the nodes that have not replied
	observed bool
}

// A stall is a wait that has been reported, and has not ended.
type stall struct {
	judge.Diagnosis
	began   time.Time
	waiters []int
}

// is reports whether a cause that began at some time is still that of this stall, which
// has lasted at least as long as limit.
func (s *stall) is(cause *report.Finding, began time.Time, limit time.Duration) bool {
	return s.Cause().ID == cause.ID && slices.Equal(s.Cause().Ranks, cause.Ranks) && began.Sub(s.began) < limit
}

// A Step is what the Watcher wants its caller to do.
type Step struct {
	Request  *hook.Request    // to send to all nodes that still have ranks
	Notices  []string         // to show on every launcher
	Hung     *report.Finding  // why the attempt must fail
	Observed *judge.Diagnosis // the answer to Observe
}

// New returns a Watcher that waits for StartAttempt.
func New(options Options) *Watcher { return &Watcher{options: options} }

// StartAttempt forgets the ranks of an earlier attempt, but not its findings.
func (w *Watcher) StartAttempt(nodes []Node, now time.Time) {
	w.findings.startAttempt()
	w.attempt = &attempt{evidence: newEvidence(nodes), due: now.Add(pollInterval), compareAt: now.Add(compareInterval)}
}

// Observe asks for a Step with Observed, from a look that begins after this call.
func (w *Watcher) Observe() {
	w.observed = true
	w.wanted = hook.Stacks
}

// Add takes a node's reply.
func (w *Watcher) Add(node int, reply *hook.Reply, now time.Time) {
	if w.look != nil && reply.Serial == w.look.Serial {
		delete(w.look.awaited, node)
		w.nodes[node].clock.add(w.look.sent, reply.Received, reply.Sent, now)
	}
	w.addReply(node, reply)
	w.findings.addNotSeen(reply.NotSeen)
}

// AddLast takes what a node saw before it ended its ranks, or nil if it did not look.
func (w *Watcher) AddLast(node int, reply *hook.Reply) {
	w.nodes[node].done = true
	w.nodes[node].looked = reply != nil
	if w.look != nil {
		delete(w.look.awaited, node)
	}
	if reply == nil {
		w.forgetNode(node, "")
		return
	}
	clear(reply.Idle) // ranks that have ended give no reason for a closer look
	w.addReply(node, reply)
	w.findings.addNotSeen(reply.NotSeen)
}

// Due returns when to call Step again at the latest, or zero if only Add and Observe give it work.
func (w *Watcher) Due() time.Time {
	switch {
	case w.look != nil:
		return w.look.sent.Add(replyTimeout)
	case w.options.On():
		return w.due
	}
	return time.Time{}
}

// Step does what is due. Call it after Add and Observe, and at the time that Due gives.
func (w *Watcher) Step(now time.Time) (step Step) {
	if w.look != nil && (len(w.look.awaited) == 0 || !now.Before(w.Due())) {
		step = w.conclude(now)
	}
	pollIsDue := w.options.On() && !now.Before(w.due)
	if w.look == nil && step.Hung == nil && (pollIsDue || w.wanted > hook.Counters) {
		step.Request = w.begin(now)
	}
	step.Notices = w.findings.takeNotices()
	return step
}

func (w *Watcher) begin(now time.Time) *hook.Request {
	depth := w.wanted
	if w.python && w.options.On() && !now.Before(w.compareAt) {
		depth = max(depth, hook.Calls)
	}
	if depth >= hook.Calls {
		w.compareAt = now.Add(compareInterval)
	}
	if !now.Before(w.due) {
		w.due = now.Add(pollInterval)
	}
	w.looks++
	w.look = &look{Request: hook.Request{Serial: w.looks, Depth: depth}, sent: now, awaited: map[int]bool{}, observed: w.observed}
	for i, n := range w.nodes {
		if !n.done {
			w.look.awaited[i] = true
		}
	}
	w.wanted = hook.Counters
	w.observed = false
	return &w.look.Request
}

// conclude judges a look, once all nodes have replied or their time is up.
func (w *Watcher) conclude(now time.Time) (step Step) {
	look := w.look
	w.look = nil
	if look.Depth == hook.Counters {
		w.wanted = max(w.wanted, w.depthForCounters())
		return step
	}
	for node := range look.awaited {
		w.forgetNode(node, judge.Unreachable)
	}
	if w.options.On() && w.python {
		step.Hung = w.judgeStall(look.Depth, now)
		w.findings.addMismatches(w.job.PassedMismatches(false))
		w.findings.setStraggler(w.stragglers())
	}
	if look.observed {
		d := w.job.Diagnose(blame.StallAfter)
		if w.findings.straggler != nil {
			d.Findings = append(d.Findings, *w.findings.straggler)
		}
		step.Observed = &d
	}
	w.job.Calls.Forget()
	return step
}

// depthForCounters says how closely to look next, by how long the ranks have been idle.
func (w *Watcher) depthForCounters() hook.Depth {
	// A rank's wait began within a poll before it was seen to be idle.
	nears := func(limit time.Duration) bool {
		return limit > 0 && slices.ContainsFunc(w.idle, func(idle time.Duration) bool {
			return idle > 0 && idle > limit-3*pollInterval/2 && idle < limit+3*pollInterval
		})
	}
	switch {
	case nears(w.options.Hang) || w.stall == nil && nears(w.options.Stall):
		return hook.Stacks
	case w.stall != nil && slices.ContainsFunc(w.stall.waiters, func(rank int) bool { return w.idle[rank] == 0 }):
		return hook.Calls
	}
	return hook.Counters
}

// judgeStall reports that a stall has begun or ended. It returns its cause if the job hangs.
func (w *Watcher) judgeStall(depth hook.Depth, now time.Time) (hung *report.Finding) {
	limit := min(w.options.Stall, cmp.Or(w.options.Hang, w.options.Stall))
	d := w.job.Diagnose(limit)
	cause := d.Cause()
	if cause == nil || d.Waited < limit {
		notSeen := func(rank int) bool { return !w.job.Ranks[rank].Recorded && w.job.Ranks[rank].Exit == nil }
		if w.stall != nil && !slices.ContainsFunc(w.stall.waiters, notSeen) {
			w.endStall(now)
		}
		return nil
	}
	hangs := w.options.Hang > 0 && d.Waited >= w.options.Hang
	began := now.Add(-d.Waited)
	isNew := w.stall == nil || !w.stall.is(cause, began, limit)
	if depth < hook.Stacks {
		if isNew || hangs {
			w.wanted = hook.Stacks
		}
		return nil
	}
	if isNew && w.stall != nil {
		w.findings.warn(*w.stall.Cause(), w.stall.Activities)
	}
	w.stall = &stall{Diagnosis: d, began: began}
	for rank, a := range d.Graph.Ranks {
		if a.InCall && a.Age >= limit {
			w.stall.waiters = append(w.stall.waiters, rank)
		}
	}
	if hangs {
		return cause
	}
	if isNew {
		w.findings.notice(cause.Lines())
	}
	return nil
}

func (w *Watcher) endStall(now time.Time) {
	if w.stall != nil {
		w.findings.addEndedStall(w.stall.Diagnosis, now.Sub(w.stall.began))
		w.stall = nil
	}
}

// Ranks returns the ranks as they were at the last look, and whether any uses PyTorch.
func (w *Watcher) Ranks() (ranks []judge.Rank, python bool) { return w.job.Ranks, w.python }

// NotSeen says what could not be seen so far.
func (w *Watcher) NotSeen() []string { return w.findings.notSeenSentences() }
