package blame

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file judges failed connections and missing heartbeats. A failed connection is
// evidence about a link, and not about the process at its other end.

// interfaceDown blames the ranks of a host whose own network interface is down, since
// from there all other hosts would seem to be at fault. It returns nil if there is none.
func (e *Evidence) interfaceDown() *fault.Fault {
	reporter := slices.IndexFunc(e.statuses, func(s *Status) bool { return s != nil && s.DownInterface != "" })
	silent := e.SilentRanks()
	if reporter < 0 || len(silent) == 0 {
		return nil
	}
	onHost := e.ranksWhere(func(rank int) bool { return e.statuses[rank] != nil && e.hosts[rank] == e.hosts[reporter] })
	text := fmt.Sprintf("%s: cut off from %s, since %s has no link", e.name(onHost...), lists.Ranks(silent), e.statuses[reporter].DownInterface)
	return &fault.Fault{Reason: fault.Silent, Culprits: onHost, Text: text}
}

// cutOff returns the two ends of the failed links that lead to ranks of which nothing else is known.
func (e *Evidence) cutOff() (near, far []int) {
	for rank, s := range e.statuses {
		for i := 0; s != nil && i < len(s.CutOff); i++ {
			if peer := s.CutOff[i]; e.statuses[peer] == nil && !e.ended[peer] {
				near, far = append(near, rank), append(far, peer)
			}
		}
	}
	return lists.Distinct(near), lists.Distinct(far)
}

// partition judges failed links whose other ends cannot be reached through any rank. It
// blames a host only if several others have lost that one alone. It returns nil if there are none.
func (e *Evidence) partition() *fault.Fault {
	near, far := e.cutOff()
	if len(far) == 0 {
		return nil
	}
	f := &fault.Fault{Reason: fault.LinkBroken}
	f.Text = fmt.Sprintf("the links from %s to %s failed, and cannot be made again, but no process was seen to end: "+
		"a firewall may reject them", e.name(near...), e.name(far...))
	nearHosts, farHosts := e.hostsOf(near), e.hostsOf(far)
	if len(nearHosts) > 1 && len(farHosts) == 1 && !slices.Contains(nearHosts, farHosts[0]) {
		f.Culprits = far
	}
	return f
}

// lostContact judges reports of missing heartbeats and of broken connections.
func (e *Evidence) lostContact(reporters []int) (*fault.Fault, Confidence) {
	var left, resumed []int // resumed ranks were frozen, and run again
	var unanswered bool     // a reported peer has not responded, or is not known
	confidence := RestsOnSilence
	for _, rank := range reporters {
		s := e.symptom(rank)
		peer := e.statuses[s.Peer]
		unanswered = unanswered || peer == nil || s.Peer == rank
		switch {
		case s.Reason == fault.Silent && peer != nil && peer.Paused > s.Waited/2:
			resumed = append(resumed, s.Peer)
		case s.Reason == fault.Silent || !e.hasLeft(s.Peer, s.Group):
		case e.leavingExplains(rank, s):
			left = append(left, s.Peer)
		default: // the peer's next status may show that it has just closed its connections
			confidence = Likely
		}
	}
	first := e.symptom(reporters[0])
	f := &fault.Fault{Reason: fault.Silent, Code: first.Code}
	switch silent := e.SilentRanks(); {
	case len(left) > 0:
		return e.leftEarly(lists.Distinct(left)), RestsOnSilence
	case len(silent) > 0 && unanswered:
		f = e.frozen(silent)
		f.Code = first.Code
		f.Text += " (" + first.Text + ")"
		return f, RestsOnSilence
	case len(resumed) > 0:
		f.Culprits = lists.Distinct(resumed)
		paused := e.statuses[f.Culprits[0]].Paused.Round(precision)
		f.Text = fmt.Sprintf("%s: frozen for %v (%s)", e.name(f.Culprits...), paused, first.Text)
	case first.Peer == reporters[0]:
		f = e.unknownLink(reporters)
	default:
		f.Reason = fault.LinkBroken
		f.Text = e.linkFailed(reporters[0], first.Peer) + first.Text
	}
	return f, confidence
}

func (e *Evidence) frozen(silent []int) *fault.Fault {
	return &fault.Fault{Reason: fault.Silent, Culprits: silent, Text: e.name(silent...) + ": frozen or unreachable"}
}

// leavingExplains reports whether a connection broke because its peer has left the group
// too early. It did not if the rank needs nothing more of the peer, or if that still has its connections.
func (e *Evidence) leavingExplains(rank int, s *Symptom) bool {
	g, peer := e.group(rank, s.Group), e.group(s.Peer, s.Group)
	switch {
	case g == nil:
		return true
	case peer == nil:
		return g.Issued > g.Done || g.exchangesWith(s.Peer)
	}
	return peer.Issued < g.Issued || peer.Drained && g.exchangesWith(s.Peer)
}

// preferStalledLink corrects the verdict on a timeout, if data is being lost between two ranks
// that are alive. The ranks that wait for it would seem to be late, or to wait for each other.
func (e *Evidence) preferStalledLink(f *fault.Fault) *fault.Fault {
	if f.Reason != fault.Timeout && f.Reason != fault.Deadlock {
		return f
	}
	for rank, s := range e.statuses {
		for i := 0; s != nil && i < len(s.Stalled); i++ {
			if peer := s.Stalled[i]; e.statuses[peer] != nil {
				return &fault.Fault{Reason: fault.Timeout, Deadline: f.Deadline, Text: e.linkFailed(rank, peer) + "its packets are lost"}
			}
		}
	}
	return f
}

// linkFailed begins a sentence that the error completes.
func (e *Evidence) linkFailed(from, to int) string {
	return fmt.Sprintf("the link from %s to %s failed, though both are alive: ", e.name(from), e.name(to))
}

// unknownLink judges errors that name no peer, as NCCL's do. It quotes one that is more
// than the effect of another rank's error, if there is one.
func (e *Evidence) unknownLink(reporters []int) *fault.Fault {
	at := slices.IndexFunc(reporters, func(rank int) bool { return e.symptom(rank).Code == fault.CodeNCCL })
	rank := reporters[max(at, 0)]
	s := e.symptom(rank)
	return &fault.Fault{Reason: fault.LinkBroken, Code: s.Code, Text: e.name(rank) + " got an error, though all ranks are alive: " + s.Text}
}
