package logs

import (
	"cmp"
	"regexp"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// launcherRules read what launchers and schedulers say of how ranks have ended.
var launcherRules = []rule{
	// torchrun
	{"closing signal", regexp.MustCompile(`Sending process (\d+) closing signal`), (*scanner).readStopped},
	{"exitcode", regexp.MustCompile(`(?:(\d+) \S+\.py:\d+\] )?failed \(exitcode: (-?\d+)\) local_rank: (\d+) \(pid: (\d+)\)`), (*scanner).readFirstFailure},
	{"exitcode", regexp.MustCompile(`exitcode +: (-?\d+) \(pid: (\d+)\)`), (*scanner).readTableExit},
	{"     : ", regexp.MustCompile(`\b(time|host|rank) +: (\S+)(?: \(local_rank: (\d+)\))?`), (*scanner).readTableField},
	{"traceback : ", regexp.MustCompile(`traceback : (.*)`), (*scanner).readTableTraceback},
	{"Root Cause (", regexp.MustCompile(`first observed failure`), (*scanner).readTableRoot},

	// torch.multiprocessing.spawn
	{" terminated with ", regexp.MustCompile(`[Pp]rocess (\d+) terminated with (?:the following error|exit code (\d+)|signal (SIG\w+))`), (*scanner).readSpawnedDied},

	// Slurm and Open MPI
	{"srun: error", regexp.MustCompile(`srun: error: (\S+): tasks? ([\d,-]+): (.+)`), (*scanner).readTasksEnded},
	{"kill event", regexp.MustCompile(`Detected \d+ oom.kill event.*`), (*scanner).readSlurmError},
	{"CANCELLED AT", regexp.MustCompile(`(?:JOB|STEP) \S+ .*CANCELLED AT \S+ DUE TO [A-Z ]+[A-Z]`), (*scanner).readSlurmError},
	{"noticed that", regexp.MustCompile(`process rank (\d+) with PID \d+ on node (\S+) exited on signal (\d+)`), (*scanner).readMPIRankDied},
}

// A tableRow is what has been read of one row in torchrun's table of failures.
type tableRow struct {
	origin Origin
	at     time.Time
	ranked bool // origin has its ranks
	isRoot bool // it is the last row
	ended  *Process
}

// launched returns the Process that a launcher reports on.
func (s *scanner) launched(o Origin) *Process {
	p := s.process(o)
	p.Launched = true
	return p
}

// exitOf converts Python's form of an exit code, which is -n for signal n.
func exitOf(code int) *judge.Exit {
	if code < 0 {
		return killedBy(syscall.Signal(-code))
	}
	return &judge.Exit{Code: code}
}

// namedExit converts a signal's name, or if that is empty an exit code.
func namedExit(code, signal string) *judge.Exit {
	if signal != "" {
		return killedBy(unix.SignalNum(signal))
	}
	return exitOf(number(code))
}

func killedBy(signal syscall.Signal) *judge.Exit {
	return &judge.Exit{Code: 128 + int(signal), Signal: signal, Stopped: signal == syscall.SIGTERM}
}

func (s *scanner) readStopped(l line, groups []string) {
	l.PID = number(groups[1])
	s.launched(l.Origin).Exit = killedBy(syscall.SIGTERM)
}

// readFirstFailure reads the line with which torchrun ends an attempt on its node.
func (s *scanner) readFirstFailure(l line, groups []string) {
	out := s.output(l.Output)
	l.LocalRank = number(groups[3])
	l.PID = number(groups[4])
	if launcher := groups[1]; launcher != "" {
		s.noteEnding(out, out.launchers, number(launcher), l.PID)
	}
	s.launched(l.Origin).Exit = exitOf(number(groups[2]))
	out.endPart()
}

func (s *scanner) readTableField(l line, groups []string) {
	row := &s.output(l.Output).table
	switch groups[1] {
	case "time":
		row.at, _ = time.Parse("2006-01-02_15:04:05", groups[2])
	case "host":
		row.origin.Host = keep(groups[2])
	case "rank":
		row.origin.Rank = number(groups[2])
		row.origin.LocalRank = number(groups[3])
		row.ranked = groups[3] != ""
	}
}

func (s *scanner) readTableRoot(l line, _ []string) { s.output(l.Output).table.isRoot = true }

func (s *scanner) readTableExit(l line, groups []string) {
	out := s.output(l.Output)
	row := out.table
	out.table = tableRow{}
	if !row.ranked {
		return
	}
	row.origin.Output = l.Output
	row.origin.PID = number(groups[2])
	s.noteEnding(out, out.ranks, row.origin.Rank, row.origin.PID)
	p := s.launched(row.origin)
	p.Exit = exitOf(number(groups[1]))
	p.Exit.At = row.at
	out.table.ended = p
	if row.isRoot {
		clear(out.launchers) // this one has exited, and one on another host may have its pid
		out.endPart()
	}
}

// readTableTraceback reads the first line of the traceback that a script with @record has left.
func (s *scanner) readTableTraceback(l line, groups []string) {
	out := s.output(l.Output)
	if p := out.table.ended; p != nil && p.readHeader(groups[1]) {
		out.quoted = p
		out.indent = "  "
	}
}

func (s *scanner) readSpawnedDied(l line, groups []string) {
	if parent := s.output(l.Output).current[l.Origin]; parent != nil {
		parent.errors.endTraceback() // this line ends the parent's own
	}
	l.LocalRank = number(groups[1])
	s.launched(l.Origin).Exit = namedExit(cmp.Or(groups[2], "1"), groups[3])
}

// slurmSignals has the signal for each of srun's words for how a task ended.
var slurmSignals = map[string]syscall.Signal{
	"Killed": syscall.SIGKILL, "Out Of Memory": syscall.SIGKILL, "Terminated": syscall.SIGTERM,
	"Aborted": syscall.SIGABRT, "Segmentation fault": syscall.SIGSEGV, "Bus error": syscall.SIGBUS,
}

// readTasksEnded reads srun's report of how tasks have ended. A task is a rank, or a launcher.
func (s *scanner) readTasksEnded(_ line, groups []string) {
	how := strings.TrimSuffix(strings.TrimSpace(groups[3]), " (core dumped)")
	code, exited := strings.CutPrefix(how, "Exited with exit code ")
	signal, killed := slurmSignals[how]
	if !exited && !killed {
		return
	}
	for _, task := range unfold(groups[2]) {
		origin := Output{Task: task}.origin()
		origin.Host = groups[1]
		p := s.process(origin)
		p.Exit = exitOf(number(code))
		if killed {
			p.Exit = killedBy(signal)
		}
	}
}

// readSlurmError notes why Slurm, or the OOM killer under it, ended the job.
func (s *scanner) readSlurmError(_ line, groups []string) {
	if s.log.Scheduler == "" {
		s.log.Scheduler = keep(groups[0])
	}
}

func (s *scanner) readMPIRankDied(_ line, groups []string) {
	origin := Output{Task: number(groups[1])}.origin()
	origin.Host = groups[2]
	s.process(origin).Exit = killedBy(syscall.Signal(number(groups[3])))
}

// unfold returns the numbers in a list such as "0-3,5".
func unfold(list string) []int { return lists.Unfold(list, maxProcesses) }
