package logs

import (
	"regexp"
	"strings"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// allsumRules read what allsum run prints.
var allsumRules = []rule{
	{"allsum run: ", regexp.MustCompile(`allsum run: the job failed(?: after (\d+) restarts?)?: (.+)`), (*scanner).readJobFailed},
	{"allsum run: ", regexp.MustCompile(`allsum run: (.+); restart (\d+) of \d+`), (*scanner).readRestart},
	{"allsum run: ", regexp.MustCompile(`allsum run: the wait .*has ended`), (*scanner).readStallEnded},
	{"allsum run: ", regexp.MustCompile(`allsum run: warning: (.+)`), (*scanner).readWarningFinding},
	{"allsum run: ", regexp.MustCompile(`allsum run: ((?:ranks?|the|all) .+)`), (*scanner).readStall},
	{"(local rank ", rankDied, (*scanner).readRankDied},
	{"by this launcher", regexp.MustCompile(`stopped by this launcher: ranks? ([\d,-]+)`), (*scanner).readStoppedRanks},
}

var rankDied = regexp.MustCompile(`rank (\d+) on (\S+) \(local rank (\d+), pid (\d+)\) (?:exited with code (\d+)|was killed by (SIG\w+))`)

// culprits matches "ranks 2,5 on a, b", and gives the ranks and the hosts.
const culprits = `ranks? ([\d,.-]+)(?: on \d+ hosts| on ([\w.-]+(?:, [\w.-]+)*))?`

// verdicts has the finding for the summaries of what allsum run saw in a live job. A
// crash is not among them, since the log itself shows that.
var verdicts = []struct {
	id      string
	summary *regexp.Regexp
}{
	{judge.StuckRank, regexp.MustCompile(`^(?:the GPU of )?` + culprits + ` (?:is stuck|are stuck|is stopped|are stopped|left the group)`)},
	{judge.Mismatch, regexp.MustCompile(`^` + culprits + ` (?:made a call that|(?:called|passed|built) a different)`)},
	{judge.Mismatch, regexp.MustCompile(`^()()the [a-z_ ]+ differs between ranks`)},
	{judge.Straggler, regexp.MustCompile(`^` + culprits + ` keeps? arriving last`)},
	{judge.Deadlock, regexp.MustCompile(`^` + culprits + ` wait for each other`)},
	{judge.Network, regexp.MustCompile(`^()()all ranks have made the same call`)},
}

func (s *scanner) readJobFailed(l line, groups []string) {
	s.readAttemptFailed(l, number(groups[1]), groups[2])
}

func (s *scanner) readRestart(l line, groups []string) {
	s.readAttemptFailed(l, number(groups[2])-1, groups[1])
}

// readAttemptFailed reads why an attempt has failed. All launchers of a job print the same.
func (s *scanner) readAttemptFailed(l line, attempt int, why string) {
	out := s.output(l.Output)
	s.noteEnding(out, out.launchers, Unknown, attempt)
	s.log.Verdict = nil
	s.readVerdict(out, why)
	if groups := rankDied.FindStringSubmatch(why); groups != nil {
		s.readRankDied(l, groups)
	}
	out.endPart()
}

func (s *scanner) readStall(l line, groups []string) { s.readVerdict(s.output(l.Output), groups[1]) }

func (s *scanner) readStallEnded(line, []string) { s.log.Verdict = nil }

// readVerdict begins the log's Verdict, if the summary is that of one.
func (s *scanner) readVerdict(out *output, summary string) {
	if f := findingOf(summary, report.Error); f != nil {
		s.log.Verdict = f
		out.verdict = f
	}
}

func (s *scanner) readWarningFinding(l line, groups []string) {
	const most = 8
	f := findingOf(groups[1], report.Warning)
	if f != nil && len(s.log.Warned) < most {
		s.log.Warned = append(s.log.Warned, f)
		s.output(l.Output).verdict = f
	}
}

// findingOf returns the finding that begins with a summary, or nil.
func findingOf(summary string, severity report.Severity) *report.Finding {
	for _, v := range verdicts {
		if groups := v.summary.FindStringSubmatch(summary); groups != nil {
			hosts := strings.Fields(strings.ReplaceAll(keep(groups[2]), ",", ""))
			return &report.Finding{ID: v.id, Severity: severity, Ranks: unfold(groups[1]), Hosts: hosts, Summary: keep(summary)}
		}
	}
	return nil
}

// continueVerdict reads the indented lines of a verdict up to its fix, and reports whether the text is one.
func (o *output) continueVerdict(text string) bool {
	const maxLines = 24
	f := o.verdict
	if f == nil || !strings.HasPrefix(text, "  ") || strings.Count(f.Message, "\n") >= maxLines {
		o.verdict = nil
		return false
	}
	if fix, isFix := strings.CutPrefix(text, "  fix: "); isFix {
		f.Fix = keep(fix)
		o.verdict = nil
	} else {
		f.Message = strings.TrimPrefix(f.Message+"\n"+keep(text), "\n")
	}
	return true
}

func (s *scanner) readRankDied(l line, groups []string) {
	l.Rank = number(groups[1])
	l.Host = groups[2]
	l.LocalRank = number(groups[3])
	l.PID = number(groups[4])
	s.launched(l.Origin).Exit = namedExit(groups[5], groups[6])
}

func (s *scanner) readStoppedRanks(l line, groups []string) {
	for _, rank := range unfold(groups[1]) {
		l.Rank = rank
		s.launched(l.Origin).Exit = killedBy(syscall.SIGTERM)
	}
}
