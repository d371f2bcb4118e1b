package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// firmness says how much more evidence could change a verdict.
type firmness int

const (
	certain      firmness = iota // more answers could only add culprits
	unlessSilent                 // it rests on who has not answered
	likely                       // ranks that have yet to make the call could add culprits
	doubtful                     // they could turn it around
)

// judge gives the verdict. Causes come before their effects: a death explains a
// broken link, and a mismatch explains a wait.
func (e *evidence) judge() (*fault.Fault, firmness) {
	if f := e.death(); f != nil {
		return e.during(f, nil), certain
	}
	if f, firm := e.mismatch(); f != nil {
		return f, firm
	}
	for _, reason := range []fault.Reason{fault.Unavailable, fault.Failed, fault.Aborted, fault.Canceled} {
		if ranks := e.complainants(reason); len(ranks) > 0 {
			return e.during(e.confession(reason, ranks), ranks), certain
		}
	}
	if ranks := e.complainants(fault.Mismatch); len(ranks) > 0 {
		if len(e.unheard()) > 0 { // their records may yet show the odd one
			return e.during(e.quarrel(ranks), ranks), doubtful
		}
		return e.during(e.quarrel(ranks), ranks), likely
	}
	if f := e.unplugged(); f != nil {
		return e.during(f, nil), unlessSilent
	}
	if ranks := e.complainants(fault.Silent, fault.LinkBroken); len(ranks) > 0 {
		return e.during(e.lostContact(ranks), ranks), unlessSilent
	}
	return e.holdUp(), unlessSilent
}

