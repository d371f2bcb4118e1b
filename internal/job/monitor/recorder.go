package monitor

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// maxRunAhead is the most collectives in a row that a rank finishes without hearing
// from all other ranks.
const maxRunAhead = 128

// A Recorder is the flight recorder of one rank in one group. The goroutine that runs
// the group's calls writes it, through the exported methods. The event loop reads it.
//
// A batch is the calls from one Begin to its End.
type Recorder struct {
	monitor       *Monitor
	id            uint64
	members       []int         // nil means all ranks of the job
	memberRanges  blame.Ranges  // members in compact form
	doneByAllGrew chan struct{} // the event loop signals here when it raises doneByAll

	// lastEnded is the number of the last batch that has ended. End stores it without
	// taking the lock, which would cost time. The next call of lock does the rest.
	lastEnded uint32

	mu           fence.Lock // guards the following; take it with lock
	batchesBegun uint32
	batchesEnded uint32 // the last value of lastEnded that lock has seen
	progress     uint64 // grows whenever a call begins or ends

	// These count the group's collectives.
	issued         uint64 // were passed to Begin
	done           uint64 // have finished on this rank
	confirmed      uint64 // are known to match those of all ranks
	confirmedAtEnd uint64 // what confirmed will be when the batch ends
	doneByAll      uint64 // have finished on all ranks, as a query has shown

	seq, digest uint64                 // of the last collective
	phase, site string                 // for the calls to come
	collectives []callRecord           // the last ones, ending with number issued
	p2p         [historyLen]callRecord // a ring of the last sends and receives
	p2pIssued   uint64
	arrivals    []Arrival // a ring; nil without Config.Arrivals

	begunAt, timeout time.Duration // of the last batch
	messages         Messages      // nil until the backend is there
	queuedMessages   bool
	closing, drained bool

	// Only the event loop uses these.
	seenProgress    uint64
	seenAt          time.Time     // when it first saw that progress
	paused          time.Duration // how long the process has not run, in all
	seenCalls       uint64        // seenProgress, and the posted calls
	loggedAt        time.Time
	sampledProgress uint64
}

// A callRecord is one call, as the Recorder keeps it.
type callRecord struct {
	blame.Record               // without its Age
	issuedAt     time.Duration // on the monitor's clock
	digest       uint64        // of a collective
	batch        uint32        // of a send or a receive
}

// NewRecorder starts the flight recorder of a group. All of its ranks give the same id
// and members. Members are in the job's numbering, and nil means all ranks.
func (m *Monitor) NewRecorder(id uint64, members []int) *Recorder {
	r := &Recorder{
		monitor: m, id: id, members: members, memberRanges: blame.RangesOf(members),
		doneByAllGrew: make(chan struct{}, 1), digest: id, timeout: m.Timeout, seenAt: time.Now(),
	}
	if m.Arrivals {
		r.arrivals = make([]Arrival, keptArrivals)
	}
	m.postAndWait(func() { m.recorders = append(m.recorders, r) })
	return r
}

// lock takes mu, and completes an End that has happened since it was last held.
func (r *Recorder) lock() {
	r.mu.Lock()
	if r.batchesEnded != r.batchesBegun && atomic.LoadUint32(&r.lastEnded) == r.batchesBegun {
		r.batchesEnded = r.batchesBegun
		r.progress++
		r.done = r.issued
		r.confirmed = r.confirmedAtEnd
	}
}

// SetPhase records the calls from now on as parts of one operation, such as "split". If
// numbered, that operation takes the next number as users count. An empty name ends the phase.
func (r *Recorder) SetPhase(name string, numbered bool) {
	r.lock()
	defer r.mu.Unlock()
	r.phase = name
	if numbered {
		r.seq++
	}
}

// SetCallSite says where in the program the calls of the next batch were made.
func (r *Recorder) SetCallSite(site string) {
	r.lock()
	defer r.mu.Unlock()
	r.site = site
}

// Clock returns the time since the monitor started, to within a tick. It is safe from any goroutine.
func (r *Recorder) Clock() time.Duration { return time.Duration(r.monitor.clock.Load()) }

// Begin records a batch of prepared calls, and sets the Digest and Confirm of each collective.
// The timeout is for each of them, and 0 means none.
func (r *Recorder) Begin(calls []coll.Call, timeout time.Duration) {
	now := r.Clock()
	r.lock()
	r.begunAt, r.timeout = now, timeout
	r.batchesBegun++
	r.progress++
	for i := range calls {
		c := &calls[i]
		if c.Kind.PointToPoint() {
			rec := &r.p2p[r.p2pIssued%historyLen]
			r.p2pIssued++
			rec.Index = r.issued
			rec.Signature = c.Signature
			rec.Phase, rec.Site = r.phase, r.site
			rec.issuedAt = now
			rec.batch = r.batchesBegun
			continue
		}
		if len(r.collectives) == cap(r.collectives) {
			r.dropOldRecords()
		}
		r.issued++
		if r.phase == "" {
			r.seq++
		}
		r.digest = c.Chain(r.digest)
		c.Digest = r.digest
		if c.Confirms() {
			r.confirmedAtEnd = r.issued
			if r.arrivals != nil && r.phase == "" {
				r.noteArrival()
			}
		} else if r.issued-r.confirmedAtEnd == maxRunAhead {
			r.confirmedAtEnd = r.issued
			c.Confirm = true
		}
		// The record is filled in place, which is faster than appending a copy.
		r.collectives = r.collectives[:len(r.collectives)+1]
		rec := &r.collectives[len(r.collectives)-1]
		rec.Index, rec.Seq = r.issued, r.seq
		rec.Signature = c.Signature
		rec.Phase, rec.Site = r.phase, r.site
		rec.issuedAt = now
		rec.digest = r.digest
	}
	r.mu.Unlock()
}

