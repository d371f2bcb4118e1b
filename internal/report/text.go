package report

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/allsum-go/allsum/internal/ranges"
)

// width is the columns that the text form fills.
const width = 100

// mostFindings is how many findings fit on a screen. The other forms have all.
const mostFindings = 6

// WriteText writes the report for a person at a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	head, scope := fmt.Sprintf("%s  %s", r.Verdict(), Plain(r.Summary)), r.Scope()
	fmt.Fprintf(&b, "%-*s  %s\n", width-len(scope)-2, head, scope)
	for i, f := range r.Findings {
		if i == mostFindings {
			fmt.Fprintf(&b, "\nand %d more findings; --json has all\n", len(r.Findings)-i)
			break
		}
		b.WriteString("\n" + strings.TrimSpace(fmt.Sprintf("%-7s  %s   %s", f.Severity, Plain(f.ID), Plain(f.Culprits()))) + "\n")
		wrap(&b, "  seen   ", f.Message)
		wrap(&b, "  fix    ", f.Fix)
	}
	b.WriteString("\n")
	for _, s := range r.Stages {
		wrap(&b, fmt.Sprintf("%-4s  %-5s  ", s.Mark(), Plain(s.Name)), s.Detail)
	}
	b.WriteString("\n")
	for _, line := range r.Coverage() {
		wrap(&b, "", line)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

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

// Culprits writes a finding's hosts and ranks, as in "c (ranks 16-23)".
func (f Finding) Culprits() string {
	switch {
	case len(f.Ranks) == 0:
		return ranges.Names(f.Hosts)
	case len(f.Hosts) == 0:
		return ranges.Ranks(f.Ranks)
	}
	return fmt.Sprintf("%s (%s)", ranges.Names(f.Hosts), ranges.Ranks(f.Ranks))
}

var transportNames = map[string]string{
	"shm": "shared memory", "tcp": "TCP", "nccl/p2p": "NCCL from GPU to GPU", "nccl/shm": "NCCL over shared memory",
	"nccl/socket": "NCCL over sockets", "nccl/ib": "NCCL over RDMA",
}

// Coverage says in sentences what was used, and what was not tested.
func (r *Report) Coverage() []string {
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
	for _, g := range r.GPUs {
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

// wrap writes text after a label, in lines that stay under it.
func wrap(b *strings.Builder, label, text string) {
	line, empty := label, true
	for word := range strings.FieldsSeq(Plain(text)) {
		switch {
		case empty:
		case len(line)+1+len(word) > width:
			b.WriteString(line + "\n")
			line = strings.Repeat(" ", len(label))
		default:
			line += " "
		}
		line, empty = line+word, false
	}
	b.WriteString(strings.TrimRight(line, " ") + "\n")
}
