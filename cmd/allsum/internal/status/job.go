package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
)

const nothingStalls = "no call has lasted a second"

// newJob returns a Job without ranks. Its lists are not nil, so that JSON shows them as [].
func newJob(id string, size int, state State, summary string) Job {
	return Job{
		ID: id, State: state, Summary: summary, WorldSize: size,
		Culprits: []int{}, LastToArrive: []int{}, Ranks: []Rank{}, Folds: []Fold{}, Findings: []report.Finding{},
	}
}

// joiningJob describes a job that is in its rendezvous.
func joiningJob(seen *rendezvous.Observation) Job {
	j := newJob(seen.JobID, seen.Size, Joining, seen.Conflict)
	j.ofLibrary = true
	switch {
	case seen.Conflict != "":
	case len(seen.Missing) == 0:
		j.Summary = "waiting for rank 0 to finish the rendezvous"
	default:
		j.Summary = fmt.Sprintf("waiting for %s: %d of %d ranks have joined", lists.Ranks(seen.Missing), seen.Size-len(seen.Missing), seen.Size)
		j.Culprits = seen.Missing
	}
	for _, r := range seen.Joined {
		j.Ranks = append(j.Ranks, Rank{Rank: r.Rank, Host: r.Name, PID: r.PID, State: Joined})
	}
	for _, rank := range seen.Missing {
		j.Ranks = append(j.Ranks, Rank{Rank: rank, State: Missing})
	}
	slices.SortStableFunc(j.Ranks, func(a, b Rank) int { return a.Rank - b.Rank })
	j.fold(func(r Rank) Fold { return Fold{State: r.State} })
	return j
}

// formedJob describes a job by the responses of its ranks.
func formedJob(seen *rendezvous.Observation, responses []response) Job {
	hosts := make([]string, seen.Size)
	for rank := range hosts {
		hosts[rank] = seen.Ranks[rank].Name
	}
	evidence := blame.NewEvidence(hosts)
	var verdict *fault.Fault
	for rank, r := range responses {
		if r.snapshot != nil {
			evidence.Add(&r.snapshot.Status)
			verdict = cmp.Or(verdict, r.snapshot.Verdict)
		} else if r.reason == "" {
			evidence.AddGone(rank)
		}
	}
	graph := evidence.WaitGraph()

	j := newJob(seen.JobID, seen.Size, Running, nothingStalls)
	j.ofLibrary = true
	for rank, activity := range graph.Ranks {
		r := Rank{Rank: rank, Host: hosts[rank], PID: seen.Ranks[rank].PID, State: activity.State}
		if snapshot := responses[rank].snapshot; snapshot != nil {
			r.Waits = snapshot.Waits
			for _, e := range snapshot.History {
				r.Calls = append(r.Calls, Call{groupName(e.Group), e.Seq, e.Call, e.Site, e.State, seconds(e.Age)})
			}
		}
		j.Ranks = append(j.Ranks, r)
	}
	j.fold(func(r Rank) Fold {
		f := foldOf(graph.Ranks[r.Rank])
		f.Reason = responses[r.Rank].reason
		return f
	})
	j.LastToArrive = lastToArrive(j.Ranks)
	j.Findings = report.FindingsForJSON(judge.OfLibrary(hosts, graph, verdict, j.LastToArrive))
	j.summarize(graph, verdict)
	return j
}

func foldOf(a blame.Activity) Fold {
	f := Fold{State: a.State, WaitingFor: a.WaitsFor}
	if a.Call != "" {
		f.Call = &Call{Group: groupName(a.Group), Seq: a.Seq, Call: a.Call, Site: a.Site, Seconds: seconds(a.Age)}
	}
	return f
}

