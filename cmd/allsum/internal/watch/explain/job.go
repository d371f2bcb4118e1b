package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
	"github.com/allsum-go/allsum/internal/lists"
)

// addLogs adds to the job what the logs say.
func (e *evidence) addLogs() {
	findRanks(e.processes)
	for _, p := range e.processes {
		e.growTo(max(p.WorldSize, p.Rank+1))
	}
	if e.verdict != nil {
		e.growTo(slices.Max(append([]int{-1}, e.verdict.Ranks...)) + 1)
	}
	// A rank keeps the first error that it is given, so the surest go first.
	surestFirst := slices.Clone(e.processes)
	slices.SortStableFunc(surestFirst, func(a, b process) int { return cmp.Compare(b.Weight, a.Weight) })
	for _, p := range surestFirst {
		if p.Rank != logs.Unknown {
			addProcess(&e.job.Ranks[p.Rank], p)
		}
	}
	_, streams := lists.GroupBy(e.processes, func(p process) stream { return p.stream })
	for _, processes := range streams {
		e.addStopped(processes)
		e.addRankless(processes)
	}
	e.addScheduler()
	e.addCalls()
}

// addStopped adds the ranks that a node's launcher has stopped. Older versions of
// torchrun give only their pids, so they are the node's ranks that have no other exit.
func (e *evidence) addStopped(node []process) {
	var firstRanks, pids []int
	var host string
	rankless := false
	for _, p := range node {
		if !p.Launched || p.PID == 0 {
			continue
		}
		pids = append(pids, p.PID)
		host = cmp.Or(host, p.hostName())
		rankless = rankless || p.Rank == logs.Unknown
		if p.LocalRank != logs.Unknown && p.Rank >= p.LocalRank {
			firstRanks = append(firstRanks, p.Rank-p.LocalRank)
		}
	}
	if !rankless || len(lists.Distinct(firstRanks)) != 1 { // several nodes may share the stream
		return
	}
	end := min(firstRanks[0]+len(lists.Distinct(pids)), maxRanks)
	e.growTo(end)
	for rank := firstRanks[0]; rank < end; rank++ {
		r := &e.job.Ranks[rank]
		r.Host = cmp.Or(r.Host, host)
		r.Exit = cmp.Or(r.Exit, stoppedBy(syscall.SIGTERM))
	}
}

func stoppedBy(signal syscall.Signal) *judge.Exit {
	return &judge.Exit{Code: 128 + int(signal), Signal: signal, Stopped: true}
}

// hostName leaves out "localhost", which torchrun says on a host that /etc/hosts lists under 127.0.0.1.
func (p process) hostName() string {
	if host := shortHost(p.Host); host != "localhost" {
		return host
	}
	return ""
}

// addProcess adds to a rank what it lacks.
func addProcess(r *judge.Rank, p process) {
	r.Host = cmp.Or(r.Host, p.hostName())
	r.PID = cmp.Or(r.PID, p.PID)
	r.Error = cmp.Or(r.Error, p.Error)
	if r.Warnings == nil {
		r.Warnings = p.Warnings
	}
	r.Exit = cmp.Or(r.Exit, p.Exit)
	if p.Exit != nil {
		r.Exit.Stopped = r.Exit.Stopped || p.Exit.Stopped
		r.Exit.At = cmp.Or(r.Exit.At, p.Exit.At)
	}
	if r.Error != nil && strings.HasPrefix(r.Error.Text, "KeyboardInterrupt") { // no fault, but it shows where the rank was
		r.Threads = []judge.Thread{r.Error.Stack}
		r.Error = nil
		r.Exit = stoppedBy(syscall.SIGINT)
	}
}

// addRankless adds the errors and the exits in one stream whose lines give no rank.
func (e *evidence) addRankless(processes []process) {
	var silent []int // ranks that have failed, and that no error explains yet
	for _, p := range processes {
		if p.Rank != logs.Unknown && failedSilently(&e.job.Ranks[p.Rank]) {
			silent = append(silent, p.Rank)
		}
	}
	silent = lists.Distinct(silent)
	for _, p := range processes {
		switch {
		case p.Rank != logs.Unknown:
		case p.Error != nil:
			e.addRanklessError(p, silent)
		case p.Exit != nil && p.Exit.Signal == syscall.SIGKILL:
			e.unplaced = append(e.unplaced, failure{killed(p), p.hostName()})
		}
	}
}

// failedSilently reports whether a rank has no error, but ended in a way that prints one.
func failedSilently(r *judge.Rank) bool {
	return r.Error == nil && r.Exit != nil && r.Exit.Code != 0 && !r.Exit.Stopped && r.Exit.Signal != syscall.SIGKILL
}

// addRanklessError gives an error to the ranks that must have printed it, if it can tell them.
func (e *evidence) addRanklessError(p process, silent []int) {
	if len(silent) == 1 || len(silent) > 1 && kindOf(p.Error) != causes.Own {
		for _, rank := range silent {
			r := &e.job.Ranks[rank]
			r.Error = cmp.Or(r.Error, p.Error)
		}
		return
	}
	if p.Weight == logs.Aftermath {
		return
	}
	e.unplaced = append(e.unplaced, failure{p.Error, p.hostName()})
	for _, rank := range silent { // some may be victims, which only their exit would blame
		e.job.Ranks[rank].Exit.Stopped = true
	}
}

// killed describes the end of a task or a rank that is known only by its host or its pid.
func killed(p process) *judge.Error {
	who := fmt.Sprint("process ", p.PID)
	if p.PID == 0 {
		who = fmt.Sprint("task ", p.Task)
	}
	return &judge.Error{Text: who + " got SIGKILL"}
}

// addScheduler gives the OOM killer's line to the ranks that it has killed.
func (e *evidence) addScheduler() {
	if !strings.Contains(e.scheduler, "kill event") {
		return
	}
	oom := &judge.Error{Text: "SIGKILL; Slurm says: " + e.scheduler}
	for rank := range e.job.Ranks {
		if r := &e.job.Ranks[rank]; r.Error == nil && r.Exit != nil && r.Exit.Signal == syscall.SIGKILL && !r.Exit.Stopped {
			r.Error = oom
			e.scheduler = ""
		}
	}
}
