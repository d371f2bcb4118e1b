package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// Messages tells a Recorder about a group's unfinished sends and receives. They are too many,
// and change too often, to be recorded one by one. Its times are on a clock that stands
// still while the process does.
type Messages interface {
	Status(now time.Duration) coll.MessageStatus
	Waits(now time.Duration, active bool) coll.PostedWaits
}

// SetMessages says whom to ask about sends and receives.
func (r *Recorder) SetMessages(m Messages) {
	r.lock()
	defer r.mu.Unlock()
	r.messages = m
}

// SetQueuedMessages records [blame.GroupStatus.QueuedMessages]. It is safe from any goroutine.
func (r *Recorder) SetQueuedMessages(queued bool) {
	r.lock()
	defer r.mu.Unlock()
	r.queuedMessages = queued
}

// askMessages returns whom to ask, or nil, and the time to give. The lock must not be held while they answer.
func (r *Recorder) askMessages(now time.Time) (Messages, time.Duration) {
	r.lock()
	defer r.mu.Unlock()
	return r.messages, now.Sub(r.monitor.started) - r.paused + 1
}

func (r *Recorder) messageStatus(now time.Time) coll.MessageStatus {
	if messages, clock := r.askMessages(now); messages != nil {
		return messages.Status(clock)
	}
	return coll.MessageStatus{}
}

// postedWaits is Messages.Waits. It also notes whether the rank makes calls.
func (r *Recorder) postedWaits(now time.Time) (waits coll.PostedWaits) {
	m := r.monitor
	if messages, clock := r.askMessages(now); messages != nil {
		waits = messages.Waits(clock, m.wasActive)
	}
	if calls := r.seenProgress + waits.Posts; calls != r.seenCalls {
		r.seenCalls = calls
		m.active = true
	}
	return waits
}

// addMessages completes a status with the sends and receives. The caller holds the lock.
func (r *Recorder) addMessages(s *blame.GroupStatus, messages *coll.MessageStatus, clock time.Duration) {
	s.Retries, s.Truncated, s.QueuedMessages = messages.Retries, messages.Truncated, r.queuedMessages
	s.ReceiptsInTransit = messages.ReceiptsInTransit
	s.Unexpected, s.Unaccepted = r.backlogs(messages.Unexpected), r.backlogs(messages.Unaccepted)
	for _, t := range messages.Transfers {
		record := blame.Record{Index: r.issued, Signature: t.Signature, Phase: r.phase, Site: r.site, Age: s.Age}
		if t.Posted() {
			record = *r.postedRecord(&t).export(clock)
		}
		s.Transfers = append(s.Transfers, blame.Transfer{
			Record: record, Peer: r.jobRank(t.Peer), Matched: t.Matched,
			Serial: t.Serial, Awaited: t.Awaited, Waited: t.Waited, Expired: t.Expired,
		})
	}

	if i := slices.IndexFunc(s.Transfers, func(t blame.Transfer) bool { return t.Serial == 0 }); i >= 0 {
		s.P2P = &s.Transfers[i].Record
	} else if r.p2pIssued > 0 {
		s.P2P = r.p2p[(r.p2pIssued-1)%historyLen].export(clock)
	}
	if last := messages.LastPosted; last != nil && !s.InCall && last.IssuedAt >= r.begunAt {
		s.P2P = r.postedRecord(last).export(clock)
		s.Age = min(s.Age, s.P2P.Age)
	}
	for i := range s.Transfers {
		r.namePeer(&s.Transfers[i].Record)
	}
	if s.P2P != nil {
		r.namePeer(s.P2P)
	}
}

// namePeer adds to a send or a receive its peer's number in the job.
func (r *Recorder) namePeer(record *blame.Record) {
	if peer := r.jobRank(record.Signature.Root); peer != record.Signature.Root {
		record.PeerInJob = &peer
	}
}

func (r *Recorder) postedRecord(t *coll.Transfer) callRecord {
	rec := callRecord{Record: blame.Record{Index: r.issued, Signature: t.Signature, Site: t.Site}, issuedAt: t.IssuedAt}
	if t.Tag < 0 { // only Subgroup has the engine's own tags, and its call site is in the new group's record
		rec.Phase, rec.Site = blame.SubgroupPhase, ""
	}
	return rec
}

func (r *Recorder) backlogs(list []coll.Backlog) (backlogs []blame.Backlog) {
	for _, b := range list {
		example := blame.Record{Signature: b.Example}
		r.namePeer(&example)
		if b.Example.Tag < 0 {
			example.Phase = "call of Subgroup" // nothing else has the engine's own tags
		}
		backlogs = append(backlogs, blame.Backlog{Peer: r.jobRank(b.Peer), Count: b.Count, Example: example})
	}
	return backlogs
}

// jobRank translates a rank of the group into the job's numbering.
func (r *Recorder) jobRank(rank int) int {
	if r.members == nil || rank == coll.AnyRank {
		return rank
	}
	return r.members[rank]
}

// lastP2P returns a copy of the last sends and receives that were not posted, the oldest first.
func (r *Recorder) lastP2P() []callRecord {
	var records []callRecord
	for i := r.p2pIssued - min(r.p2pIssued, historyLen); i < r.p2pIssued; i++ {
		records = append(records, r.p2p[i%historyLen])
	}
	return records
}

// unfinished reports whether one of those is in progress. On a GPU it may be so after the CPU backend
// is done with it. So if the batch has nothing else left to do, all that are in it count as such.
func (r *Recorder) unfinished(rec callRecord, transfers []coll.Transfer) bool {
	if rec.batch != r.batchesBegun || rec.batch == r.batchesEnded || r.closing {
		return false
	}
	transfers = slices.DeleteFunc(slices.Clone(transfers), func(t coll.Transfer) bool { return t.Posted() })
	isLike := func(t coll.Transfer) bool {
		return t.Kind == rec.Signature.Kind && t.Root == rec.Signature.Root && t.Tag == rec.Signature.Tag
	}
	return slices.ContainsFunc(transfers, isLike) || len(transfers) == 0 && r.done == r.issued
}
