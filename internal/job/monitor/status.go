package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// age returns the time since a call last began or ended, to within a tick. The event
// loop times calls by looking at the recorder, so that a call need not read a clock.
func (r *Recorder) age(now time.Time) (age time.Duration, inCall bool) {
	r.lock()
	defer r.mu.Unlock()
	return r.ageLocked(now)
}

func (r *Recorder) ageLocked(now time.Time) (age time.Duration, inCall bool) {
	if r.progress != r.seenProgress {
		r.seenProgress = r.progress
		r.seenAt = now
	}
	return now.Sub(r.seenAt), r.closing || r.batchesEnded != r.batchesBegun
}

// statusExtra is how many collectives a status shows besides those that another rank
// may yet disagree with.
const statusExtra = 2

// status returns the flight record in the form that package blame judges.
func (r *Recorder) status(now time.Time) blame.GroupStatus {
	confirming := r.confirming()
	clock := now.Sub(r.monitor.started)
	r.lock()
	defer r.mu.Unlock()
	s := blame.GroupStatus{
		ID: r.id, Members: r.memberRanges,
		Issued: min(r.issued, r.done+1), // those that are queued in the batch have not begun
		Done:   r.done, Progress: r.progress,
		Sends: r.jobRanks(r.sends), Recvs: r.jobRanks(r.recvs), Retries: r.retries,
		Closing: r.closing, Drained: r.drained, Confirming: confirming,
	}
	s.Age, s.InCall = r.ageLocked(now)
	for _, rec := range r.lastCollectives(r.issued - r.confirmed + statusExtra) {
		if rec.index <= s.Issued {
			s.Recent = append(s.Recent, *rec.export(clock))
		}
	}
	p2p := r.lastP2P()
	if slices.ContainsFunc(p2p, r.unfinished) {
		p2p = slices.DeleteFunc(p2p, func(rec callRecord) bool { return !r.unfinished(rec) })
	}
	if len(p2p) > 0 {
		s.P2P = p2p[len(p2p)-1].export(clock)
	}
	return s
}

func (rec *callRecord) export(clock time.Duration) *blame.Record {
	return &blame.Record{
		Index: rec.index, Seq: rec.seq, Signature: rec.signature,
		Phase: rec.phase, Age: clock - rec.issuedAt, Site: rec.site,
	}
}

// jobRanks translates ranks of the group into the job's numbering.
func (r *Recorder) jobRanks(ranks []int) []int {
	ranks = slices.Clone(ranks)
	if r.members != nil {
		for i, rank := range ranks {
			ranks[i] = r.members[rank]
		}
	}
	return ranks
}

// lastP2P returns a copy of the last sends and receives, the oldest first.
func (r *Recorder) lastP2P() []callRecord {
	var records []callRecord
	for i := r.p2pIssued - min(r.p2pIssued, historyLen); i < r.p2pIssued; i++ {
		records = append(records, r.p2p[i%historyLen])
	}
	return records
}

// unfinished reports whether a send or a receive is in progress. Until the backend has
// called Blocked, all that are in the current batch count as such.
func (r *Recorder) unfinished(rec callRecord) bool {
	if rec.batch != r.batchesBegun || rec.batch == r.batchesEnded || r.closing {
		return false
	}
	blockedOn := r.recvs
	if rec.signature.Kind == coll.Send {
		blockedOn = r.sends
	}
	return len(r.sends)+len(r.recvs) == 0 || slices.Contains(blockedOn, rec.signature.Root)
}
