package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/shrink"
	"github.com/allsum-go/allsum/internal/lists"
)

// An agreement is this rank's part in choosing the members of a new job, after the verdict.
// Package shrink has the logic. It begins with this rank's Shrink, or with another rank's
// first message. So a rank whose program is late still sends heartbeats, and is waited for.
//
// Meanwhile each rank has a link to every other. Its state goes out on all links, lifelines
// too, and first on each new one. So a link that is closed has delivered the peer's vote.
type agreement struct {
	node *shrink.Node
	sent shrink.State

	// These times are those of the runClock.
	began     time.Duration
	canWinAt  time.Duration // when the node last could
	over      bool
	done      chan struct{} // is closed when over is set, and publishes the rest
	members   []shrink.Member
	whyFailed *fault.Fault
}

// Shrink returns the members of the new job, which include this rank, or the reason why this
// rank gets none. There must be a verdict. The port is where this rank listens in the new job.
// It can be called only once, and before Close.
func (m *Monitor) Shrink(ctx context.Context, port uint16) ([]shrink.Member, *fault.Fault) {
	var a *agreement
	m.postAndWait(func() {
		a = m.beginAgreement()
		a.node.Call(port)
		m.tick()
	})
	select {
	case <-a.done:
	case <-ctx.Done():
		m.postAndWait(func() { a.fail(m.interrupted(ctx)) })
	}
	return a.members, a.whyFailed
}

// beginAgreement returns the agreement, and begins it if there is none.
func (m *Monitor) beginAgreement() *agreement {
	if m.agreement != nil {
		return m.agreement
	}
	now := m.run.read(time.Now())
	m.agreement = &agreement{node: shrink.NewNode(m.Rank, m.size, m.verdict.Culprits), began: now, canWinAt: now, done: make(chan struct{})}
	for rank := range m.size {
		if rank == m.Rank || m.peers.ended(rank) {
			continue
		}
		if m.peers.contacts[rank] == nil {
			m.peers.contacts[rank] = &contact{heardAt: now}
		}
		m.peers.contacts[rank].established = true // so that it is dialed until it answers
	}
	m.timer.Reset(0)
	return m.agreement
}

func (m *Monitor) agreeing() bool { return m.agreement != nil && !m.agreement.over }

// shrinkState returns the first message's part on a new link, or nil.
func (m *Monitor) shrinkState() *shrink.State {
	if m.agreement == nil {
		return nil
	}
	return new(m.agreement.node.State())
}

func (m *Monitor) onShrinkState(from int, s *shrink.State) {
	if m.verdict != nil && !m.leaving && s.Valid(m.size) {
		m.beginAgreement().node.Receive(from, *s)
		m.advanceAgreement()
	}
}

// tickAgreement is the tick while an agreement is under way.
func (m *Monitor) tickAgreement(now time.Time) {
	m.stepRunClock()
	m.watchNeighbors(now)
	node := m.agreement.node
	for rank, c := range m.peers.contacts {
		switch refused := c.refused && !m.linked(rank); {
		case refused && m.NeverVoted != nil && m.NeverVoted(rank):
			node.End(rank)
		case refused || m.silentInAgreement(m.unheard(c, now)):
			node.Lose(rank)
		}
	}
	for rank := range m.size {
		if m.peers.ended(rank) {
			node.End(rank)
		}
	}
	m.advanceAgreement()
	m.timer.Reset(minTick + m.slack/8)
}

func (m *Monitor) silentInAgreement(unheard time.Duration) bool {
	return m.Silence > 0 && unheard > m.Silence || m.Timeout > 0 && unheard > m.Timeout
}

