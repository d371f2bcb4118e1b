package monitor

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A question opens a survey. Each rank takes part in one survey at a time, the
// strongest that it has heard of, so of several that start together one survives.
type question struct {
	Fatal  bool // it will end in a verdict
	Epoch  uint64
	Origin int
}

func (q question) beats(o question) bool {
	if q.Fatal != o.Fatal {
		return q.Fatal
	}
	return cmp.Or(cmp.Compare(q.Epoch, o.Epoch), cmp.Compare(o.Origin, q.Origin)) > 0
}

// An answer travels back along the path on which its question came.
type answer struct {
	To     question
	Status json.RawMessage // a Status, which only the origin decodes
}

// A result closes a survey that found nothing fatal.
type result struct {
	Of      question
	Settled []End  `json:",omitempty"` // collectives that are over on all ranks
	Awaited string `json:",omitempty"` // who holds up the calls that have stalled
	Silent  []int  `json:",omitempty"` // who did not answer
}

// An inquiry is one rank's part in surveys.
type inquiry struct {
	question  question
	parent    *link // where it came from; nil at its origin
	isOpen    bool
	serial    uint64
	askedAt   time.Time
	closedAt  time.Time
	complaint *Symptom     // this rank's first
	ruling    *fault.Fault // the verdict, perhaps not yet passed on

	// At the origin.
	evidence *evidence // over all rounds of a fatal survey
	heard    map[int]bool
	goneThen int             // ranks known to have left when this round began
	lull     lull            // since a rank was last heard for the first time
	hopeless map[wait]uint64 // from the last survey; see evidence.hopeless
}

// How long an origin waits after the last new answer. Each has the roster's slack added.
const (
	roundTime   = 250 * time.Millisecond // then a fatal question is asked again, by new paths
	surveyTime  = time.Second            // then a rank that has not answered is silent
	abandonTime = 2 * time.Second        // without a word from the origin: then another rank takes over
)

func (r *Monitor) fatal() bool { return r.question.Fatal }

func (r *Monitor) asking() bool { return r.isOpen && r.question.Origin == r.Rank }

// open reports whether a survey is under way whose origin may still be there.
func (r *Monitor) open(now time.Time) bool {
	origin := r.question.Origin
	return r.isOpen && (origin == r.Rank || !r.dead[origin] && !r.gone[origin] && now.Sub(r.askedAt) < abandonTime+2*r.slack)
}

func (r *Monitor) complain(c *Symptom) {
	if r.ruling != nil || r.leaving || r.complaint != nil {
		return
	}
	c.Code = fault.CodeOf(c.Cause)
	r.complaint = c
	if r.TimeoutOnly {
		r.ruleAlone(c)
	} else if now := time.Now(); r.fatal() && r.open(now) {
		r.reply(now)
	} else {
		r.ask(true)
	}
}

// ask starts a survey, or another round of the one that this rank has open.
func (r *Monitor) ask(fatal bool) {
	now := time.Now()
	if fatal != r.fatal() || !r.asking() {
		r.evidence, r.lull = newEvidence(r.Hosts), lull{at: now}
	}
	r.goneThen = max(len(r.evidence.gone), len(r.gone))
	r.question = question{fatal, r.question.Epoch + 1, r.Rank}
	r.parent, r.isOpen, r.askedAt, r.heard = nil, true, now, map[int]bool{}
	r.flood(&message{Question: &r.question}, nil)
	r.repair()
	r.timer.Reset(askingTick)
	r.reply(now)
}

func (r *Monitor) onQuestion(from *link, q *question) {
	if !q.beats(r.question) || q.Origin < 0 || q.Origin >= r.size || q.Origin == r.Rank {
		return
	}
	now := time.Now()
	r.question, r.parent, r.isOpen, r.askedAt, r.evidence = *q, from, true, now, nil
	r.flood(&message{Question: q}, from)
	r.repair()
	r.reply(now)
}

// reply answers the open question. It may be done again when there is news.
func (r *Monitor) reply(now time.Time) {
	r.serial++
	s := &Status{Rank: r.Rank, Serial: r.serial, Complaint: r.complaint, Dead: keys(r.dead), Gone: foldRuns(keys(r.gone)), Ends: slices.Clone(r.ends)}
	if r.fatal() {
		s.Paused, s.Unplugged = r.recentPause(now), r.unplugged()
	}
	for _, l := range r.ledgers {
		s.Groups = append(s.Groups, l.status(now))
	}
	r.onAnswer(&answer{r.question, encode(s)})
}

