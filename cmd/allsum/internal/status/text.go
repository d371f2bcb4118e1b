package status

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/lists"
)

// How much of a job fits on a screen. The JSON has everything.
const (
	maxRows       = 12
	maxFindings   = 3
	maxActivities = 6
)

// WriteText writes the view for a person at a terminal, with the last calls or the stack
// of one rank of each job. If rank is negative, it takes the first culprit.
func (v *View) WriteText(w io.Writer, rank int) error {
	var b strings.Builder
	if v.Error != "" && !v.foundOtherwise {
		fmt.Fprintf(&b, "the store at %s: %s\n", v.Store, report.Plain(v.Error))
	}
	if v.RASError != "" {
		b.WriteString(report.Plain(v.RASError) + "\n")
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
	j.writeFindings(b)
	if j.ofLibrary {
		j.writeFolds(b)
		j.writeLastToArrive(b)
	} else {
		report.WriteActivities(b, j.Activities, maxActivities)
		j.writeProcesses(b)
	}
	j.writeRank(b, rank)
	j.writeNotes(b)
}

func (j *Job) writeFindings(b *strings.Builder) {
	for i, f := range j.Findings {
		if i == maxFindings {
			fmt.Fprintf(b, "\nand %s; --json has all\n", report.Count(len(j.Findings)-i, "more finding"))
			break
		}
		if j.ofLibrary {
			f.Message = "" // the folds say the same
		}
		if i == 0 && f.Summary == j.Summary {
			_, belowSummary, _ := strings.Cut(f.Lines()+"\n", "\n")
			b.WriteString(belowSummary)
		} else {
			b.WriteString("\n" + f.Lines() + "\n")
		}
	}
}

// writeProcesses writes a line for the ranks in each state on each host.
func (j *Job) writeProcesses(b *strings.Builder) {
	type place struct {
		host  string
		state blame.State
	}
	var rows []row
	places, alike := lists.GroupBy(j.Ranks, func(r Rank) place { return place{r.Host, r.State} })
	for i, p := range places {
		var ranks []int
		var pids []string
		for _, r := range alike[i] {
			ranks = append(ranks, r.Rank)
			pids = append(pids, strconv.Itoa(r.PID))
		}
		rows = append(rows, row{ranks, p.host, p.state, "pid " + strings.Join(pids, ", ")})
	}
	j.writeRows(b, rows)
}

func (j *Job) writeNotes(b *strings.Builder) {
	if len(j.Notes)+len(j.NotSeen) > 0 {
		b.WriteString("\n")
	}
	for line := range strings.Lines(j.NCCLReport) {
		b.WriteString(strings.TrimRight(report.Plain(line), " ") + "\n")
	}
	for _, note := range j.Notes {
		report.WrapWhole(b, "", note)
	}
	for _, sentence := range j.NotSeen {
		report.WrapWhole(b, "Not seen: ", sentence)
	}
}

// writeRank writes what is known of one rank, or for a negative one of the first culprit.
func (j *Job) writeRank(b *strings.Builder, rank int) {
	if rank < 0 && len(j.Culprits) > 0 && j.ofLibrary { // of other jobs, the findings say it
		rank = j.Culprits[0]
	}
	if i := slices.IndexFunc(j.Ranks, func(r Rank) bool { return r.Rank == rank }); i >= 0 && j.Ranks[i].PID != 0 {
		j.Ranks[i].writeText(b, j.stackOf(rank))
	} else if i < 0 && rank >= 0 {
		fmt.Fprintf(b, "\nNothing is known of a rank %d.\n", rank)
	}
}

func (j *Job) stackOf(rank int) []string {
	for _, a := range j.Activities {
		if slices.Contains(a.Ranks, rank) {
			return a.Stack
		}
	}
	return nil
}

func (j *Job) writeFolds(b *strings.Builder) {
	var rows []row
	for _, f := range j.Folds {
		rows = append(rows, row{f.Ranks, shorten(lists.Names(f.Hosts)), f.State, f.describe()})
	}
	j.writeRows(b, rows)
}

// A row is one line of a job's table.
type row struct {
	ranks  []int
	hosts  string
	state  blame.State
	detail string
}

// writeRows writes as many rows as fit, those with a culprit first.
func (j *Job) writeRows(b *strings.Builder, rows []row) {
	isCulprit := func(rank int) bool {
		_, found := slices.BinarySearch(j.Culprits, rank)
		return found
	}
	var first, rest [][]string
	for _, r := range rows {
		cells := []string{shorten(lists.Ranks(r.ranks)), r.hosts, string(r.state), r.detail}
		if slices.ContainsFunc(r.ranks, isCulprit) {
			first = append(first, cells)
		} else {
			rest = append(rest, cells)
		}
	}
	if len(rows) > 0 {
		b.WriteString("\n")
		writeTable(b, slices.Concat(first, rest)[:min(len(rows), maxRows)])
	}
	if len(rows) > maxRows {
		fmt.Fprintf(b, "  and %d more; --json has all\n", len(rows)-maxRows)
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

func (r *Rank) writeText(b *strings.Builder, stack []string) {
	fmt.Fprintf(b, "\nRank %d is pid %d on %s.", r.Rank, r.PID, report.Plain(r.Host))
	if len(r.Calls) > 0 {
		b.WriteString(" Its last calls:")
	}
	if len(stack) > 0 {
		b.WriteString(" Its stack, the innermost frame first:")
	}
	b.WriteString("\n")
	var rows [][]string
	for _, c := range r.Calls {
		rows = append(rows, []string{fmt.Sprintf("%.1f s ago", c.Seconds), c.State, c.String()})
	}
	for _, frame := range stack {
		rows = append(rows, []string{frame})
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
