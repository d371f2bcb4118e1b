package launch

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
)

// This file has the launcher's part when Hosts are cut off from the master. Each side then blames the
// other, and either may report first. The master is at fault if most hosts are cut off from it.

type cutOffHost struct {
	node     int
	at       time.Time // for expireCutOffs, in an elastic job
	restarts int       // as far as it knew
	abstains bool      // the fault may be its own
}

// addCutOff takes the outcome of a node that has lost the master.
func (h *hostLosses) addCutOff(node int, o Outcome) {
	h.cutOff = append(h.cutOff, cutOffHost{node: node, at: awake.Now(), restarts: o.Restarts, abstains: o.Complaint == nil})
	h.complaint = cmp.Or(o.Complaint, h.complaint)
}

// addUnheard takes a node that the master has lost, and whose outcome the launcher does not wait for.
// It counts as a vote against the master.
func (h *hostLosses) addUnheard(node int) {
	h.cutOff = append(h.cutOff, cutOffHost{node: node})
}

// mostAreCutOff reports whether the master is at fault. If so, losses.complaint is not nil.
func (l *launcher) mostAreCutOff() bool {
	votes := 0
	voters := len(l.agents) - len(l.losses.gone)
	for _, host := range l.losses.cutOff {
		if host.abstains {
			voters--
		} else {
			votes++
		}
	}
	return l.losses.complaint != nil && 2*votes > voters
}

// judgeCutOffs chooses the side to believe, at the end of a job that is not elastic.
func (l *launcher) judgeCutOffs() {
	if l.verdict == nil || len(l.losses.cutOff) == 0 || l.cause != nil {
		return
	}
	f := l.verdict.Failure
	blamesOtherHost := f != nil && f.Code == NodeLost && !slices.Contains(f.Nodes, 0)
	if blamesOtherHost && l.mostAreCutOff() {
		f = l.losses.complaint
		l.correctHistory(&l.history, f)
	}
	l.outcome.Failure = f
}

// correctHistory blames the lost master for the attempt that it has ended. If it was cut off from
// most hosts, it has blamed one of them, and may have used a restart for that.
func (l *launcher) correctHistory(h *History, why *Failure) {
	cause := new(Outcome{Failure: why}.finding())
	var cutOff []string
	restarts := l.inherited.Restarts
	for _, host := range l.losses.cutOff {
		cutOff = append(cutOff, l.job.Hosts[host.node].Name)
		restarts = max(restarts, host.restarts)
	}
	h.Restarts = max(h.Restarts, restarts) // the master's last news may not have arrived
	h.endAttempt(cause)
	if !l.mostAreCutOff() {
		return
	}
	blamesCutOff := func(f *report.Finding) bool {
		return f != nil && f.ID == string(Failed) && len(f.Hosts) == 1 && slices.Contains(cutOff, f.Hosts[0])
	}
	for i, a := range h.Attempts {
		if a.Number > l.inherited.Started && blamesCutOff(a.Cause) {
			h.Attempts[i].Cause = cause
			h.Restarts = restarts
		}
	}
}