// advanceAgreement steps the node, sends its state, and ends the agreement if it is time for that.
func (m *Monitor) advanceAgreement() {
	a := m.agreement
	if a.over {
		return
	}
	now := m.run.read(time.Now())
	late := a.node.State().Stage == shrink.Idle && m.Timeout > 0 && now-a.began > m.Timeout
	if late {
		a.node.Withdraw()
	}
	a.node.Step()
	m.sendShrinkState()
	if a.node.CanWin() {
		a.canWinAt = now
	}
	switch {
	case a.sent.Stage == shrink.Decided:
		a.members = a.sent.Vote
		a.end()
	case slices.Contains(m.verdict.Culprits, m.Rank):
		a.fail(m.verdict)
	case late:
		text := fmt.Sprintf("after %v, the other ranks went on without rank %d, which had not called Shrink", m.Timeout, m.Rank)
		a.fail(&fault.Fault{Reason: fault.Timeout, Call: "shrink", Culprits: []int{m.Rank}, Text: text, Continues: true})
	// The wait is for news of deaths, which make a majority smaller.
	case a.node.Abstained() || now-a.canWinAt > responseTimeout+m.slack:
		a.fail(m.noMajority())
		m.withdraw()
	}
}

// sendShrinkState sends the node's state if it has changed, and confirms a new vote once that is written.
func (m *Monitor) sendShrinkState() {
	a := m.agreement
	state := a.node.State()
	if state.Serial == a.sent.Serial {
		return
	}
	newVote := state.Vote != nil && a.sent.Vote == nil
	a.sent = state
	if newVote && m.OnVote != nil {
		m.OnVote()
	}
	m.flood(&message{Shrink: &state}, nil)
	if !newVote {
		return
	}
	// A later link begins with the vote.
	links := slices.Clone(m.peers.links)
	m.workers.Go(func() {
		flushOrReset(links, flushTimeout+m.slack)
		m.post(func() {
			a.node.Confirm()
			m.advanceAgreement()
		})
	})
}

// withdraw tells the others that this rank will not vote, unless it has.
func (m *Monitor) withdraw() {
	m.agreement.node.Withdraw()
	m.sendShrinkState()
}

// leaveAgreement is Close's part in an agreement, and reports whether there is one.
// It is for other goroutines.
func (m *Monitor) leaveAgreement() (began bool) {
	var links []*link
	m.postAndWait(func() {
		began = m.agreement != nil
		if began {
			m.withdraw()
			links = slices.Clone(m.peers.links)
		}
	})
	flushOrReset(links, flushTimeout+m.slack)
	return began
}

func (a *agreement) end() {
	a.over = true
	close(a.done)
}

// fail ends the agreement without a group for this rank, unless it is over.
func (a *agreement) fail(why *fault.Fault) {
	if !a.over {
		a.whyFailed = why
		a.end()
	}
}

// noMajority names no culprit, since this rank cannot tell on which side the fault is.
func (m *Monitor) noMajority() *fault.Fault {
	node := m.agreement.node
	state := node.State()
	unreached := slices.DeleteFunc(slices.Clone(state.Lost), func(rank int) bool { return slices.Contains(state.Abstained, rank) })
	text := "this rank is not among a majority of the ranks that may be alive"
	switch {
	case node.LeftOut() || node.Abstained():
		text = "other ranks have lost this one, and have gone on without it"
	case len(unreached) > 0:
		text += ": it has lost " + lists.Ranks(unreached) + ", which may go on without it"
	}
	return &fault.Fault{Reason: fault.LinkBroken, Call: "shrink", Text: text}
}

// interrupted explains a Shrink whose context has ended.
func (m *Monitor) interrupted(ctx context.Context) *fault.Fault {
	if errors.Is(ctx.Err(), context.Canceled) {
		cause := context.Cause(ctx)
		return &fault.Fault{Reason: fault.Canceled, Call: "shrink", Culprits: []int{m.Rank}, Text: cause.Error(), Cause: cause}
	}
	f := &fault.Fault{Reason: fault.Timeout, Call: "shrink", Culprits: m.agreement.node.Awaited(), Text: "waiting for the other ranks to agree"}
	f.Deadline = errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	if len(f.Culprits) > 0 {
		f.Text = "waiting for " + lists.Ranks(f.Culprits) + " to call Shrink"
	}
	return f
}
