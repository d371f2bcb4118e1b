package blame

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// Confidence says how later evidence could change a verdict.
type Confidence int

// The levels of confidence.
const (
	Certain        Confidence = iota // more statuses could only add culprits
	RestsOnSilence                   // a status from a silent rank could overturn it
	Likely                           // ranks that have yet to make the call could add culprits
	Doubtful                         // those ranks could overturn it
)

// precision is what durations in messages are rounded to.
const precision = 100 * time.Millisecond

// Judge returns the verdict on a job in which something went wrong.
func (e *Evidence) Judge() (*fault.Fault, Confidence) {
	f, confidence := e.firstCause()
	f.Hosts = e.hostsOf(f.Culprits)
	return f, confidence
}

// firstCause tries the kinds of fault in turn, with causes before their effects. For
// example, a death explains a broken link, and a mismatch explains a timeout.
func (e *Evidence) firstCause() (*fault.Fault, Confidence) {
	if f := e.death(); f != nil {
		return e.withCall(f, nil), Certain
	}
	if f, confidence := e.collectiveMismatch(); f != nil {
		return f, confidence
	}
	for _, reason := range []fault.Reason{fault.Unavailable, fault.Failed, fault.Aborted, fault.Canceled} {
		if ranks := e.reporters(reason); len(ranks) > 0 {
			return e.withCall(e.selfReported(ranks), ranks), Certain
		}
	}
	if ranks := e.reporters(fault.Mismatch); len(ranks) > 0 {
		f := e.withCall(e.pairMismatch(ranks), ranks)
		if len(e.SilentRanks()) > 0 { // their records may yet show which rank differs
			return f, Doubtful
		}
		return f, Likely
	}
	if f := e.interfaceDown(); f != nil {
		return e.withCall(f, nil), RestsOnSilence
	}
	if f := e.partition(); f != nil {
		return e.withCall(f, nil), RestsOnSilence
	}
	if ranks := e.reporters(fault.Silent, fault.LinkBroken); len(ranks) > 0 {
		f, confidence := e.lostContact(ranks)
		return e.withCall(f, ranks), confidence
	}
	if silent := e.SilentRanks(); len(silent) > 0 && len(e.reporters(fault.Timeout, fault.Left)) == 0 {
		return e.withCall(e.frozen(silent), nil), RestsOnSilence // the rank that had a symptom is among them
	}
	ranks := e.reporters(fault.Timeout)
	return e.withCall(e.preferStalledLink(e.timeout(ranks)), ranks), RestsOnSilence
}

// reporters returns the ranks whose symptom has one of the reasons.
func (e *Evidence) reporters(reasons ...fault.Reason) []int {
	return e.ranksWhere(func(rank int) bool {
		s := e.statuses[rank]
		return s != nil && s.Symptom != nil && slices.Contains(reasons, s.Symptom.Reason)
	})
}

// symptom returns the symptom of a rank that is known to have one.
func (e *Evidence) symptom(rank int) *Symptom { return e.statuses[rank].Symptom }

// death judges the ranks that hung up without a goodbye. It returns nil if there are none.
func (e *Evidence) death() *fault.Fault {
	sawDie := func(rank, other int) bool {
		return e.statuses[rank] != nil && slices.Contains(e.statuses[rank].Dead, other)
	}
	var dead, alive []int
	for _, rank := range e.ranksWhere(e.Dead) {
		// A rank that has lost its accuser too is alive. A proxy between them has hung up.
		s := e.statuses[rank]
		if s != nil && slices.ContainsFunc(slices.Concat(s.Dead, s.CutOff), func(other int) bool { return sawDie(other, rank) }) {
			alive = append(alive, rank)
		} else {
			dead = append(dead, rank)
		}
	}
	switch {
	case len(dead) > 0:
		// Ranks of one host often die together, and not each is seen to hang up.
		hosts := e.hostsOf(dead)
		_, cutOff := e.cutOff()
		cutOff = filter(cutOff, func(rank int) bool { return slices.Contains(hosts, e.hosts[rank]) })
		return e.died(lists.Distinct(append(dead, cutOff...)))
	case len(alive) > 0:
		accusers := e.ranksWhere(func(rank int) bool { return sawDie(rank, alive[0]) })
		return &fault.Fault{Reason: fault.LinkBroken, Text: e.linkFailed(accusers[0], alive[0]) + "the connection was closed"}
	}
	return nil
}

func (e *Evidence) died(ranks []int) *fault.Fault {
	return &fault.Fault{Reason: fault.Died, Culprits: ranks, Text: e.name(ranks...) + " ended without closing the group"}
}

// selfReported judges ranks that have failed or given up, all for the same reason.
func (e *Evidence) selfReported(ranks []int) *fault.Fault {
	f := ownFault(ranks, e.name(ranks...), e.symptom(ranks[0]))
	if f.Reason == fault.Canceled {
		if awaited := e.Awaited(); awaited != "" {
			f.Text += ", while waiting for " + awaited
		}
	}
	return f
}

// ownFault returns the verdict on ranks that have reported themselves. The text names them as who.
func ownFault(culprits []int, who string, s *Symptom) *fault.Fault {
	f := &fault.Fault{Reason: s.Reason, Code: s.Code, Culprits: culprits, Deadline: s.Deadline}
	if s.Reason == fault.Failed || s.Reason == fault.Unavailable {
		f.Text = who + " failed: " + s.Text
	} else {
		f.Text = "by " + who + ": " + s.Text
		f.Continues = true
	}
	return f
}

// JudgeAlone returns the verdict of a rank whose peers do not run allsum, and so give
// no status. It can blame only that rank itself. The status must have a symptom.
func JudgeAlone(status *Status) *fault.Fault {
	const unknown = "the other ranks do not run allsum, so it cannot tell which is at fault"
	s := status.Symptom
	var current *GroupStatus
	waited := s.Waited
	for i, g := range status.Groups {
		if g.InCall {
			current = &status.Groups[i]
			waited = max(s.Waited, g.Age)
		}
	}
	f := &fault.Fault{Reason: s.Reason, Code: s.Code, Deadline: s.Deadline}
	switch {
	case s.Reason == fault.Timeout && waited > 0:
		f.Text = fmt.Sprintf("after %v, waiting for the other ranks; %s", waited.Round(precision), unknown)
		f.Continues = true
	case s.Reason == fault.Timeout:
		f.Text = "waiting for the other ranks; " + unknown
	case s.Reason == fault.LinkBroken:
		f.Text = s.Text + "; " + unknown
	default:
		f = ownFault([]int{status.Rank}, fmt.Sprint("rank ", status.Rank), s)
	}
	f.Alone, f.Caller = true, status.Rank
	if current != nil {
		f.Seq, f.Call = current.Current()
	}
	return f
}
