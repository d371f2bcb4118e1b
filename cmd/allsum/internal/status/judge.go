package status

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
)

func newJob(s *rendezvous.Observation, state State, summary string) Job {
	return Job{
		ID: s.ID, State: state, Summary: summary, WorldSize: s.Size,
		Culprits: []int{}, LastToArrive: []int{}, Ranks: []Rank{}, Folds: []Fold{},
	}
}

func joiningJob(s *rendezvous.Observation) Job {
	j := newJob(s, Joining, fmt.Sprintf("waiting for %s: %d of %d ranks have joined", lists.Ranks(s.Missing), s.Size-len(s.Missing), s.Size))
	switch {
	case s.Conflict != "":
		j.Summary = s.Conflict
	case len(s.Missing) == 0:
		j.Summary = "waiting for rank 0 to finish the roll call"
	default:
		j.Culprits = s.Missing
	}
	for _, c := range s.Joined {
		j.Ranks = append(j.Ranks, Rank{Rank: c.Rank, Host: c.Name, PID: c.PID, State: Joined})
	}
	for _, rank := range s.Missing {
		j.Ranks = append(j.Ranks, Rank{Rank: rank, State: Missing})
	}
	slices.SortStableFunc(j.Ranks, func(a, b Rank) int { return a.Rank - b.Rank })
	j.fold(func(i int) Fold { return Fold{State: j.Ranks[i].State} })
	return j
}

func formedJob(s *rendezvous.Observation, answers []answer) Job {
	hosts, snapshots := make([]string, s.Size), make([]*monitor.Snapshot, s.Size)
	var gone []int
	var verdict *fault.Fault
	for rank, a := range answers {
		hosts[rank], snapshots[rank] = s.Cards[rank].Name, a.snapshot
		if a == (answer{}) {
			gone = append(gone, rank)
		} else if a.snapshot != nil && verdict == nil {
			verdict = a.snapshot.Verdict
		}
	}
	p := monitor.NewWaitGraph(hosts, snapshots, gone)

	j := newJob(s, Running, "no call has lasted a second")
	in := map[monitor.State][]int{}
	for rank, post := range p.Posts {
		r := Rank{Rank: rank, Host: hosts[rank], PID: s.Cards[rank].PID, State: post.State}
		if snapshot := snapshots[rank]; snapshot != nil {
			r.Waits = snapshot.Waits
			for _, e := range snapshot.Flight {
				r.Calls = append(r.Calls, Call{groupName(e.Group), e.Seq, e.Call, e.Site, e.State, seconds(e.Age)})
			}
		}
		j.Ranks, in[r.State] = append(j.Ranks, r), append(in[r.State], rank)
	}
	j.fold(func(rank int) Fold {
		post := &p.Posts[rank]
		f := Fold{State: post.State, WaitingFor: post.Awaits, Reason: answers[rank].reason}
		if post.Call != "" {
			f.Call = &Call{Group: groupName(post.Group), Seq: post.Seq, Call: post.Call, Site: post.Site, Seconds: seconds(post.Age)}
		}
		return f
	})
	j.LastToArrive = append(j.LastToArrive, lastToArrive(j.Ranks)...)

	switch silent := in[monitor.Silent]; {
	case verdict != nil:
		j.State, j.Summary = Failed, fault.Sentence(verdict.Kind(), verdict.Text)
		j.Culprits = append(j.Culprits, verdict.Culprits...)
	case len(in[monitor.Gone]) == s.Size:
		j.State, j.Summary = Ended, "no rank is left"
	case len(in[monitor.Gone])+len(silent) == s.Size:
		j.State, j.Summary = Unreachable, "no rank answers: all are frozen, or cannot be reached from here"
	case len(p.Culprits) > 0:
		j.State, j.Summary, j.Culprits = Waiting, "for "+p.Awaited, p.Culprits
	case len(in[monitor.Waiting]) > 0:
		j.State, j.Summary = Waiting, "for data: all ranks have made the call, which is long, or a link is slow or drops packets"
	case len(silent) > 0:
		j.Summary += ", but there is no answer from " + lists.Ranks(silent)
	}
	return j
}

func groupName(id uint64) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%06x", id&0xffffff)
}

func seconds(d time.Duration) float64 { return d.Round(100 * time.Millisecond).Seconds() }

// fold puts together the ranks that are doing the same. Describe gives the Fold
// of j.Ranks[i] alone.
func (j *Job) fold(describe func(i int) Fold) {
	type doing struct {
		state  monitor.State
		call   Call
		reason string
	}
	alike := map[doing][]int{} // indexes of j.Folds, which differ in whom they wait for
	for i, r := range j.Ranks {
		own := describe(i)
		key := doing{state: own.State, reason: own.Reason}
		if own.Call != nil && own.State != monitor.Running {
			key.call = *own.Call
			key.call.Seconds = 0
		}
		at := slices.IndexFunc(alike[key], func(f int) bool { return slices.Equal(j.Folds[f].WaitingFor, own.WaitingFor) })
		if at < 0 {
			own.Hosts = []string{}
			at, alike[key], j.Folds = len(alike[key]), append(alike[key], len(j.Folds)), append(j.Folds, own)
		}
		f := &j.Folds[alike[key][at]]
		if f.Ranks = append(f.Ranks, r.Rank); r.Host != "" {
			f.Hosts = append(f.Hosts, r.Host)
		}
		if f.Call != nil && own.Call != nil {
			f.Call.Seconds = max(f.Call.Seconds, own.Call.Seconds)
		}
	}
	for i := range j.Folds {
		slices.Sort(j.Folds[i].Hosts)
		j.Folds[i].Hosts = slices.Compact(j.Folds[i].Hosts)
	}
}

func (r *Rank) answered() bool { return r.State != monitor.Silent && r.State != monitor.Gone }

// usualWaits returns the upper quartile of the ranks' counts, so that it is that
// of a rank that waits also where most ranks are slow.
func usualWaits(ranks []Rank) uint64 {
	var waits []uint64
	for _, r := range ranks {
		if r.answered() {
			waits = append(waits, r.Waits)
		}
	}
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return waits[len(waits)*3/4]
}

// lastToArrive returns the ranks that were found in under half as many calls as
// is usual, by a margin that chance does not explain.
func lastToArrive(ranks []Rank) []int {
	usual := float64(usualWaits(ranks))
	var last []int
	for _, r := range ranks {
		if r.answered() && float64(r.Waits) < min(usual/2, usual-4*math.Sqrt(usual)) {
			last = append(last, r.Rank)
		}
	}
	return last
}
