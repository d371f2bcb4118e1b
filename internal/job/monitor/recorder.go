package monitor

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
)

// runAhead is the most collectives in a row that a rank finishes without
// hearing from all the others.
const runAhead = 128

// keepRecent is how many calls a status shows even if all ranks agreed on them.
const keepRecent = 2

// A Record is one collective in a flight record.
type Record struct {
	Index     uint64 // among the group's collectives, from 1
	Seq       uint64 // as users count: allsum's own calls take no number of their own
	Signature coll.Signature
	Within    string        `json:",omitempty"` // the public method that issued it, if not Do
	At        time.Duration // on the roster's clock; in a Status, how long ago
	Site      string        `json:",omitempty"` // only in a Status: where the program made the call

	tag uint64
}

func (r *Record) String() string {
	if r.Within != "" {
		return r.Within
	}
	return r.Signature.String()
}

// A Recorder is the flight record of one rank in one group. The goroutine that
// runs the group's calls writes it, and the roster reads it.
type Recorder struct {
	roster  *Monitor
	id      uint64
	members []int         // nil: all ranks of the job
	folded  runs          // the same
	settle  chan struct{} // the roster's signal that settled has grown

	ended uint32 // begun, as of the last End

	mu            fence.Lock // taken by lock
	begun, booked uint32     // count Begin, and the Ends that lock has seen
	// Counts of collectives: those begun, those over, those known here to be
	// accepted by all ranks, and those known to be over on all.
	issued, done, confirmed, settled uint64
	confirming                       uint64 // what confirmed becomes when the calls in progress end
	seq, tag                         uint64
	recent                           []Record
	within                           string
	turn                             uint64 // counts Begin and End, so it is odd during a call
	closing, drained                 bool
	sends, recvs                     []int
	naps                             uint64
	flight

	// The roster's goroutine alone uses these.
	seenTurn    uint64
	seenAt      time.Time
	loggedAt    time.Time
	sampledTurn uint64
}

// SetPhase files the calls from now on under the name of a method, which takes
// the next number if numbered. An empty name ends that.
func (l *Recorder) SetPhase(name string, numbered bool) {
	l.lock()
	defer l.mu.Unlock()
	if l.within = name; numbered {
		l.seq++
	}
}

// Begin enters prepared calls, and sets the Tag and Confirm of each collective.
func (l *Recorder) Begin(calls []coll.Call) {
	now := time.Duration(l.roster.clock.Load())
	l.lock()
	l.turn, l.begun = l.turn+1, l.begun+1
	for i := range calls {
		c := &calls[i]
		if c.Kind.PointToPoint() {
			l.notePair(c, now)
			continue
		}
		if l.issued++; l.within == "" {
			l.seq++
		}
		l.tag = c.Chain(l.tag)
		c.Digest = l.tag
		if c.Confirms() {
			l.confirming = l.issued
		} else if l.issued-l.confirming == runAhead {
			l.confirming, c.Confirm = l.issued, true
		}
		if len(l.recent) == cap(l.recent) {
			l.recent = slices.Grow(append(l.recent[:0], l.kept()...), runAhead)
		}
		l.recent = l.recent[:len(l.recent)+1]
		r := &l.recent[len(l.recent)-1]
		r.Index, r.Seq, r.Within, r.At = l.issued, l.seq, l.within, now
		r.Signature, r.tag = c.Signature, l.tag
	}
	l.mu.Unlock()
}

// open returns the records that another rank may yet dispute, and a few more.
func (l *Recorder) open() []Record {
	return l.recent[max(0, len(l.recent)-int(l.issued-l.confirmed)-keepRecent):]
}

// Next implements part of coll.Watch.
func (l *Recorder) Next(tag uint64) {
	l.lock()
	defer l.mu.Unlock()
	unfinished := l.recent[len(l.recent)-int(l.issued-l.done):]
	for i := range slices.IndexFunc(unfinished, func(r Record) bool { return r.tag == tag }) {
		l.turn, l.done, l.nexts = l.turn+2, l.done+1, l.nexts+1
		if unfinished[i].Signature.Confirms() {
			l.confirmed = l.done
		}
	}
}

