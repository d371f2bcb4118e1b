package logs

import (
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// An output holds the processes of one [Output].
//
// It is cut into parts where a launcher reports a failure. What follows may be a new
// attempt, or only the other nodes' view of the same failure. Once that launcher
// reports a second failure, the parts up to its first are known to be of an old attempt.
type output struct {
	processes []*Process
	current   map[Origin]*Process // those of the last part
	part      int
	launchers endings // by pid
	ranks     endings
	restarts  int

	lastWriter *Process        // of a line that says its rank
	verdict    *report.Finding // whose lines allsum run is printing
	table      tableRow        // of torchrun's failures
	quoted     *Process        // whose stderr a launcher is quoting
	indent     string          // of the quoted lines
}

// endings has the last ending of each launcher, or of each rank.
type endings map[int]ending

// An ending is a launcher's report that an attempt has ended.
type ending struct {
	part  int
	id    int // of that process or attempt, since the same report may be printed twice
	count int // of earlier attempts
}

// noteEnding notes that a launcher, or a rank, has come to the end of an attempt. If it has
// done so before, the job was restarted, and what is known of the attempts until then is dropped.
func (s *scanner) noteEnding(out *output, all endings, who, id int) {
	last, before := all[who]
	switch {
	case before && last.id == id:
	case before:
		kept := slices.DeleteFunc(out.processes, func(p *Process) bool { return p.part <= last.part })
		s.processes -= len(out.processes) - len(kept)
		out.processes = kept
		if last.part == out.part {
			out.endPart()
		}
		all[who] = ending{out.part, id, last.count + 1}
		out.restarts = max(out.restarts, last.count+1)
	case len(all) < maxProcesses:
		all[who] = ending{out.part, id, 0}
	}
}

func (o *output) endPart() {
	o.part++
	o.current = map[Origin]*Process{}
	o.lastWriter = nil
}

// readQuoted reads a line of a rank's stderr that a launcher quotes, and reports whether it is one.
func (o *output) readQuoted(text string) bool {
	if o.quoted == nil {
		return false
	}
	text, indented := strings.CutPrefix(text, o.indent)
	if !indented {
		o.quoted = nil
		return false
	}
	o.quoted.readErrorLine(text, false)
	return true
}
