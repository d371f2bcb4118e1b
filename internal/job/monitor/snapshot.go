package monitor

import (
	"time"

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
	Waits   uint64
	Verdict *fault.Fault `json:",omitempty"`
}

// SnapshotJSON returns a Snapshot as JSON, or nil once the monitor is closed.
func (m *Monitor) SnapshotJSON() []byte {
	var s *Snapshot
	taken := m.postAndWait(func() {
		now := time.Now()
		s = &Snapshot{Status: *m.status(now), History: m.history(now), Waits: m.sampler.waits, Verdict: m.verdict}
	})
	if !taken {
		return nil
	}
	return encode(s)
}

// A waitSampler keeps the count for Snapshot.Waits.
type waitSampler struct {
	waits uint64
	next  time.Time
}

func (m *Monitor) sampleWaits(now time.Time) {
	s := &m.sampler
	if now.Before(s.next) {
		return
	}
	interval := m.maxTick() * 5 / 4 // longer than any tick, so that all ranks sample equally often
	s.next = s.next.Add(interval)
	if s.next.Before(now) {
		s.next = now.Add(interval)
	}
	for _, r := range m.recorders {
		if _, inCall := r.age(now); inCall && r.seenProgress != r.sampledProgress {
			r.sampledProgress = r.seenProgress
			s.waits++
		}
	}
}
