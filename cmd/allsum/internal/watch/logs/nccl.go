package logs

import (
	"regexp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

const (
	maxWarnings = 3
	maxGroups   = 16 // of one rank
)

// ncclPrefix matches "node3:4711:4790 [0] ": a host, a process, a thread and a GPU.
const ncclPrefix = `([\w.-]+):(\d+):\d+ \[\d+\] `

// groupTag matches "[PG ID 0 PG GUID 0(default_pg) Rank 2]", and the "[PG 0 (default_pg) Rank 2]"
// and "[PG 0 Rank 2]" of older versions. It gives the name, the description and the rank in the group.
var groupTag = regexp.MustCompile(`\[PG (?:ID \d+ PG GUID )?(\w+) ?(?:\(([^)]*)\))? Rank (\d+)\]`)

// ncclRules read the messages of NCCL, and of PyTorch about NCCL and Gloo.
var ncclRules = []rule{
	{"NCCL WARN", regexp.MustCompile(`(?:` + ncclPrefix + `.*)?NCCL WARN (.+)`), (*scanner).readWarning},
	{" nranks ", regexp.MustCompile(ncclPrefix + `NCCL INFO .*comm 0x\w+ rank (\d+) nranks (\d+)`), (*scanner).readCommunicator},
	{"[Gloo] Rank", regexp.MustCompile(`connected peer ranks is : (\d+)`), (*scanner).readGlooPeers},
	{"Work", regexp.MustCompile(`WorkNCCL\(SeqNum=(\d+), OpType=(\w+)(?:, NumelIn=(\d+))?.*(?:ran for|timed out|async exception)`), (*scanner).readFailedCall},
	{"ast enqueued", regexp.MustCompile(`(?:(?:work|sequence id): (\d+).*)?ast enqueued (?:NCCL )?work: (-?\d+), last completed (?:NCCL )?work: (-?\d+)`), (*scanner).readCounts},
	{"atchdog", regexp.MustCompile(`watchdog thread terminated with exception: (.+)|(ProcessGroupNCCL's watchdog got stuck for \d+ seconds)`), (*scanner).readWatchdogError},
	{"Stack trace of the failed", regexp.MustCompile(`collective: *$`), (*scanner).readStackHeader},
}

func (s *scanner) readWarning(l line, groups []string) {
	if groups[1] != "" {
		l.Host = groups[1]
		l.PID = number(groups[2])
	}
	p := s.process(l.Origin)
	warning := keep(groups[3])
	if len(p.Warnings) < maxWarnings && !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

// readCommunicator notes a process's rank in its largest communicator so far.
func (s *scanner) readCommunicator(l line, groups []string) {
	l.Host = groups[1]
	l.PID = number(groups[2])
	p := s.process(l.Origin)
	if size := number(groups[4]); size > p.WorldSize {
		p.WorldSize = size
		p.NCCLRank = number(groups[3])
	}
}

func (s *scanner) readGlooPeers(l line, groups []string) {
	p := s.process(l.Origin)
	p.WorldSize = max(p.WorldSize, number(groups[1])+1)
}

// withDefaultRank gives a line the rank that it has in the default group, if it says no other.
func withDefaultRank(l line) line {
	if tag := groupTag.FindStringSubmatch(l.text); l.Rank == Unknown && tag != nil && tag[1] == DefaultGroup {
		l.Rank = number(tag[3])
	}
	return l
}

// readFailedCall reads the line about a call that timed out, or that got an error from NCCL.
// Its group is on a later line.
func (s *scanner) readFailedCall(l line, groups []string) {
	l = withDefaultRank(l)
	p := s.writer(l.Origin)
	text := l.text
	if _, after, found := strings.Cut(text, "async exception: "); found {
		text = after
	} else if _, after, found := strings.Cut(text, "] Watchdog caught"); found {
		text = "Watchdog caught" + after
	}
	p.offer(text, nil, watchdogWeight(l))

	failed := uint64(number(groups[1]))
	known := slices.ContainsFunc(p.Work, func(w Work) bool { return w.Failed == failed })
	if !known && len(p.Work) < maxGroups {
		call := callOf(groups[2], number(groups[3]))
		p.Work = append(p.Work, Work{GroupRank: Unknown, Enqueued: failed, Completed: max(failed, 1) - 1, Failed: failed, Call: call})
	}
}

// watchdogWeight is low for a line that does not say its rank: it most often repeats
// one that does, and must not hide another rank's error in the same output.
func watchdogWeight(l line) Weight {
	if l.Rank == Unknown {
		return Aftermath
	}
	return Fatal
}

// readCounts reads how many collectives a rank has enqueued and completed in a group.
func (s *scanner) readCounts(l line, groups []string) {
	tag := groupTag.FindStringSubmatch(l.text)
	if tag == nil {
		return
	}
	p := s.process(withDefaultRank(l).Origin)
	failed := uint64(number(groups[1]))
	i := slices.IndexFunc(p.Work, func(w Work) bool { return w.Group == tag[1] || w.Group == "" && w.Failed == failed })
	if i < 0 && len(p.Work) == maxGroups {
		return
	}
	if i < 0 {
		i = len(p.Work)
		p.Work = append(p.Work, Work{Failed: failed})
	}
	w := &p.Work[i]
	if w.Group != "" { // a later count may include calls that were aborted
		return
	}
	w.Group = keep(tag[1])
	w.Description = keep(tag[2])
	w.GroupRank = number(tag[3])
	w.Enqueued = uint64(max(number(groups[2]), 0)) // -1 is for none
	w.Completed = uint64(max(number(groups[3]), 0))
}

func (s *scanner) readWatchdogError(l line, groups []string) {
	l = withDefaultRank(l)
	text := groups[1] + groups[2]
	w := watchdogWeight(l)
	if isOwn(text) {
		w = Fatal
	}
	s.writer(l.Origin).offer(text, nil, w)
}

func (s *scanner) readStackHeader(l line, _ []string) {
	p := s.writer(l.Origin)
	p.errors.inStack = p.Error != nil && p.Error.Stack == nil
}

// callOf returns the call that the watchdog describes by its name, and by the elements that go in.
func callOf(opType string, elements int) judge.Call {
	call := judge.Call{Kind: recorder.Kind(opType)}
	if recorder.EqualSizes(call.Kind) && !strings.Contains(opType, "COALESCED") {
		call.Count = int64(elements)
	}
	return call
}
