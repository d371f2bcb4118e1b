package explain

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
	"github.com/allsum-go/allsum/internal/lists"
)

// defaultTitle is the title of the group of all ranks.
var defaultTitle = recorder.Title(logs.DefaultGroup, "default_pg")

// addCalls adds what the logs say of the calls of the ranks that have left no dump.
func (e *evidence) addCalls() {
	e.dumped = make([]bool, len(e.job.Ranks))
	for id := range e.dumps {
		e.dumped[id.rank] = true
	}
	e.addGroups()
	for _, p := range e.processes {
		for _, w := range p.Work {
			if p.Rank != logs.Unknown && !e.dumped[p.Rank] {
				e.addWork(p.Rank, w)
			}
		}
	}
	for rank, r := range e.job.Ranks {
		if r.Error != nil {
			e.addCheckedCall(rank, r.Error)
		}
	}
}

// addGroups adds the groups that only the logs name.
func (e *evidence) addGroups() {
	if e.job.Groups == nil {
		e.job.Groups = map[string]judge.Group{}
	}
	seen := map[string]map[int]int{} // for each group, the ranks by their number within it
	for _, p := range e.processes {
		for _, w := range p.Work {
			if p.Rank == logs.Unknown || w.Group == "" {
				continue
			}
			if seen[w.Group] == nil {
				seen[w.Group] = map[int]int{}
			}
			seen[w.Group][w.GroupRank] = p.Rank
			if _, known := e.job.Groups[w.Group]; !known {
				e.job.Groups[w.Group] = judge.Group{Title: recorder.Title(w.Group, w.Description)}
			}
		}
	}
	for key, group := range e.job.Groups {
		if key == logs.DefaultGroup || group.Title == defaultTitle {
			group.Title = defaultTitle
			group.Members = lists.UpTo(len(e.job.Ranks))
		} else if group.Members == nil && isWholeJob(seen[key], len(e.job.Ranks)) {
			group.Members = lists.UpTo(len(e.job.Ranks))
		}
		e.job.Groups[key] = group
	}
}

// isWholeJob reports whether a group is a copy of the default group, as DeepSpeed makes one:
// most ranks were seen in it, and all of those under their own number.
func isWholeJob(ranks map[int]int, worldSize int) bool {
	for groupRank, rank := range ranks {
		if groupRank != rank {
			return false
		}
	}
	return 2*len(ranks) > worldSize
}

// addWork adds what NCCL's watchdog has said of a rank in one group.
func (e *evidence) addWork(rank int, w logs.Work) {
	r := &e.job.Ranks[rank]
	repeated := slices.ContainsFunc(r.Progress, func(p judge.Progress) bool { return p.Group == w.Group })
	// Sends and receives are numbered apart from collectives, and the log does not give their peer.
	transfer := w.Call.Kind == judge.Send || w.Call.Kind == judge.Recv || w.Failed != 0 && w.Call.Kind == ""
	if w.Group == "" || repeated || transfer {
		return
	}
	progress := judge.Progress{Group: w.Group, Issued: w.Enqueued, Done: min(w.Completed, w.Enqueued)}
	if w.Failed != 0 {
		progress.Issued = max(w.Enqueued, w.Failed)
		progress.Done = w.Failed - 1
		progress.Call = w.Call
		if len(e.dumps) > 0 && w.Call.Count == 1 { // to the watchdog, a barrier is a small all_reduce
			progress.Call = judge.Call{}
		}
		if r.Error != nil {
			progress.Call.Site = r.Error.Stack.Site()
		}
		e.job.Calls.Add(w.Group, len(e.job.Groups[w.Group].Members), w.Failed, rank, progress.Call)
	}
	r.Progress = append(r.Progress, progress)
	r.Recorded = true
}

// checkedCall matches a rank's own call in the error that TORCH_DISTRIBUTED_DEBUG=DETAIL gives.
var checkedCall = regexp.MustCompile(
	`Rank (\d+) is running collective: CollectiveFingerPrint\(SequenceNumber=(\d+),? ?OpType=(\w+)(?:, TensorShape=\[([\d, ]*)\], TensorDtypes=(\w+))?`)

// addCheckedCall adds the call in such an error, if the group seems to be the default one.
func (e *evidence) addCheckedCall(rank int, err *judge.Error) {
	const key = "checked" // these calls have numbers of their own, from 0
	groups := checkedCall.FindStringSubmatch(err.Text)
	if groups == nil || groups[1] != strconv.Itoa(rank) {
		return
	}
	number, _ := strconv.ParseUint(groups[2], 10, 63)
	call := judge.Call{Kind: recorder.Kind(groups[3]), Type: strings.ToLower(groups[5]), Site: err.Stack.Site()}
	var sizes []int64
	for size := range strings.FieldsSeq(strings.ReplaceAll(groups[4], ",", " ")) {
		n, _ := strconv.ParseInt(size, 10, 64)
		sizes = append(sizes, n)
	}
	if sizes != nil {
		call.Count, call.Shape = recorder.Shape(sizes)
	}
	e.job.Groups[key] = judge.Group{Title: "group unknown"}
	e.job.Calls.Add(key, len(e.job.Ranks), number+1, rank, call)
	r := &e.job.Ranks[rank]
	r.Progress = append(r.Progress, judge.Progress{Group: key, Issued: number + 1, Done: number, Call: call})
}
