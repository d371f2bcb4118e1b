package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allsum-go/allsum/internal/ranges"
)

// The text form fits one screen, whatever the job's size. The other forms have all.
const (
	width        = 100
	mostFindings = 3
	messageLines = 12 // for all findings together
	mostGPUs     = 2
)

// WriteText writes the report for a person at a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	scope := r.Scope()
	fmt.Fprintf(&b, "%-*s  %s\n", width-len(scope)-2, r.Headline(), scope)
	shown := r.Findings[:min(len(r.Findings), mostFindings)]
	for _, f := range shown {
		b.WriteString("\n")
		wrap(&b, fmt.Sprintf("%-7s  %s   ", f.Severity, Plain(f.ID)), f.Culprits(), 2)
		wrap(&b, "  seen   ", f.Message, messageLines/len(shown))
		wrap(&b, "  fix    ", f.Fix, 2)
	}
	if more := len(r.Findings) - len(shown); more > 0 {
		fmt.Fprintf(&b, "\nand %s; --json has all\n", Count(more, "more finding"))
	}
	b.WriteString("\n")
	for _, s := range r.Stages {
		wrap(&b, fmt.Sprintf("%-4s  %-5s  ", s.Mark(), Plain(s.Name)), s.Detail, 1)
	}
	b.WriteString("\n")
	for _, line := range r.coverage(mostGPUs) {
		wrap(&b, "", line, 2)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Headline returns the verdict and the summary, for a terminal.
func (r *Report) Headline() string { return r.Verdict() + "  " + brief(r.Summary) }

// Verdict returns PASS or FAIL.
func (r *Report) Verdict() string {
	if r.Status == Passed {
		return "PASS"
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

// Count writes a number of things.
func Count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// Mark returns the word that stands before a stage.
func (s Stage) Mark() string {
	return map[Status]string{Passed: "ok", Failed: "FAIL", Skipped: "skip"}[s.Status]
}

// Culprits writes who and what is at fault, as in "c (ranks 16-23), eth2".
func (f Finding) Culprits() string {
	who := ranges.Names(f.Hosts)
	switch {
	case len(f.Ranks) == 0:
	case len(f.Hosts) == 0:
		who = ranges.Ranks(f.Ranks)
	default:
		who += " (" + ranges.Ranks(f.Ranks) + ")"
	}
	if who == "" || f.Interface == "" {
		return who + f.Interface
	}
	return who + ", " + f.Interface
}

var transportNames = map[string]string{
	"shm": "shared memory", "tcp": "TCP", "nccl/p2p": "NCCL from GPU to GPU", "nccl/shm": "NCCL over shared memory",
	"nccl/socket": "NCCL over sockets", "nccl/ib": "NCCL over RDMA",
}

// Coverage says in sentences what was used, and what was not tested.
func (r *Report) Coverage() []string { return r.coverage(len(r.GPUs)) }

func (r *Report) coverage(mostGPUs int) []string {
	lines := []string{"Started by " + r.StartedBy + "."}
	var used []string
	for _, name := range r.Transports {
		if words, ok := transportNames[name]; ok {
			name = words
		}
		used = append(used, name)
	}
	if len(used) > 0 {
		lines[0] += " Used " + strings.Join(used, ", ") + "."
	}
	for i, g := range r.GPUs {
		if i == mostGPUs {
			lines = append(lines, "And "+Count(len(r.GPUs)-i, "more set-up")+".")
			break
		}
		lines = append(lines, fmt.Sprintf("%d x %s (%s), driver %s, %s %s from %s.", g.Devices, g.Model,
			ranges.Ranks(g.Ranks), g.DriverVersion, strings.ToUpper(r.Backend), g.LibraryVersion, g.LibraryPath))
	}
	if len(r.NotTested) > 0 {
		lines = append(lines, "Not tested: "+strings.Join(r.NotTested, ", ")+".")
	}
	return lines
}

// Plain keeps text from other hosts from steering the terminal.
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

// brief returns plain text, without the middle of long lists of numbers.
func brief(text string) string { return longList.ReplaceAllString(Plain(text), "$1...,") }

// wrap writes text after a label, in at most so many lines that stay under it.
func wrap(b *strings.Builder, label, text string, most int) {
	const more = " ..."
	room := max(width-utf8.RuneCountInString(label), 20)
	rest := []rune(strings.Join(strings.Fields(brief(text)), " "))
	for ; len(rest) > room; most-- {
		end := room
		if most == 1 {
			end -= len(more)
		}
		line := string(rest[:end+1])
		if space := strings.LastIndexByte(line, ' '); space > 0 {
			end = utf8.RuneCountInString(line[:space])
		}
		if most == 1 {
			rest = []rune(string(rest[:end]) + more)
			break
		}
		b.WriteString(label + string(rest[:end]) + "\n")
		label, rest = strings.Repeat(" ", len(label)), []rune(strings.TrimPrefix(string(rest[end:]), " "))
	}
	b.WriteString(strings.TrimRight(label+string(rest), " ") + "\n")
}
