package judge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/lists"
)

// A wait is one rank's call that does not end.
type wait struct {
	rank  int
	point syncPoint
	call  Call
	age   time.Duration
}

// A syncPoint is a call that several ranks must make before it can end: a collective,
// a send with its receive, or a function such as new_group.
type syncPoint struct {
	group    string
	number   uint64    // of a collective
	transfer *Transfer // or else this
	function string    // or else this
}

// waits returns the calls that the ranks wait in.
func (j *Job) waits() []wait {
	var waits, leaving []wait
	for rank := range j.Ranks {
		for _, w := range j.waitsOf(rank) {
			if w.point.function == destroy {
				leaving = append(leaving, w)
			} else {
				waits = append(waits, w)
			}
		}
	}
	// A rank that destroys its group while others still make calls has left too early.
	// So it counts as waiting only if no other rank does.
	if len(waits) == 0 {
		return leaving
	}
	// Package blame takes a rank in a young call to be late. A victim is not, however soon its call failed.
	var longest time.Duration
	for _, w := range waits {
		longest = max(longest, w.age)
	}
	for i, w := range waits {
		if j.Ranks[w.rank].isVictim() {
			waits[i].age = max(w.age, min(longest, blame.StallAfter))
		}
	}
	return waits
}

const destroy = "destroy_process_group"

func (j *Job) waitsOf(rank int) (waits []wait) {
	r := &j.Ranks[rank]
	unseen := !r.Recorded && !r.isVictim()
	raised := r.isFirstCause() && r.Error != nil
	if unseen || raised || r.succeeded() {
		return nil
	}
	for _, p := range r.Progress {
		if p.Done < p.started() {
			waits = append(waits, wait{rank, syncPoint{group: p.Group, number: p.Done + 1}, p.Call, p.Age})
		}
	}
	for i, t := range r.Transfers {
		if t.Awaited {
			waits = append(waits, wait{rank, syncPoint{group: t.Group, transfer: &r.Transfers[i]}, t.Call, t.Age})
		}
	}
	last := r.lastCollective()
	switch {
	case len(waits) > 0 || last != nil && last.Queued > 0:
		return waits
	case r.Blocked != nil:
		return []wait{{rank, syncPoint{function: r.Blocked.Call.Kind}, r.Blocked.Call, r.Blocked.Age}}
	case !r.isVictim():
		return nil
	}
	// A call that has failed counts as ended, but its rank waited in it up to then.
	if function := r.stack().BlockedIn(); function != "" && (last == nil || isNeverRecorded(function)) {
		return []wait{{rank: rank, point: syncPoint{function: function}, call: Call{Kind: function}}}
	}
	if last == nil {
		return nil
	}
	return []wait{{rank, syncPoint{group: last.Group, number: last.Issued}, last.Call, last.Age}}
}

// isNeverRecorded reports whether a function waits for other ranks without a collective.
func isNeverRecorded(function string) bool {
	return function == "init_process_group" || function == "new_group" || function == "monitored_barrier"
}

func (p Progress) started() uint64 { return p.Issued - min(p.Queued, p.Issued) }

// lastCollective returns the Progress with the rank's latest collective, or nil.
func (r *Rank) lastCollective() *Progress {
	var last *Progress
	for i, p := range r.Progress {
		if p.Issued > 0 && (last == nil || p.Age < last.Age) {
			last = &r.Progress[i]
		}
	}
	return last
}

func (r *Rank) progress(group string) Progress {
	if i := slices.IndexFunc(r.Progress, func(p Progress) bool { return p.Group == group }); i >= 0 {
		return r.Progress[i]
	}
	return Progress{}
}

func (r *Rank) succeeded() bool {
	if r.Exit == nil {
		return r.Error == nil && r.Exiting
	}
	return r.Error == nil && r.Exit.Code == 0
}

// members returns the ranks of a group. If those are not known, it returns the ranks
// that have used it.
func (j *Job) members(group string) []int {
	if members := j.Groups[group].Members; members != nil {
		return j.existing(members)
	}
	return j.ranksWhere(func(r *Rank) bool { return r.progress(group).Issued > 0 })
}

// existing leaves out the numbers that are no ranks of the job, as a damaged record may have.
func (j *Job) existing(ranks []int) []int {
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return rank < 0 || rank >= len(j.Ranks) })
}

func (j *Job) ranksWhere(holds func(*Rank) bool) []int {
	return slices.DeleteFunc(lists.UpTo(len(j.Ranks)), func(rank int) bool { return !holds(&j.Ranks[rank]) })
}

// absent returns the ranks that have not made the call that these waits, all at one
// syncPoint, are for. A rank that cannot run is absent even if it has made the call.
func (j *Job) absent(waits []wait) []int {
	first := waits[0]
	var needed []int
	arrived := func(*Rank) bool { return false }
	switch point := first.point; {
	case point.transfer != nil:
		needed = j.existing([]int{point.transfer.Peer})
		if point.transfer.Peer == AnyRank {
			needed = j.members(point.group)
		}
		arrived = func(r *Rank) bool { return r.counterpart(first.rank, point.transfer) != nil }
	case point.function == "":
		needed = j.members(point.group)
		arrived = func(r *Rank) bool { return r.progress(point.group).started() >= point.number }
	default:
		needed = j.neededFor(waits)
		arrived = func(r *Rank) bool { return point.function == destroy && r.succeeded() }
	}
	waiting := map[int]bool{}
	for _, w := range waits {
		waiting[w.rank] = true
	}
	return slices.DeleteFunc(needed, func(rank int) bool {
		r := &j.Ranks[rank]
		return waiting[rank] || r.Recorded && !r.isFirstCause() && arrived(r)
	})
}

