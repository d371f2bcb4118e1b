package watch

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

var start = time.Unix(1e9, 0)

// A simulation is a job of three nodes with a rank each, which all-reduce again and again.
type simulation struct {
	*Watcher
	now      time.Time
	arrivals [][3]time.Duration // at each collective, since the start
	clocks   [3]time.Duration   // how far each node's is ahead
	silent   [3]bool
	sent     [3]int

	notices []string // with the second of each
	looks   map[hook.Depth]int
	hung    *report.Finding
}

// simulate prepares a job whose steps take 100 ms, and as much more as delay says.
func simulate(options Options, delay func(rank, step int) time.Duration) *simulation {
	s := &simulation{Watcher: New(options), now: start, looks: map[hook.Depth]int{}}
	s.StartAttempt([]Node{{"a", 0, 1}, {"b", 1, 1}, {"c", 2, 1}}, start)
	var end time.Duration
	for step := range 3000 {
		var arrivals [3]time.Duration
		for rank := range arrivals {
			arrivals[rank] = end + 100*time.Millisecond + delay(rank, step)
		}
		s.arrivals = append(s.arrivals, arrivals)
		end = slices.Max(arrivals[:])
	}
	return s
}

func (s *simulation) reply(rank int, request hook.Request) *hook.Reply {
	elapsed := s.now.Sub(start)
	issued := slices.IndexFunc(s.arrivals, func(a [3]time.Duration) bool { return a[rank] > elapsed })
	done := slices.IndexFunc(s.arrivals, func(a [3]time.Duration) bool { return slices.Max(a[:]) > elapsed })
	age := elapsed - s.arrivals[issued-1][rank]
	clock := s.now.Add(s.clocks[rank])
	reply := &hook.Reply{Request: request, Received: clock, Sent: clock, Python: true, Idle: []time.Duration{age.Truncate(pollInterval)}}
	if request.Depth == hook.Counters {
		return reply
	}
	call := judge.Call{Kind: "all_reduce"}
	history := hook.History{Group: "0", Calls: []judge.Call{call}}
	for ; s.sent[rank] < done; s.sent[rank]++ {
		enqueued := start.Add(s.arrivals[s.sent[rank]][rank] + s.clocks[rank])
		history.Entries = append(history.Entries, hook.Entry{Number: uint64(s.sent[rank] + 1), Enqueued: enqueued.UnixMicro()})
	}
	progress := judge.Progress{Group: "0", Issued: uint64(issued), Done: uint64(done), Call: call, Age: age}
	reply.Groups = map[string]judge.Group{"0": {Title: "default group", Members: []int{0, 1, 2}}}
	reply.Ranks = []hook.Snapshot{{Rank: judge.Rank{Recorded: true, Progress: []judge.Progress{progress}}, History: []hook.History{history}}}
	return reply
}

// runUntil drives the Watcher as a coordinator does.
func (s *simulation) runUntil(elapsed time.Duration) {
	for s.now.Sub(start) < elapsed && s.hung == nil {
		step := s.Step(s.now)
		s.hung = step.Hung
		for _, text := range step.Notices {
			summary, _, _ := strings.Cut(text, "\n")
			s.notices = append(s.notices, fmt.Sprintf("%.0f: %s", s.now.Sub(start).Seconds(), summary))
		}
		if step.Request == nil {
			s.now = s.Due()
			continue
		}
		s.looks[step.Request.Depth]++
		for rank, silent := range s.silent {
			if !silent {
				s.Add(rank, s.reply(rank, *step.Request), s.now)
			}
		}
	}
}

func (s *simulation) said(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(s.notices, want) {
		t.Errorf("said %q, want %q", s.notices, want)
	}
}

func noDelay(int, int) time.Duration { return 0 }

// pause has rank 2 take so long for its step at 5 s.
func pause(d time.Duration) func(rank, step int) time.Duration {
	return func(rank, step int) time.Duration {
		if rank == 2 && step == 49 {
			return d
		}
		return 0
	}
}

func TestHealthyJobIsLookedAtSeldom(t *testing.T) {
	s := simulate(Options{Stall: time.Minute}, noDelay)
	s.runUntil(101 * time.Second)
	s.said(t)
	if s.looks[hook.Calls] != 10 || s.looks[hook.Stacks] != 0 {
		t.Errorf("looks by depth: %v", s.looks)
	}
}

func TestStallIsSaidOnceAndStaysAsAWarning(t *testing.T) {
	s := simulate(Options{Stall: time.Minute}, pause(100*time.Second))
	s.runUntil(200 * time.Second)
	s.said(t, "65: rank 2 is stuck outside any collective, for 60 s", "105: the wait for rank 2 has ended, after about 100 s")
	for rank := range 3 {
		s.AddLast(rank, s.reply(rank, hook.Request{Depth: hook.Stacks}))
	}
	cause, _ := s.EndAttempt(Succeeded, s.now)
	r := s.Result()
	if cause != nil || len(r.Findings) != 1 || r.Findings[0].Severity != report.Warning || r.Calls != 1000 || r.CallsCompared != 1000 {
		t.Errorf("cause %v, result %+v", cause, r)
	}
}

func TestHangFailsTheAttemptAndStaysAfterARestart(t *testing.T) {
	s := simulate(Options{Stall: time.Minute, Hang: 83 * time.Second}, pause(time.Hour))
	s.runUntil(time.Hour)
	cause, _ := s.EndAttempt(Hung, s.now)
	if s.hung == nil || cause.Summary != "rank 2 is stuck outside any collective, for 83 s" {
		t.Fatalf("hung: %v; cause: %v", s.hung, cause)
	}
	s.StartAttempt([]Node{{"a", 0, 3}}, s.now)
	s.EndAttempt(Succeeded, s.now)
	if r := s.Result(); len(r.Findings) != 1 || r.Cause() != nil {
		t.Errorf("findings: %+v", r.Findings)
	}
}

func TestSilentNodeDoesNotHoldUpAFinding(t *testing.T) {
	s := simulate(Options{Stall: 5 * time.Second}, pause(time.Hour))
	s.runUntil(5 * time.Second)
	s.silent[2] = true
	s.runUntil(30 * time.Second)
	if len(s.notices) != 1 || !strings.HasSuffix(s.notices[0], "rank 2 on c does not answer") {
		t.Errorf("said %q", s.notices)
	}
}

func TestClockOffsetsAreTakenOut(t *testing.T) {
	clocks := [3]time.Duration{0, 10 * time.Minute, -time.Second}
	s := simulate(Options{Stall: time.Minute}, noDelay)
	s.clocks = clocks
	s.runUntil(time.Minute)
	s.said(t)

	s = simulate(Options{Stall: time.Minute}, func(rank, _ int) time.Duration { return time.Duration(rank/2) * 30 * time.Millisecond })
	s.clocks = clocks
	s.runUntil(time.Minute)
	s.said(t, "20: warning: rank 2 keeps arriving last, which costs up to 23% of the job's time")
}