func (e *evidence) complainants(reasons ...fault.Reason) []int {
	var ranks []int
	for rank, s := range e.statuses {
		if s != nil && s.Complaint != nil && slices.Contains(reasons, s.Complaint.Reason) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// during sets a verdict's call: that of a witness, or else the longest in progress.
func (e *evidence) during(f *fault.Fault, witnesses []int) *fault.Fault {
	var best *GroupStatus
	for rank, g := range e.all() {
		if !g.busy() {
			continue
		}
		if slices.Contains(witnesses, rank) && e.statuses[rank].Complaint.Group == g.ID {
			best = g
			break
		}
		if best == nil || g.Age > best.Age {
			best = g
		}
	}
	if best != nil {
		f.Seq, f.Call = best.current()
		if at := best.inProgress().at(); at != "" {
			f.Text += "; the call is" + at
		}
	}
	return f
}

func (e *evidence) death() *fault.Fault {
	var dead, cut []int
	for _, rank := range keys(e.dead) {
		// Two ranks that each report the other dead have only lost their link.
		s := e.statuses[rank]
		if s != nil && slices.ContainsFunc(s.Dead, func(o int) bool { return e.statuses[o] != nil && slices.Contains(e.statuses[o].Dead, rank) }) {
			cut = append(cut, rank)
		} else {
			dead = append(dead, rank)
		}
	}
	switch {
	case len(dead) > 0:
		return e.died(dead)
	case len(cut) > 0:
		return &fault.Fault{Reason: fault.LinkBroken, Text: "connections were reset between " + e.name(cut...) + ", which are alive"}
	}
	return nil
}

func (e *evidence) died(ranks []int) *fault.Fault {
	return &fault.Fault{Reason: fault.Died, Culprits: ranks, Text: e.name(ranks...) + " ended without closing the group"}
}

// quarrel judges mismatches that only two ranks each can see. A rank is the odd
// one if it is party to all, with more than one other.
func (e *evidence) quarrel(witnesses []int) *fault.Fault {
	first := e.statuses[witnesses[0]].Complaint
	f := &fault.Fault{Reason: fault.Mismatch, Code: first.Code, Text: fmt.Sprintf("rank %d disagrees with rank %d: %s", witnesses[0], first.Peer, first.Text)}
	common := slices.DeleteFunc([]int{witnesses[0], first.Peer}, func(party int) bool {
		return slices.ContainsFunc(witnesses, func(rank int) bool { return rank != party && e.statuses[rank].Complaint.Peer != party })
	})
	if len(common) == 1 {
		f.Culprits, f.Text = common, fmt.Sprintf("%s; %s disagrees with several ranks", f.Text, e.name(common...))
	}
	return f
}

// unplugged judges silence on a host that is cut off, where all others seem at fault.
func (e *evidence) unplugged() *fault.Fault {
	witness := slices.IndexFunc(e.statuses, func(s *Status) bool { return s != nil && s.Unplugged != "" })
	silent := e.unheard()
	if witness < 0 || len(silent) == 0 {
		return nil
	}
	var here []int
	for rank, s := range e.statuses {
		if s != nil && e.hosts[rank] == e.hosts[witness] {
			here = append(here, rank)
		}
	}
	text := fmt.Sprintf("%s: cut off from %s, since %s has no link", e.name(here...), lists.Ranks(silent), e.statuses[witness].Unplugged)
	return &fault.Fault{Reason: fault.Silent, Culprits: here, Text: text}
}

func (e *evidence) confession(reason fault.Reason, ranks []int) *fault.Fault {
	c := e.statuses[ranks[0]].Complaint
	f := &fault.Fault{Reason: reason, Code: c.Code, Culprits: ranks, Deadline: c.Deadline, Text: "by " + e.name(ranks...) + ": " + c.Text}
	if reason == fault.Failed || reason == fault.Unavailable {
		f.Text = e.name(ranks...) + " failed: " + c.Text
	}
	if awaited := e.trace(e.stalled(stallAfter)).describe(e); reason == fault.Canceled && awaited != "" {
		f.Text += ", while waiting for " + awaited
	}
	return f
}

// lostContact judges complaints of silence and of broken connections.
func (e *evidence) lostContact(witnesses []int) *fault.Fault {
	var left, thawed []int
	silent := e.unheard()
	for _, rank := range witnesses {
		c := e.statuses[rank].Complaint
		if c.Reason == fault.LinkBroken && e.hasLeft(c.Peer, c.Group) {
			left = append(left, c.Peer)
		}
		if s := e.statuses[c.Peer]; c.Reason == fault.Silent && s != nil && s.Paused > 0 {
			thawed = append(thawed, c.Peer)
		}
	}
	first := e.statuses[witnesses[0]].Complaint
	switch {
	case len(left) > 0:
		return e.desertion(lists.Distinct(left))
	case len(silent) > 0:
		return &fault.Fault{Reason: fault.Silent, Code: first.Code, Culprits: silent, Text: fmt.Sprintf("%s: frozen or unreachable (%s)", e.name(silent...), first.Text)}
	case len(thawed) > 0:
		thawed = lists.Distinct(thawed)
		text := fmt.Sprintf("%s: frozen for %v (%s)", e.name(thawed...), e.statuses[thawed[0]].Paused.Round(100*time.Millisecond), first.Text)
		return &fault.Fault{Reason: fault.Silent, Code: first.Code, Culprits: thawed, Text: text}
	}
	text := fmt.Sprintf("the link from %s to %s failed, though both are alive: %s", e.name(witnesses[0]), e.name(first.Peer), first.Text)
	return &fault.Fault{Reason: fault.LinkBroken, Code: first.Code, Text: text}
}

func (e *evidence) desertion(ranks []int) *fault.Fault {
	switch {
	case e.vanished(ranks[0]) && len(e.hosts) > 2 && len(e.gone) == len(e.hosts)-1:
		return &fault.Fault{Reason: fault.LinkBroken, Text: "all other ranks ended before this one had a link to any; their output says why"}
	case e.vanished(ranks[0]):
		return e.died(ranks)
	}
	return &fault.Fault{Reason: fault.Left, Culprits: ranks, Text: e.name(ranks...) + " left the group without making this call"}
}

// holdUp judges calls that waited too long, or in vain.
func (e *evidence) holdUp() *fault.Fault {
	witnesses := e.complainants(fault.Timeout)
	var waiters []waiter
	var waited time.Duration
	deadline := false
	for _, rank := range witnesses {
		c := e.statuses[rank].Complaint
		if g := e.group(rank, c.Group); g != nil {
			waiters, waited, deadline = append(waiters, waiter{rank, g}), max(waited, g.Age, c.Waited), deadline || c.Deadline
		}
	}
	if len(waiters) == 0 {
		waiters = e.stalled(0)
	}
	t := e.trace(waiters)
	f := &fault.Fault{Reason: fault.Timeout, Culprits: t.culprits(), Deadline: deadline}
	after := "after " + waited.Round(100*time.Millisecond).String()
	if waited < 100*time.Millisecond {
		after = "soon"
	}
	switch {
	case len(t.left) > 0 && (len(witnesses) == 0 || len(t.left) == len(f.Culprits)):
		f = e.desertion(t.left)
	case len(witnesses) == 0 && len(t.silent) > 0: // the rank that complained is now silent itself
		f.Reason, f.Culprits, f.Text = fault.Silent, t.silent, e.name(t.silent...)+": frozen or unreachable"
	case len(witnesses) == 0:
		f.Reason, f.Culprits, f.Text = fault.LinkBroken, nil, "a rank began to report a fault, and was not heard again"
	case len(t.cycle) > 0:
		f.Reason, f.Text = fault.Deadlock, after+", waiting for "+t.describe(e)
	case len(f.Culprits) > 0:
		f.Text = after + ", waiting for " + t.describe(e)
	default:
		f.Text = after + ", though all ranks are alive and have made the call: a link is slow or drops packets, or the timeout is too short"
	}
	return e.during(f, witnesses)
}

// mismatch finds the first collective on which ranks of a group disagree.
func (e *evidence) mismatch() (*fault.Fault, firmness) {
	for g := range e.groups() {
		members := e.members(g)
		first := map[uint64]coll.Signature{}
		var disputed uint64
		for _, rank := range members {
			m := e.group(rank, g.ID)
			for i := 0; m != nil && i < len(m.Recent); i++ {
				r := &m.Recent[i]
				if s, ok := first[r.Index]; !ok {
					first[r.Index] = r.Signature
				} else if s != r.Signature && (disputed == 0 || r.Index < disputed) {
					disputed = r.Index
				}
			}
		}
		if disputed != 0 {
			if f, firm := e.dispute(g.ID, members, disputed); f != nil {
				return f, firm
			}
		}
	}
	return nil, certain
}

// dispute blames the minority on one collective.
func (e *evidence) dispute(id uint64, members []int, index uint64) (*fault.Fault, firmness) {
	var voters []int
	var records []*Record
	for _, rank := range members {
		if g := e.group(rank, id); g != nil && g.record(index) != nil {
			voters, records = append(voters, rank), append(records, g.record(index))
		}
	}
	signatures, camps := fault.Camps(voters, func(i int) coll.Signature { return records[i].Signature })
	if len(camps) < 2 {
		return nil, certain
	}
	culprits, largest := fault.Minority(camps)
	recordOf := func(camp int) *Record { return records[slices.Index(voters, camps[camp][0])] }

	var odd []string
	field := ""
	for i := range camps {
		if i != largest && len(odd) < 3 {
			field = signatures[i].Differs(signatures[largest])
			if recordOf(i).Within != recordOf(largest).Within {
				field = "collective"
			}
			odd = append(odd, fmt.Sprintf("%s called %v%s", e.name(camps[i]...), recordOf(i), recordOf(i).at()))
		}
	}
	f := &fault.Fault{Reason: fault.Mismatch, Culprits: culprits, Seq: recordOf(largest).Seq, Call: recordOf(largest).String()}
	verb := "differs"
	if field == "counts" {
		verb = "differ"
	}
	f.Text = fmt.Sprintf("the %s %s: %s; %s called %s", field, verb, strings.Join(odd, "; "), lists.Ranks(camps[largest]), f.Call+recordOf(largest).at())
	switch {
	case len(voters) == len(members):
		return f, certain
	case 2*len(camps[largest]) > len(members):
		return f, likely
	}
	return f, doubtful
}