// summarize changes the State, Summary and Culprits of a job that is not simply running.
func (j *Job) summarize(graph blame.WaitGraph, verdict *fault.Fault) {
	switch gone, silent := j.ranksIn(blame.Gone), j.ranksIn(blame.Silent); {
	case verdict != nil:
		j.State, j.Summary = Failed, verdict.Sentence()
		j.Culprits = append(j.Culprits, verdict.Culprits...)
	case len(gone) == j.WorldSize:
		j.State, j.Summary = Ended, "no rank is left"
	case len(gone)+len(silent) == j.WorldSize:
		j.State, j.Summary = Unreachable, "no rank answers: all are frozen, or cannot be reached from here"
	case graph.Awaited != "":
		j.State, j.Summary = Waiting, "for "+graph.Awaited
		j.Culprits = append(j.Culprits, graph.Culprits...)
	case len(j.ranksIn(blame.Waiting)) > 0:
		j.State, j.Summary = Waiting, "for data: all ranks have made the call, which is long, or a link is slow or drops packets"
	default:
		j.mentionSilent()
	}
}

func (j *Job) mentionSilent() {
	if silent := j.ranksIn(blame.Silent); len(silent) > 0 {
		j.Summary += ", but there is no answer from " + lists.Ranks(silent)
	}
}

func (j *Job) ranksIn(state blame.State) (ranks []int) {
	for _, r := range j.Ranks {
		if r.State == state {
			ranks = append(ranks, r.Rank)
		}
	}
	return ranks
}

func groupName(id uint64) string {
	if id == blame.JoinedGroup {
		return ""
	}
	return fmt.Sprintf("%06x", id&0xffffff)
}

func seconds(d time.Duration) float64 { return d.Round(100 * time.Millisecond).Seconds() }

// fold sets j.Folds. It takes a function that describes one rank, without Ranks and Hosts.
func (j *Job) fold(describe func(Rank) Fold) {
	type activity struct {
		state  blame.State
		call   Call
		reason string
	}
	foldsWith := map[activity][]int{} // indexes into j.Folds; those folds differ only in WaitingFor
	findOrAdd := func(own Fold) *Fold {
		key := activity{state: own.State, reason: own.Reason}
		if own.Call != nil && own.State != blame.Running { // running ranks share a fold, whatever their calls
			key.call = *own.Call
			key.call.Seconds = 0
		}
		for _, i := range foldsWith[key] {
			if slices.Equal(j.Folds[i].WaitingFor, own.WaitingFor) {
				return &j.Folds[i]
			}
		}
		foldsWith[key] = append(foldsWith[key], len(j.Folds))
		j.Folds = append(j.Folds, own)
		return &j.Folds[len(j.Folds)-1]
	}
	for _, r := range j.Ranks {
		own := describe(r)
		f := findOrAdd(own)
		f.Ranks = append(f.Ranks, r.Rank)
		if r.Host != "" {
			f.Hosts = append(f.Hosts, r.Host)
		}
		if f.Call != nil && own.Call != nil {
			f.Call.Seconds = max(f.Call.Seconds, own.Call.Seconds)
		}
	}
	for i, f := range j.Folds {
		j.Folds[i].Hosts = append([]string{}, lists.Distinct(f.Hosts)...)
	}
}

func (r *Rank) responded() bool { return r.State != blame.Silent && r.State != blame.Gone }

// usualWaits returns the Waits of a typical rank that is not slow. It takes the upper
// quartile, not the median, because most ranks may be slow.
func usualWaits(ranks []Rank) uint64 {
	var waits []uint64
	for _, r := range ranks {
		if r.responded() {
			waits = append(waits, r.Waits)
		}
	}
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return waits[len(waits)*3/4]
}

// lastToArrive returns the ranks that were seen waiting less than half as often as is
// usual. The difference must also be too large for chance: four standard deviations.
func lastToArrive(ranks []Rank) []int {
	usual := float64(usualWaits(ranks))
	limit := min(usual/2, usual-4*math.Sqrt(usual))
	last := []int{}
	for _, r := range ranks {
		if r.responded() && float64(r.Waits) < limit {
			last = append(last, r.Rank)
		}
	}
	return last
}