func (r *Monitor) onAnswer(a *answer) {
	switch {
	case !r.isOpen || a.To != r.question && (!a.To.Fatal || !r.fatal()):
		// Under load, an answer to an earlier round of a fatal survey may be all that comes.
	case r.parent != nil:
		r.parent.send((&message{Answer: a}).line())
	default:
		now, known := time.Now(), r.evidence.answers
		var s *Status
		if json.Unmarshal(a.Status, &s) != nil || s == nil || !r.evidence.add(s) {
			return
		}
		if r.evidence.answers > known {
			r.lull = lull{at: now}
		}
		if r.heard[s.Rank] = true; r.evidence.complete(r.heard) {
			r.review(now)
		}
	}
}

// review ends this rank's survey if it can, and takes over one that is orphaned.
func (r *Monitor) review(now time.Time) {
	switch {
	case r.ruling != nil || r.leaving || r.catchingUp(now):
	case !r.asking():
		if r.fatal() && !r.open(now) {
			r.ask(true)
		}
	case r.fatal():
		r.reviewFatal(now)
	case r.evidence.complete(r.heard) || r.lull.read(now) > surveyTime+r.slack:
		r.conclude()
	case len(r.evidence.gone) > r.goneThen && now.Sub(r.askedAt) > 2*fastTick+r.slack/4:
		r.ask(false) // a rank that left has taken answers with it
	}
}

func (r *Monitor) reviewFatal(now time.Time) {
	elapsed := r.lull.read(now)
	verdict, firm := r.evidence.judge()
	verdict.Hosts = r.evidence.hostsOf(verdict.Culprits)
	patience := surveyTime + 2*r.slack
	switch firm {
	case certain:
		patience = roundTime + r.slack
		if r.evidence.complete(r.heard) {
			patience = 0
		}
	case unlessSilent:
		if r.evidence.complete(r.heard) {
			patience = 0
		}
	case likely:
		patience = roundTime + r.slack
	}
	switch gap := now.Sub(r.askedAt); {
	case elapsed >= patience:
		r.rule(verdict)
	case gap > roundTime+r.slack:
		r.reach()
		r.ask(true)
	case gap > 2*fastTick+r.slack && r.evidence.complete(r.heard):
		r.ask(true)
	}
}

// conclude ends a harmless survey, which may turn up something that is not.
func (r *Monitor) conclude() {
	e := r.evidence
	if verdict, _ := e.mismatch(); verdict != nil {
		r.complain(&Symptom{Reason: fault.Mismatch, Peer: r.Rank})
		return
	}
	hopeless, sure := e.hopeless(r.hopeless)
	if r.hopeless = hopeless; sure {
		r.complain(&Symptom{Reason: fault.Left})
		return
	}
	r.onResult(nil, &result{Of: r.question, Settled: e.settled(), Silent: e.unheard(), Awaited: e.trace(e.stalled(stallAfter)).describe(e)})
}

// How long a call waits before the log says for whom, and how often it does.
const (
	logAfter = 2 * time.Second
	logEvery = 30 * time.Second
)

func (r *Monitor) onResult(from *link, res *result) {
	if res.Of != r.question || !r.isOpen {
		return
	}
	now := time.Now()
	r.isOpen, r.closedAt, r.evidence = false, now, nil
	r.flood(&message{Result: res}, from)
	for _, l := range r.ledgers {
		for _, end := range res.Settled {
			if end.Group == l.id {
				l.settleThrough(end.Issued)
			}
		}
		if age, busy := l.age(now); busy && age >= logAfter && res.Awaited != "" && now.Sub(l.loggedAt) > min(age, logEvery) {
			l.loggedAt = now
			status := l.status(now)
			seq, call := status.current()
			r.Logger.Warn("waiting for "+res.Awaited, "seq", seq, "call", call, "for", age.Round(time.Second))
		}
	}
	r.missUnlinked(res.Silent, now)
}

// flushPatience bounds the wait for a verdict to be written to the neighbours.
const flushPatience = time.Second

// rule adopts a verdict. It is passed on before it is made known here, so that
// a rank that exits on it is not taken for another casualty.
func (r *Monitor) rule(verdict *fault.Fault) {
	r.ruling = verdict
	r.flood(&message{Verdict: verdict}, nil)
	own := *verdict
	if r.complaint != nil && slices.Contains(own.Culprits, r.Rank) {
		own.Cause = r.complaint.Cause
	}
	links := slices.Clone(r.links)
	r.workers.Go(func() {
		awaitLinks(links, flushPatience+r.slack, (*link).flushed)
		r.verdict.Store(&own)
		close(r.decided)
	})
}