// dropOldRecords makes room for more collectives. In a steady state it allocates nothing.
func (r *Recorder) dropOldRecords() {
	r.collectives = slices.Grow(append(r.collectives[:0], r.needed()...), maxRunAhead)
}

// needed returns the records that a status or a history may yet show.
func (r *Recorder) needed() []callRecord {
	return r.lastCollectives(max(r.issued-r.confirmed+statusExtra, r.issued-r.done+historyLen))
}

// lastCollectives returns the last n records, or all if there are fewer.
func (r *Recorder) lastCollectives(n uint64) []callRecord {
	return r.collectives[max(0, len(r.collectives)-int(n)):]
}

// Next records that the batch has come to the collective with that digest, so that those
// before it have finished. It implements part of coll.Watchdog.
func (r *Recorder) Next(digest uint64) {
	r.lock()
	defer r.mu.Unlock()
	unfinished := r.lastCollectives(r.issued - r.done)
	next := slices.IndexFunc(unfinished, func(rec callRecord) bool { return rec.digest == digest })
	for i := range max(next, 0) {
		r.progress++
		r.done++
		if unfinished[i].Signature.Confirms() {
			r.confirmed = r.done
		}
	}
}

// End records that the batch has succeeded.
func (r *Recorder) End() { fence.Release(&r.lastEnded, r.batchesBegun) }

// Closing records that this rank will issue no more calls. Closing counts as a call itself.
func (r *Recorder) Closing() {
	r.lock()
	defer r.mu.Unlock()
	r.closing = true
	r.timeout = r.monitor.Timeout
	r.progress++
}

// ConfirmLastCalls waits until all ranks have accepted this rank's collectives, or until
// there is a verdict. Call it after Closing, once all that was sent has left this host.
func (r *Recorder) ConfirmLastCalls() {
	r.lock()
	r.drained = true
	r.mu.Unlock()
	for r.confirming() {
		r.monitor.post(r.monitor.tick) // which starts a query
		select {
		case <-r.doneByAllGrew:
		case <-r.monitor.decided:
			return
		}
	}
}

// confirming reports whether ConfirmLastCalls is waiting.
func (r *Recorder) confirming() bool {
	r.lock()
	defer r.mu.Unlock()
	return r.drained && max(r.confirmed, r.doneByAll) < r.issued
}

func (r *Recorder) noteDoneByAll(n uint64) {
	r.lock()
	defer r.mu.Unlock()
	if n > r.doneByAll {
		r.doneByAll = n
		notify(r.doneByAllGrew)
	}
}

// Close removes the recorder from the monitor, which then knows the group as closed.
func (r *Recorder) Close() {
	m := r.monitor
	m.postAndWait(func() {
		m.recorders = slices.DeleteFunc(m.recorders, func(other *Recorder) bool { return other == r })
		m.noteClosed(blame.ClosedGroup{Group: r.id, Issued: r.issued})
	})
}

// age returns the time since a call last began or ended, to within a tick. The event
// loop times calls by looking at the recorder, so that a call need not read a clock.
func (r *Recorder) age(now time.Time) (age time.Duration, inCall bool) {
	r.lock()
	defer r.mu.Unlock()
	return r.ageLocked(now)
}

func (r *Recorder) ageLocked(now time.Time) (age time.Duration, inCall bool) {
	if r.progress != r.seenProgress {
		r.seenProgress, r.seenAt = r.progress, now
	}
	return now.Sub(r.seenAt), r.closing || r.batchesEnded != r.batchesBegun
}

// currentTimeout returns that of the call in progress.
func (r *Recorder) currentTimeout() time.Duration {
	r.lock()
	defer r.mu.Unlock()
	return r.timeout
}

// postpone leaves a time in which the process did not run out of the calls' ages.
func (r *Recorder) postpone(pause time.Duration) {
	r.seenAt = r.seenAt.Add(pause)
	r.paused += pause
}

// statusExtra is how many collectives a status shows besides those that another rank
// may yet disagree with.
const statusExtra = 2

// status returns the flight record in the form that package blame judges.
func (r *Recorder) status(now time.Time) blame.GroupStatus {
	confirming := r.confirming()
	clock := now.Sub(r.monitor.started)
	messages := r.messageStatus(now)
	r.lock()
	defer r.mu.Unlock()
	s := blame.GroupStatus{
		ID: r.id, Members: r.memberRanges,
		Issued: min(r.issued, r.done+1), // those that are queued in the batch have not begun
		Done:   r.done, Progress: r.progress,
		Closing: r.closing, Drained: r.drained, Confirming: confirming,
	}
	s.Age, s.InCall = r.ageLocked(now)
	for _, rec := range r.lastCollectives(r.issued - r.confirmed + statusExtra) {
		if rec.Index <= s.Issued {
			s.Recent = append(s.Recent, *rec.export(clock))
		}
	}
	r.addMessages(&s, &messages, clock)
	return s
}

// export returns a copy of the record, with its age at that time on the monitor's clock.
func (rec callRecord) export(clock time.Duration) *blame.Record {
	rec.Age = clock - rec.issuedAt
	return &rec.Record
}
