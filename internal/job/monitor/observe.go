package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Snapshot is what a rank tells an observer. Giving one starts no survey.
type Snapshot struct {
	Status  Status
	Flight  []Entry
	Waits   uint64       // see sampler
	Verdict *fault.Fault `json:",omitempty"`
}

// SnapshotJSON returns a Snapshot as JSON, or nil once the roster is closed.
func (r *Monitor) SnapshotJSON() []byte {
	taken := make(chan *Snapshot, 1)
	r.post(func() {
		now := time.Now()
		s := &Snapshot{
			Status: Status{Rank: r.Rank, Dead: keys(r.dead), Gone: foldRuns(keys(r.gone)), Ends: slices.Clone(r.ends)},
			Flight: r.lastCalls(now), Waits: r.waits, Verdict: r.ruling,
		}
		for _, l := range r.ledgers {
			s.Status.Groups = append(s.Status.Groups, l.status(now))
		}
		taken <- s
	})
	select {
	case s := <-taken:
		return encode(s)
	case <-r.ctx.Done():
		return nil
	}
}

// A sampler counts the calls in which a look finds this rank. The rank that
// comes last to a call leaves it at once, so the one with the lowest count has
// been last most often. Calls pay nothing for it, and a hang counts once.
type sampler struct {
	waits    uint64
	sampleAt time.Time
}

func (r *Monitor) sample(now time.Time) {
	if now.Before(r.sampleAt) {
		return
	}
	every := r.slowTick() * 5 / 4 // so that all ranks look equally often, however fast they tick
	if r.sampleAt = r.sampleAt.Add(every); r.sampleAt.Before(now) {
		r.sampleAt = now.Add(every)
	}
	for _, l := range r.ledgers {
		if _, busy := l.age(now); busy && l.seenTurn != l.sampledTurn {
			l.sampledTurn = l.seenTurn
			r.waits++
		}
	}
}
