package hook

import (
	"maps"
	"strconv"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// This file has Gloo's sends and receives, which its flight recorder leaves out.

// A channel is the sends to one peer, or the receives from it.
type channel struct{ group, kind, peer string }

// transfers are the notes of a channel that still matter.
type transfers struct {
	posted  note            // the last
	awaited map[uint64]note // by number; those that have failed too
}

// forgetWaits serves after notes were lost, since those may have said that a wait has ended.
func (l *callLog) forgetWaits() {
	for _, t := range l.transfers {
		clear(t.awaited)
	}
}

func (l *callLog) addTransfer(c channel, n note) {
	t := l.transfers[c]
	if t == nil {
		t = &transfers{awaited: map[uint64]note{}}
		l.transfers[c] = t
	}
	if l.transferSince.IsZero() {
		l.transferSince = n.at
	}
	began, known := t.awaited[n.number]
	switch n.state {
	case "posted":
		t.posted = n
		maps.DeleteFunc(t.awaited, func(_ uint64, n note) bool { return n.state == "failed" }) // the program went on
	case "awaited":
		t.awaited[n.number] = n
	case "failed":
		began.state = n.state
		t.awaited[n.number] = began
	case "ended":
		if known {
			l.transferTime += n.at.Sub(began.at)
		}
		delete(t.awaited, n.number)
	}
}

// fillTransfers adds Gloo's sends and receives to a snapshot.
func (l *callLog) fillTransfers(s *Snapshot, now time.Time) {
	for c, t := range l.transfers {
		peer, ok := l.groups[c.group].member(c.peer)
		if c.peer == strconv.Itoa(judge.AnyRank) {
			peer, ok = judge.AnyRank, true
		}
		add := func(n note, awaited bool) {
			tag, _ := strconv.Atoi(n.detail)
			if ok && n.number > 0 {
				s.Transfers = append(s.Transfers, judge.Transfer{
					Group: c.group, Call: n.call, Peer: peer, Tag: tag, Number: n.number, Awaited: awaited, Age: now.Sub(n.at),
				})
			}
		}
		for _, n := range t.awaited {
			if n.state == "awaited" || s.Error != nil { // a program may catch the error, and go on
				add(n, true)
			}
		}
		add(t.posted, false)
	}
	if !l.transferSince.IsZero() {
		s.TransferShare += float64(l.transferTime) / float64(max(now.Sub(l.transferSince), 1))
		const window = 10 * time.Second
		if now.Sub(l.transferSince) > 2*window { // halve the weight of the past
			l.transferTime /= 2
			l.transferSince = now.Add(-now.Sub(l.transferSince) / 2)
		}
	}
}
