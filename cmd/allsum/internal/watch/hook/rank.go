package hook

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
	"github.com/allsum-go/allsum/internal/awake"
)

// Started is what the launcher knows of a rank.
type Started struct {
	Host           string
	PID            int // it leads the process group of the rank
	Exit           *judge.Exit
	Stdout, Stderr func() []byte // the end of each
}

// watched is one rank, which may be a shell script that starts several Pythons.
type watched struct {
	processes []*process // in the order in which they connected
	unhooked  bool       // it uses torch.distributed in a process without the hook
	reported  bool       // what cannot be seen of it has been said
}

// main returns the last process that has a process group, or else the last one, or nil.
func (r *watched) main() *process {
	var last *process
	for _, p := range r.processes {
		if last == nil || p.world != nil || last.world == nil {
			last = p
		}
	}
	return last
}

// poll polls the rank's processes, and returns for how long the main one has been idle.
func (r *watched) poll(elapsed time.Duration, depth Depth) time.Duration {
	for _, p := range r.processes {
		p.poll(elapsed, depth == Stacks)
	}
	main := r.main()
	r.processes = slices.DeleteFunc(r.processes, func(p *process) bool {
		if p.ended && p != main {
			p.close()
		}
		return p.ended && p != main
	})
	if main == nil {
		return 0
	}
	return main.idle
}

// In one look, all ranks together pass on about maxJobCalls of each group's latest calls,
// and each rank at least minRankCalls.
const (
	maxJobCalls  = 1 << 17
	minRankCalls = 64
)

func (n *Node) snapshot(local int, started Started, depth Depth) Snapshot {
	s := Snapshot{Rank: judge.Rank{Host: started.Host, PID: started.PID, Exit: started.Exit}}
	p := n.ranks[local].main()
	if p != nil && !p.ended {
		s.PID = p.pid
	}
	if started.Exit == nil {
		s.Condition = condition(s.PID)
	}
	if p == nil {
		s.Error = failure(started, nil)
		return s
	}
	if p.holdsGIL() {
		s.Condition = cmp.Or(s.Condition, judge.HoldsGIL)
		if depth == Stacks {
			p.signalForStacks()
		}
	}
	upToDate := p.dump(s.Condition == judge.Suspended) && p.backendAnswered()
	s.Error = failure(started, p.failure)
	if depth == Stacks {
		s.Threads = p.threads
		s.Warnings = logs.Warnings(append(started.Stdout(), started.Stderr()...))
	}
	if !n.numbersAgree(p) {
		return s
	}

	now := time.Now()
	p.calls.addNotes(p.noteReader.read())
	if backend := p.calls.unrecordedBackend(); p.finished && backend != "" {
		p.problem = cmp.Or(p.problem, noRecorder(backend))
	}
	s.NewGroup = p.calls.newGroup()
	s.Handling = p.handling
	hasRecord := len(p.served) > 0 || p.finished || p.usesBackend
	maxCalls := min(max(maxJobCalls/n.size, minRankCalls), noteSlots)
	p.calls.fill(&s, upToDate && hasRecord, maxCalls, now)
	for _, job := range p.jobs {
		job.fill(&s, p.calls, maxCalls)
	}
	s.Exiting = p.finished
	if p.function != "" && p.function == p.blockedIn() {
		s.Blocked = p.calls.blocked(p.function, n.size)
		s.Blocked.Age = p.idle
	}
	// Without a flight record, a rank may be waiting in a call from C++, such as DDP's.
	mayWaitUnseen := p.world != nil && !hasRecord && s.Blocked == nil && !s.AwaitsTransfer()
	s.Recorded = upToDate && !mayWaitUnseen && !n.ranks[local].unhooked
	s.discountSuspensions(now)
	return s
}

// discountSuspensions takes the time in which the whole job was suspended off the ages.
func (s *Snapshot) discountSuspensions(now time.Time) {
	discount := func(age time.Duration) time.Duration { return min(age, awake.Since(now.Add(-age))) }
	for i := range s.Progress {
		s.Progress[i].Age = discount(s.Progress[i].Age)
	}
	for i := range s.Transfers {
		s.Transfers[i].Age = discount(s.Transfers[i].Age)
	}
}

// failure returns the error that a rank is ending with: the hook's, or else the last on
// stderr. One on stderr may have been handled, so it counts only once the rank has failed.
func failure(started Started, fromHook *judge.Error) *judge.Error {
	switch {
	case started.Exit != nil && started.Exit.Code == 0:
		return nil
	case started.Exit == nil || fromHook != nil:
		return fromHook
	}
	last := logs.LastError(started.Stderr())
	if last == nil {
		return nil
	}
	// A kill from outside leaves no message of its own.
	if cause, _ := causes.Of(last.Text); started.Exit.Signal == syscall.SIGKILL && cause.Kind == causes.Own {
		return nil
	}
	last.At = cmp.Or(started.Exit.At, last.At)
	return last
}

func condition(pid int) judge.Condition {
	switch info, _ := procinfo.Of(pid); {
	case info.State == 'T' || info.State == 't':
		return judge.Suspended
	case info.State == 'D' && procinfo.IsSwapping(pid):
		return judge.Swapping
	case info.State == 'D':
		return judge.Uninterruptible
	}
	return ""
}