// neededFor returns the ranks that must call a function in which some ranks are blocked.
func (j *Job) neededFor(waits []wait) []int {
	needed := make([]bool, len(j.Ranks))
	for _, w := range waits {
		blocked := j.Ranks[w.rank].Blocked
		if blocked == nil || blocked.Members == nil {
			return lists.UpTo(len(j.Ranks))
		}
		for _, rank := range j.existing(blocked.Members) {
			needed[rank] = true
		}
	}
	return slices.DeleteFunc(lists.UpTo(len(j.Ranks)), func(rank int) bool { return !needed[rank] })
}

// counterpart returns this rank's half of another rank's transfer, or nil if it has not posted that.
func (r *Rank) counterpart(other int, theirs *Transfer) *Transfer {
	for i, t := range r.Transfers {
		if t.Group != theirs.Group || t.Call.Kind == theirs.Call.Kind || t.Peer != other && t.Peer != AnyRank {
			continue
		}
		if t.Peer == AnyRank || theirs.Peer == AnyRank { // these are not counted
			if t.Awaited && t.Tag == theirs.Tag {
				return &r.Transfers[i]
			}
		} else if t.Number > theirs.Number || t.Number == theirs.Number && t.Tag == theirs.Tag {
			return &r.Transfers[i]
		}
	}
	return nil
}

// waitGraph follows the waits to the ranks that wait for nobody, as the library does for
// its own jobs. To package blame, each syncPoint is a group with one collective.
func (j *Job) waitGraph(waits []wait, stalled time.Duration) blame.WaitGraph {
	groups := make([][]blame.GroupStatus, len(j.Ranks))
	waiting := make([]bool, len(j.Ranks))
	points, waitsAt := lists.GroupBy(waits, func(w wait) syncPoint { return w.point })
	for i := range points {
		id := uint64(i + 1)
		absent := j.absent(waitsAt[i])
		members := blame.RangesOf(append([]int{waitsAt[i][0].rank}, absent...))
		for _, rank := range absent {
			groups[rank] = append(groups[rank], blame.GroupStatus{ID: id, Members: members, Age: noCallAge})
		}
		for _, w := range waitsAt[i] {
			record := blame.Record{Phase: j.describeWait(w), Site: cmp.Or(w.call.Site, j.Ranks[w.rank].stack().Site())}
			groups[w.rank] = append(groups[w.rank], blame.GroupStatus{
				ID: id, Members: members, Issued: 1, Recent: []blame.Record{record}, InCall: true, Age: w.age,
			})
			waiting[w.rank] = true
		}
	}

	evidence := blame.NewEvidence(make([]string, len(j.Ranks)))
	for rank := range j.Ranks {
		r := &j.Ranks[rank]
		if last := r.lastCollective(); last != nil {
			record := blame.Record{Phase: j.describeProgress(*last), Site: last.Call.Site}
			groups[rank] = append(groups[rank], blame.GroupStatus{Issued: 1, Done: 1, Recent: []blame.Record{record}, Age: last.Age})
		}
		switch {
		case !waiting[rank] && r.hasLeft():
			evidence.AddGone(rank)
		case waiting[rank] || r.Recorded:
			evidence.Add(&blame.Status{Rank: rank, Groups: groups[rank]})
		}
	}
	return evidence.WaitGraphAfter(stalled)
}

// noCallAge is the age of a group in which a rank has made no call.
const noCallAge = 1000 * time.Hour

// hasLeft reports whether the rank will make no more calls, by its own doing.
func (r *Rank) hasLeft() bool {
	return r.Exiting || r.Exit != nil && !r.Exit.Stopped || r.Blocked != nil && r.Blocked.Call.Kind == destroy
}

// oldestOnly returns the job as it is if a GPU starts each rank's collectives in the
// order in which they were enqueued, across all groups.
func (j *Job) oldestOnly() *Job {
	ordered := &Job{Ranks: slices.Clone(j.Ranks), Groups: j.Groups}
	for rank := range ordered.Ranks {
		progress := slices.Clone(ordered.Ranks[rank].Progress)
		slices.SortStableFunc(progress, func(a, b Progress) int { return cmp.Compare(b.Age, a.Age) })
		busy := false
		for i, p := range progress {
			if p.Done < p.Issued && busy {
				progress[i].Queued = p.Issued - p.Done
			}
			busy = busy || p.Done < p.Issued
		}
		ordered.Ranks[rank].Progress = progress
	}
	return ordered
}

func (j *Job) describeWait(w wait) string {
	t := w.point.transfer
	switch {
	case w.point.function != "":
		return w.point.function
	case t == nil:
		return j.describeCollective(w.point.group, w.point.number, w.call)
	}
	name := fmt.Sprint("recv from rank ", t.Peer)
	if t.Peer == AnyRank {
		name = "recv from any rank"
	} else if t.Call.Kind == Send {
		name = fmt.Sprint("send to rank ", t.Peer)
	}
	if t.Tag != 0 {
		name += fmt.Sprint(" with tag ", t.Tag)
	}
	return t.Call.describe(name, j.title(t.Group))
}

func (j *Job) describeProgress(p Progress) string {
	return j.describeCollective(p.Group, min(p.Done+1, p.Issued), p.Call)
}

func (j *Job) describeCollective(group string, number uint64, call Call) string {
	return call.describe(fmt.Sprintf("%s #%d", call.name(), number), j.title(group))
}

func (j *Job) title(group string) string { return cmp.Or(j.Groups[group].Title, "group "+group) }
