package monitor

import (
	"cmp"
	"slices"
	"time"
)

// historyLen is how many of its last calls a rank can always show to an observer.
const historyLen = 8

// The states of a HistoryEntry.
const (
	Done       = "done"
	InProgress = "in progress"
	Queued     = "queued" // issued in one batch with the call in progress, and after it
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
		all = append(all, r.history(now.Sub(m.started))...)
	}
	slices.SortStableFunc(all, func(a, b HistoryEntry) int { return cmp.Compare(b.Age, a.Age) })
	cut := max(0, len(all)-historyLen)
	older := slices.DeleteFunc(all[:cut], func(e HistoryEntry) bool { return e.State == Done })
	return slices.Concat(older, all[cut:])
}

// history returns the group's last calls, in the order in which they were issued.
func (r *Recorder) history(clock time.Duration) []HistoryEntry {
	r.lock()
	defer r.mu.Unlock()
	// A send or a receive has the index of the collective before it, and so sorts after that.
	records := slices.Concat(r.needed(), r.lastP2P())
	slices.SortStableFunc(records, func(a, b callRecord) int { return cmp.Compare(a.index, b.index) })

	var entries []HistoryEntry
	for _, rec := range records {
		call := rec.export(clock)
		e := HistoryEntry{Group: r.id, Seq: call.Seq, Call: call.String(), State: Done, Age: call.Age, Site: call.Site}
		switch {
		case rec.signature.Kind.PointToPoint():
			if r.unfinished(rec) {
				e.State = InProgress
			}
		case rec.index == r.done+1:
			e.State = InProgress
		case rec.index == r.done+2:
			e.State = Queued
		case rec.index > r.done+2: // one queued call is enough to show that there is a queue
			continue
		}
		if last := len(entries) - 1; rec.phase != "" && last >= 0 && entries[last].Call == e.Call && entries[last].Seq == e.Seq {
			entries = entries[:last] // a phase is one entry, however many calls it makes
		}
		entries = append(entries, e)
	}
	return entries
}
