package launch

import "slices"

// This file has the launcher's part in naming the lost host of a job that is not elastic. If the network
// splits, each side blames the other, and either may be first. As in an elastic job, the master is at
// fault if most hosts are cut off from it.

// A split holds what the two sides have reported.
type split struct {
	byMaster      *Failure // its verdict, through any node
	againstMaster *Failure
}

// onLoss takes an outcome which says that some node is lost.
func (l *launcher) onLoss(reporter int, o Outcome) {
	if reporter != 0 && l.blamesMaster(o.Failure) {
		l.split.againstMaster = o.Failure
		l.addCutOff(reporter)
		return
	}
	if !o.Left {
		l.split.byMaster = o.Failure
	}
	for _, node := range o.Failure.Nodes {
		delete(l.pending, node) // it may never answer
		l.addCutOff(node)
	}
}

func (l *launcher) addCutOff(node int) {
	if !slices.ContainsFunc(l.losses.cutOff, func(h cutOffHost) bool { return h.node == node }) {
		l.losses.cutOff = append(l.losses.cutOff, cutOffHost{node: node})
	}
}

// awaitsOutcomes reports whether any node owes an outcome, other than a master that may never answer.
func (l *launcher) awaitsOutcomes() bool {
	mayNeverAnswer := l.split.againstMaster != nil && l.split.byMaster == nil
	if mayNeverAnswer && l.pending[0] {
		return len(l.pending) > 1
	}
	return len(l.pending) > 0
}

// judgeSplit decides which side is right, if a host has blamed the master.
func (l *launcher) judgeSplit() {
	switch s := l.split; {
	case s.againstMaster == nil || l.cause != nil:
	case l.mostAreCutOff():
		l.losses.master = s.againstMaster
	case s.byMaster != nil:
		l.outcome.Failure = s.byMaster
	}
}
