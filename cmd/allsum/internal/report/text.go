package report

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allsum-go/allsum/internal/lists"
)

// The text form fits one screen, whatever the job's size. The other forms leave nothing out.
const (
	width            = 100
	height           = 44
	maxShownFindings = 5
	messageLines     = 12 // for all findings together
	minMessageLines  = 3  // for each finding
	maxShownGPUs     = 2
)

// WriteText writes the report for a person at a terminal. It shows fewer findings
// rather than cut a fix, and only a very long first fix overflows the screen.
func (r *Report) WriteText(w io.Writer) error {
	var text string
	for shown := maxShownFindings; shown > 0; shown-- {
		findings := min(shown, len(r.Findings))
		text = r.text(findings, max(messageLines/max(findings, 1), minMessageLines))
		if rows(text) <= height {
			break
		}
	}
	if rows(text) > height {
		text = r.text(min(len(r.Findings), 1), minMessageLines)
	}
	_, err := io.WriteString(w, text)
	return err
}

// text writes the first findings, with at most linesEach lines of each one's message.
func (r *Report) text(findings, linesEach int) string {
	var b strings.Builder
	writeHeadline(&b, r.Headline(), r.Scope())
	for _, f := range r.Findings[:findings] {
		f.writeText(&b, f.Culprits(), linesEach)
	}
	writeMoreFindings(&b, r.Findings[findings:])
	b.WriteString("\n")
	for _, s := range r.Stages {
		wrap(&b, fmt.Sprintf("%-4s  %-6s  ", s.Mark(), Plain(s.Name)), s.Detail, 2)
	}
	b.WriteString("\n")
	for _, line := range r.coverage(maxShownGPUs) {
		wrap(&b, "", line, 2)
	}
	return b.String()
}

func writeHeadline(b *strings.Builder, headline, scope string) {
	fmt.Fprintf(b, "%-*s  %s\n", max(width-len(scope)-2, 0), headline, scope)
}

// writeText writes a finding under a title, with at most maxLines of its message.
func (f Finding) writeText(b *strings.Builder, title string, maxLines int) {
	b.WriteString("\n")
	wrap(b, fmt.Sprintf("%-7s  %s   ", Plain(string(f.Severity)), Plain(f.ID)), title, 2)
	wrapLines(b, "  seen   ", f.messageLines(), maxLines)
	if f.Fix != "" {
		WrapWhole(b, "  fix    ", f.Fix)
	}
}

// writeMoreFindings names the findings for which there is no room.
func writeMoreFindings(b *strings.Builder, rest []Finding) {
	if len(rest) == 0 {
		return
	}
	ids, _ := lists.GroupBy(rest, func(f Finding) string { return f.ID })
	b.WriteString("\n")
	wrap(b, "", fmt.Sprintf("and %s, in --json and --out: %s", Count(len(rest), "more finding"), strings.Join(ids, ", ")), 2)
}

// messageLines returns the lines of the message, each [Plain].
func (f Finding) messageLines() (lines []string) {
	for line := range strings.Lines(f.Message) {
		lines = append(lines, Plain(strings.TrimRight(line, "\r\n")))
	}
	return lines
}

// Lines returns the finding as allsum run prints it: the summary, and below it the
// message and the fix, indented. It does not end in a newline.
func (f Finding) Lines() string {
	lines := []string{shortenLists(f.Summary)}
	for _, line := range f.messageLines() {
		lines = append(lines, "  "+shortenLists(line))
	}
	if f.Fix != "" {
		lines = append(lines, "  fix: "+Plain(f.Fix)) // whole, since the reader may copy from it
	}
	return strings.Join(lines, "\n")
}

// Headline returns the verdict and the summary, for a terminal.
func (r *Report) Headline() string { return r.Verdict() + "  " + r.shortSummary() }

// shortSummary marks the summary of a warning, whose words alone may not seem to fit PASS.
func (r *Report) shortSummary() string {
	if r.Status == Passed && len(r.Findings) > 0 {
		return shortenLists(r.Summary) + " (a warning)"
	}
	return shortenLists(r.Summary)
}

// Verdict returns PASS or FAIL.
func (r *Report) Verdict() string { return r.Status.Verdict() }

// Verdict returns PASS, FAIL or SKIP.
func (s Status) Verdict() string {
	switch s {
	case Passed:
		return "PASS"
	case Skipped:
		return "SKIP"
	}
	return "FAIL"
}

// Scope says how large the job was, and how long the check took.
func (r *Report) Scope() string {
	var parts []string
	if len(r.Hosts) > 0 {
		parts = append(parts, Count(len(r.Hosts), "host"))
	}
	if r.WorldSize > 0 {
		parts = append(parts, Count(r.WorldSize, "rank"))
	}
	return strings.Join(append(parts, fmt.Sprintf("%.1f s", r.Seconds)), ", ")
}

// Count writes a number of things, as in "1 host" or "2 hosts".
func Count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// Mark returns the word for a stage's status: ok, FAIL or skip.
func (s Stage) Mark() string {
	return map[Status]string{Passed: "ok", Failed: "FAIL", Skipped: "skip"}[s.Status]
}

// Culprits writes who and what is at fault, as in "c (ranks 16-23), eth2".
func (f Finding) Culprits() string {
	who := lists.Names(f.Hosts)
	switch {
	case len(f.Ranks) == 0:
	case len(f.Hosts) == 0:
		who = lists.Ranks(f.Ranks)
	default:
		who += " (" + lists.Ranks(f.Ranks) + ")"
	}
	if who == "" || f.Interface == "" {
		return who + f.Interface
	}
	return who + ", " + f.Interface
}

