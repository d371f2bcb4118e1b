package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Snapshot is what a rank tells an observer, such as allsum status. Taking one starts no query.
type Snapshot struct {
	Status  blame.Status
	History []HistoryEntry
	// Waits counts the calls in which the monitor's samples have found this rank. The rank
	// that comes last to a call leaves it at once, so the rank with the lowest count has
	// been last most often. Sampling costs the calls nothing, and a hang counts only once.
	Waits    uint64
	Arrivals []Arrival    `json:",omitempty"`
	Verdict  *fault.Fault `json:",omitempty"`
}

// SnapshotJSON returns a Snapshot as JSON, or nil once the monitor is closed.
func (m *Monitor) SnapshotJSON() []byte {
	var s *Snapshot
	taken := m.postAndWait(func() {
		now := time.Now()
		s = &Snapshot{Status: *m.status(now), History: m.history(now), Waits: m.waits, Verdict: m.verdict}
		for _, r := range m.recorders {
			s.Arrivals = r.appendArrivals(s.Arrivals)
		}
	})
	if !taken {
		return nil
	}
	return encode(s)
}

// sampleWaits keeps the count for Snapshot.Waits.
func (m *Monitor) sampleWaits(now time.Time) {
	if now.Before(m.nextSample) {
		return
	}
	interval := m.maxTick() * 5 / 4 // longer than any tick, so that all ranks sample equally often
	m.nextSample = m.nextSample.Add(interval)
	if m.nextSample.Before(now) {
		m.nextSample = now.Add(interval)
	}
	for _, r := range m.recorders {
		if _, inCall := r.age(now); inCall && r.seenProgress != r.sampledProgress {
			r.sampledProgress = r.seenProgress
			m.waits++
		}
	}
}

// historyLen is how many of its last calls a rank can always show to an observer.
const historyLen = 8

// The states of a HistoryEntry.
const (
	Done       = "done"
	InProgress = "in progress"
	Queued     = "queued" // issued in one batch with the call in progress, and after it
	Posted     = "posted" // unfinished, and the program does not wait for it yet
)

// A HistoryEntry is one of a rank's last calls, in a form for people.
type HistoryEntry struct {
	Group uint64
	Seq   uint64 // 0 for sends, receives and joining
	Call  string
	State string
	Age   time.Duration // since it was issued, to within a tick
	Site  string        `json:",omitempty"`
}

// history returns the last calls of all groups, and older ones that have not finished.
// The oldest comes first.
func (m *Monitor) history(now time.Time) []HistoryEntry {
	var all []HistoryEntry
	for _, r := range m.recorders {
		all = append(all, r.history(now)...)
	}
	slices.SortStableFunc(all, func(a, b HistoryEntry) int { return cmp.Compare(b.Age, a.Age) })
	cut := max(0, len(all)-historyLen)
	older := slices.DeleteFunc(all[:cut], func(e HistoryEntry) bool { return e.State == Done })
	return slices.Concat(older, all[cut:])
}

// history returns the group's last calls, in the order in which they were issued.
// Posted calls follow, while they are unfinished.
func (r *Recorder) history(now time.Time) []HistoryEntry {
	clock := now.Sub(r.monitor.started)
	transfers := r.messageStatus(now).Transfers
	r.lock()
	defer r.mu.Unlock()
	// A send or a receive has the index of the collective before it, and so sorts after that.
	records := slices.Concat(r.needed(), r.lastP2P())
	slices.SortStableFunc(records, func(a, b callRecord) int { return cmp.Compare(a.Index, b.Index) })

	var entries []HistoryEntry
	for _, rec := range records {
		e := HistoryEntry{Group: r.id, Seq: rec.Seq, Call: rec.String(), State: Done, Age: clock - rec.issuedAt, Site: rec.Site}
		switch {
		case rec.Signature.Kind.PointToPoint():
			if r.unfinished(rec, transfers) {
				e.State = InProgress
			}
		case rec.Index == r.done+1:
			e.State = InProgress
		case rec.Index == r.done+2:
			e.State = Queued
		case rec.Index > r.done+2: // one queued call is enough to show that there is a queue
			continue
		}
		if last := len(entries) - 1; rec.Phase != "" && last >= 0 && entries[last].Call == e.Call && entries[last].Seq == e.Seq {
			entries = entries[:last] // a phase is one entry, however many calls it makes
		}
		entries = append(entries, e)
	}
	posted := slices.DeleteFunc(transfers, func(t coll.Transfer) bool { return !t.Posted() || t.Tag < 0 })
	for _, t := range posted[:min(len(posted), historyLen)] {
		e := HistoryEntry{Group: r.id, Call: t.String(), State: Posted, Age: clock - t.IssuedAt, Site: t.Site}
		if t.Awaited != coll.NotAwaited {
			e.State = InProgress
		}
		entries = append(entries, e)
	}
	return entries
}
