package logs

import (
	"bufio"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These limits bound the memory that a log takes.
const (
	maxLine      = 64 << 10 // a longer line is read as several
	maxText      = 1000     // bytes that are kept of a line
	maxProcesses = 1 << 17
)

// Read reads a log in UTF-8. With an error, it also returns what it has read until then.
func Read(r io.Reader) (*Log, error) {
	s := newScanner()
	err := s.scan(r)
	for _, out := range s.inOrder {
		s.log.Processes = append(s.log.Processes, out.processes...)
		s.log.Restarts = max(s.log.Restarts, out.restarts)
	}
	return &s.log, err
}

// A rule reads one kind of message. It applies to the lines that contain its marker
// and match its pattern, and gets the pattern's groups, from index 1.
type rule struct {
	marker  string
	pattern *regexp.Regexp
	read    func(s *scanner, l line, groups []string)
}

// rules is searched from the top, and the first match wins.
var rules = slices.Concat(allsumRules, ncclRules, launcherRules)

// closeReading is how many lines are parsed after one of interest, since they may
// continue it. All others are only searched for markers, which is many times faster.
const closeReading = 2000

const (
	foldedByRay = "x across cluster]"
	glooError   = "gloo/transport/"
)

type scanner struct {
	log       Log
	outputs   map[Output]*output
	inOrder   []*output
	processes int      // how many the outputs hold
	only      *Process // if it is set, every line is from this process
	toParse   int      // lines that are left of closeReading
}

func newScanner() *scanner { return &scanner{outputs: map[Output]*output{}} }

func (s *scanner) scan(r io.Reader) error {
	lines := bufio.NewReaderSize(r, maxLine)
	for {
		slice, err := lines.ReadSlice('\n')
		text := string(slice)
		if s.toParse > 0 || hasMarker(text) {
			s.toParse = max(s.toParse-1, 0)
			for _, l := range splitLine(text) {
				s.readLine(l)
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}

func (s *scanner) readLine(l line) {
	if strings.Contains(l.text, foldedByRay) {
		s.log.Folded = true
		l.text, _, _ = strings.Cut(l.text, " [repeated ")
	}
	if out := s.outputs[l.Output]; out != nil && out.continueVerdict(l.text) {
		return
	}
	if s.applyRule(l) || s.readErrorLine(l) {
		s.toParse = closeReading
	} else if strings.Contains(l.text, glooError) && !isOwn(l.text) {
		s.log.Caught = true
	}
}

// applyRule reads a line by the first rule that matches it, and reports whether there is one.
func (s *scanner) applyRule(l line) bool {
	if !hasMarker(l.text) {
		return false
	}
	for _, r := range rules {
		if !strings.Contains(l.text, r.marker) {
			continue
		}
		if groups := r.pattern.FindStringSubmatch(l.text); groups != nil {
			r.read(s, l, groups)
			return true
		}
	}
	return false
}

// readErrorLine passes a line to the process whose error it may be a part of, and
// reports whether it is.
func (s *scanner) readErrorLine(l line) bool {
	out := s.outputs[l.Output]
	if out != nil && l.Rank == Unknown {
		if out.readQuoted(l.text) {
			return true
		}
		// Only the first line of a message from C++ says its rank.
		if p := out.lastWriter; p != nil && p.LocalRank == l.LocalRank && p.continueMessage(l.text) {
			return true
		}
	}
	p := s.only
	if p == nil && out != nil {
		p = out.current[l.Origin]
	}
	if p == nil && !hasMarker(l.text) {
		return false
	}
	return s.writer(l.Origin).readErrorLine(l.text, l.Rank != Unknown)
}

// process returns the Process of an origin, and adds it if it is new.
func (s *scanner) process(o Origin) *Process {
	if s.only != nil {
		return s.only
	}
	out := s.output(o.Output)
	if p := out.current[o]; p != nil {
		return p
	}
	o.Name = keep(o.Name)
	o.Host = keep(o.Host)
	p := &Process{Origin: o, NCCLRank: Unknown, part: out.part}
	if s.processes < maxProcesses {
		s.processes++
		out.current[o] = p
		out.processes = append(out.processes, p)
	}
	return p
}

// writer is like process, for a message whose next lines may not say whose they are.
func (s *scanner) writer(o Origin) *Process {
	p := s.process(o)
	if o.Rank != Unknown && s.only == nil {
		s.output(o.Output).lastWriter = p
	}
	return p
}

func (s *scanner) output(o Output) *output {
	if out := s.outputs[o]; out != nil {
		return out
	}
	out := &output{current: map[Origin]*Process{}, launchers: endings{}, ranks: endings{}}
	if len(s.outputs) < maxProcesses {
		o.Name = keep(o.Name)
		s.outputs[o] = out
		s.inOrder = append(s.inOrder, out)
	}
	return out
}

// keep returns a short copy of a piece of a line, which does not hold the line in memory.
func keep(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > maxText {
		text = text[:maxText] + "..."
	}
	return strings.Clone(strings.ToValidUTF8(text, ""))
}

// number converts the digits that a pattern has matched. No digits give 0.
func number(digits string) int {
	n, _ := strconv.Atoi(digits) // too many digits give the largest int
	return n
}