// End notes that the calls of the last Begin succeeded.
func (l *Recorder) End() { fence.Release(&l.ended, l.begun) }

// lock takes mu, and books an End, which does not take the time to.
func (l *Recorder) lock() {
	l.mu.Lock()
	if l.booked != l.begun && atomic.LoadUint32(&l.ended) == l.begun {
		l.booked, l.turn = l.begun, l.turn+1
		l.done, l.confirmed = l.issued, l.confirming
	}
}

// Blocked implements part of coll.Watch.
func (l *Recorder) Blocked(sends, recvs []int) {
	l.lock()
	defer l.mu.Unlock()
	l.naps++
	l.sends, l.recvs = append(l.sends[:0], sends...), append(l.recvs[:0], recvs...)
}

// Closing notes that this rank will issue no more calls.
func (l *Recorder) Closing() {
	l.lock()
	defer l.mu.Unlock()
	l.closing, l.turn = true, (l.turn+2)|1
}

// ConfirmLastCalls waits until all ranks have accepted this rank's collectives, or there
// is a verdict. It follows Closing, once all that was sent has left.
func (l *Recorder) ConfirmLastCalls() {
	l.mu.Lock()
	l.drained = true
	l.mu.Unlock()
	for l.unsettled() {
		l.roster.post(l.roster.tick)
		select {
		case <-l.settle:
		case <-l.roster.decided:
			return
		}
	}
}

func (l *Recorder) unsettled() bool {
	l.lock()
	defer l.mu.Unlock()
	return l.drained && max(l.confirmed, l.settled) < l.issued
}

func (l *Recorder) settleThrough(n uint64) {
	l.lock()
	defer l.mu.Unlock()
	if n > l.settled {
		l.settled = n
		select {
		case l.settle <- struct{}{}:
		default:
		}
	}
}

// Close takes the ledger off the roster.
func (l *Recorder) Close() {
	r := l.roster
	r.call(func() {
		r.ledgers = slices.DeleteFunc(r.ledgers, func(o *Recorder) bool { return o == l })
		r.noteEnds([]End{{l.id, l.issued}})
	})
}

// jobRank returns the job's number for a rank of this group.
func (l *Recorder) jobRank(rank int) int {
	if l.members == nil {
		return rank
	}
	return l.members[rank]
}

// age returns how long the call in progress has lasted, to within a tick. The
// roster times calls by looking, so that a call need not read a clock.
func (l *Recorder) age(now time.Time) (age time.Duration, busy bool) {
	l.lock()
	turn := l.turn
	l.mu.Unlock()
	if turn != l.seenTurn {
		l.seenTurn, l.seenAt = turn, now
	}
	return now.Sub(l.seenAt), turn%2 == 1
}

func (l *Recorder) status(now time.Time) GroupStatus {
	age, _ := l.age(now)
	unsettled := l.unsettled()
	l.lock()
	defer l.mu.Unlock()
	// Of several collectives issued together, those not yet begun do not count.
	begun, recent := min(l.issued, l.done+1), l.open()
	s := GroupStatus{
		ID: l.id, Members: l.folded, Issued: begun, Done: l.done, Recent: slices.Clone(recent[:len(recent)-int(l.issued-begun)]),
		Turn: l.turn, Closing: l.closing, Drained: l.drained, Settling: unsettled, Naps: l.naps,
	}
	l.annotate(&s, now.Sub(l.roster.epoch))
	if l.turn == l.seenTurn {
		s.Age = age
	}
	for i := range s.Recent {
		s.Recent[i].At = now.Sub(l.roster.epoch) - s.Recent[i].At
	}
	for _, rank := range l.sends {
		s.Sends = append(s.Sends, l.jobRank(rank))
	}
	for _, rank := range l.recvs {
		s.Recvs = append(s.Recvs, l.jobRank(rank))
	}
	return s
}