var transportNames = map[string]string{
	"shm": "shared memory", "tcp": "TCP", "nccl/p2p": "NCCL from GPU to GPU", "nccl/shm": "NCCL over shared memory",
	"nccl/socket": "NCCL over sockets", "nccl/ib": "NCCL over RDMA", "cuda-ipc": "CUDA IPC",
	"nccl/nvls": "NVLink SHARP", "nccl/collnet": "SHARP",
}

func transportName(id string) string { return cmp.Or(transportNames[id], id) }

// DescribeTransports returns a sentence such as "Used shared memory, TCP.", or "" for no transports.
func DescribeTransports(transports []string) string {
	if len(transports) == 0 {
		return ""
	}
	var names []string
	for _, name := range transports {
		names = append(names, transportName(name))
	}
	return "Used " + strings.Join(names, ", ") + "."
}

// Coverage says in sentences what was used, and what was not tested.
func (r *Report) Coverage() []string { return r.coverage(len(r.GPUs)) }

func (r *Report) coverage(maxGPUs int) []string {
	lines := []string{strings.TrimSpace("Started by " + r.StartedBy + ". " + DescribeTransports(r.Transports))}
	for i, g := range r.GPUs {
		if i == maxGPUs {
			lines = append(lines, "And "+Count(len(r.GPUs)-i, "more set-up")+".")
			break
		}
		lines = append(lines, fmt.Sprintf("%d x %s (%s), driver %s, %s %s from %s.", g.Devices, g.Model,
			lists.Ranks(g.Ranks), g.DriverVersion, strings.ToUpper(r.Backend), g.LibraryVersion, g.LibraryPath))
	}
	if r.BurnIn != nil {
		lines = append(lines, r.BurnIn.String())
	}
	if len(r.NotTested) > 0 {
		lines = append(lines, "Not tested: "+strings.Join(r.NotTested, ", ")+".")
	}
	if r.Redacted {
		lines = append(lines, RedactedNote)
	}
	return lines
}

// RedactedNote tells the reader of a redacted report not to take it literally.
const RedactedNote = "Names, addresses and paths are placeholders."

// Plain replaces control characters, so that text from other hosts cannot send
// commands to the terminal. The result is one line.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// longList matches a folded list of numbers with more than six items.
var longList = regexp.MustCompile(`\b((?:\d+(?:-\d+)?,){5})(?:\d+(?:-\d+)?,)+`)

// shortenLists returns [Plain] text in which long lists of numbers lack their middle.
func shortenLists(text string) string { return longList.ReplaceAllString(Plain(text), "$1...,") }

// rows returns how many rows of the screen a text takes.
func rows(text string) (n int) {
	for line := range strings.Lines(text) {
		n += 1 + max(utf8.RuneCountInString(line)-2, 0)/width
	}
	return n
}

func roomAfter(label string) int { return max(width-utf8.RuneCountInString(label), 20) }

// wrap writes a label and then text, whose further lines are indented to its start.
// What does not fit in maxLines is cut off.
func wrap(b *strings.Builder, label, text string, maxLines int) {
	const more = " ..."
	room := roomAfter(label)
	rest := []rune(strings.Join(strings.Fields(shortenLists(text)), " "))
	for ; len(rest) > room; maxLines-- {
		end := room
		if maxLines == 1 {
			end -= len(more)
		}
		line := string(rest[:end+1])
		if space := strings.LastIndexByte(line, ' '); space > 0 {
			end = utf8.RuneCountInString(line[:space])
		}
		if maxLines == 1 {
			rest = []rune(string(rest[:end]) + more)
			break
		}
		b.WriteString(label + string(rest[:end]) + "\n")
		label = strings.Repeat(" ", len(label))
		rest = []rune(strings.TrimPrefix(string(rest[end:]), " "))
	}
	b.WriteString(strings.TrimRight(label+string(rest), " ") + "\n")
}

// wrapLines is like wrap, for several lines, which keep their indent. It cuts long lines
// before it leaves any out.
func wrapLines(b *strings.Builder, label string, lines []string, maxLines int) {
	const maxIndent = 8
	for i, line := range lines {
		following := len(lines) - i - 1
		if maxLines == 1 && following > 0 {
			b.WriteString(label + "...\n")
			return
		}
		indent := min(len(line)-len(strings.TrimLeft(line, " ")), maxIndent)
		start := b.Len()
		wrap(b, label+line[:indent], line, max(maxLines-following, 1))
		maxLines -= strings.Count(b.String()[start:], "\n")
		label = strings.Repeat(" ", len(label))
	}
}

// unbreakable matches what a reader copies in one piece: a command in backquotes, or a word
// with the settings after it, as in --exclude=c, --port 80 and NAME=value.
var unbreakable = regexp.MustCompile("(?:[^ `]*`[^`]*`)+[^ ]*|[^ ]+(?: +[^ =`]+=[^ `]*| +--[a-z-]+ +[^ `]+)*")

// WrapWhole writes a label and then text, whose further lines are indented, and cuts nothing.
// A command that does not fit is left for the terminal to wrap, so that it can be copied.
func WrapWhole(b *strings.Builder, label, text string) {
	b.WriteString(label)
	room := roomAfter(label)
	used := 0
	for _, piece := range unbreakable.FindAllString(Plain(text), -1) {
		length := utf8.RuneCountInString(piece)
		switch {
		case used == 0:
		case used+1+length > room:
			b.WriteString("\n" + strings.Repeat(" ", len(label)))
			used = 0
		default:
			b.WriteString(" ")
			used++
		}
		b.WriteString(piece)
		used += length
	}
	b.WriteString("\n")
}
