package status

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/lists"
)

// maxFolds is how many folds fit on a screen. The JSON has all of them.
const maxFolds = 12

// WriteText writes the view for a person at a terminal, with the last calls
// of one rank of each job. If rank is negative, it takes the first culprit.
func (v *View) WriteText(w io.Writer, rank int) error {
	var b strings.Builder
	if v.Error != "" {
		fmt.Fprintf(&b, "the store at %s: %s\n", v.Store, report.Plain(v.Error))
	}
	for _, j := range v.Jobs {
		if b.Len() > 0 {
			b.WriteString("\n")
		}
		j.writeText(&b, rank)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (j *Job) writeText(b *strings.Builder, rank int) {
	scope := report.Count(j.WorldSize, "rank")
	if j.WorldSize == 0 {
		scope = "size unknown"
	}
	if j.ID != "" {
		scope = "job " + report.Plain(j.ID) + ", " + scope
	}
	fmt.Fprintf(b, "%s  %s  [%s]\n", strings.ToUpper(string(j.State)), report.Plain(j.Summary), scope)
	j.writeFolds(b)
	j.writeLastToArrive(b)

	if rank < 0 && len(j.Culprits) > 0 {
		rank = j.Culprits[0]
	}
	if i := slices.IndexFunc(j.Ranks, func(r Rank) bool { return r.Rank == rank }); i >= 0 && j.Ranks[i].PID != 0 {
		j.Ranks[i].writeText(b)
	} else if i < 0 && rank >= 0 {
		fmt.Fprintf(b, "\nNothing is known of a rank %d.\n", rank)
	}
}

// writeFolds writes a line for each fold, those with a culprit first.
func (j *Job) writeFolds(b *strings.Builder) {
	isCulprit := func(rank int) bool {
		_, found := slices.BinarySearch(j.Culprits, rank)
		return found
	}
	var first, rest [][]string
	for _, f := range j.Folds {
		row := []string{shorten(lists.Ranks(f.Ranks)), shorten(lists.Names(f.Hosts)), string(f.State), f.describe()}
		if slices.ContainsFunc(f.Ranks, isCulprit) {
			first = append(first, row)
		} else {
			rest = append(rest, row)
		}
	}
	rows := slices.Concat(first, rest)
	if len(rows) > 0 {
		b.WriteString("\n")
		writeTable(b, rows[:min(len(rows), maxFolds)])
	}
	if len(rows) > maxFolds {
		fmt.Fprintf(b, "  and %d more; --json has all\n", len(rows)-maxFolds)
	}
}

func (j *Job) writeLastToArrive(b *strings.Builder) {
	if len(j.LastToArrive) == 0 {
		return
	}
	var hosts []string
	var most uint64
	for _, rank := range j.LastToArrive {
		hosts = append(hosts, j.Ranks[rank].Host)
		most = max(most, j.Ranks[rank].Waits)
	}
	waited := "seen waiting in at most " + report.Count(int(most), "call")
	if most == 0 {
		waited = "seen waiting in no call"
	}
	fmt.Fprintf(b, "\nLast to arrive most often: %s on %s, %s, and others in %d\n",
		shorten(lists.Ranks(j.LastToArrive)), report.Plain(shorten(lists.Names(lists.Distinct(hosts)))), waited, usualWaits(j.Ranks))
}

func (r *Rank) writeText(b *strings.Builder) {
	fmt.Fprintf(b, "\nRank %d is pid %d on %s.", r.Rank, r.PID, report.Plain(r.Host))
	if len(r.Calls) > 0 {
		b.WriteString(" Its last calls:")
	}
	b.WriteString("\n")
	var rows [][]string
	for _, c := range r.Calls {
		rows = append(rows, []string{fmt.Sprintf("%.1f s ago", c.Seconds), c.State, c.String()})
	}
	writeTable(b, rows)
}

func (f *Fold) describe() string {
	switch {
	case f.State == blame.Gone:
		return "has closed its group, or died"
	case f.Call == nil:
		return f.Reason
	case f.State == blame.Running:
		return "around " + f.Call.String()
	case f.State == blame.Outside:
		return fmt.Sprintf("%.1f s since %v", f.Call.Seconds, f.Call)
	case len(f.WaitingFor) == 0:
		return fmt.Sprintf("%.1f s in %v", f.Call.Seconds, f.Call)
	}
	return fmt.Sprintf("%.1f s for %s, in %v", f.Call.Seconds, shorten(lists.Ranks(f.WaitingFor)), f.Call)
}

func (c *Call) String() string {
	text := c.Call
	if c.Seq != 0 {
		text = fmt.Sprintf("call %d, %s", c.Seq, text)
	}
	if c.Group != "" {
		text += " of group " + c.Group
	}
	if c.Site != "" {
		text += " at " + c.Site
	}
	return text
}

// shorten cuts a long list of ranks or hosts at a comma.
func shorten(list string) string {
	const longest = 40
	if len(list) <= longest {
		return list
	}
	if cut := strings.LastIndexByte(list[:longest], ','); cut > 0 {
		return list[:cut] + ",..."
	}
	return list
}

func writeTable(b *strings.Builder, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = report.Plain(row[i])
		}
		fmt.Fprintln(table, "  "+strings.Join(row, "\t"))
	}
	_ = table.Flush() // writing to a Builder cannot fail
	for line := range strings.Lines(aligned.String()) {
		b.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}
