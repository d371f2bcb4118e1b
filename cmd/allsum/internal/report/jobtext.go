package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// A jobLayout says how much of a Job's report the text shows.
type jobLayout struct {
	findings     int
	messageLines int // of each finding
	activities   int
	notSeen      int // and as many attempts
}

// jobLayouts go from the most to the least. The first that fits the screen is used.
var jobLayouts = []jobLayout{
	{findings: 5, messageLines: 24, activities: 8, notSeen: 8},
	{findings: 5, messageLines: 24, activities: 4, notSeen: 8},
	{findings: 3, messageLines: 12, activities: 3, notSeen: 4},
	{findings: 2, messageLines: 12, activities: 2, notSeen: 4},
	{findings: 1, messageLines: 12, activities: 2, notSeen: 3},
	{findings: 1, messageLines: 8, activities: 0, notSeen: 2},
}

// WriteText writes the report for a person at a terminal, on one screen.
func (j *Job) WriteText(w io.Writer) error {
	var text string
	for _, layout := range jobLayouts {
		text = j.text(layout)
		if rows(text) <= height {
			break
		}
	}
	_, err := io.WriteString(w, text)
	return err
}

func (j *Job) text(layout jobLayout) string {
	var b strings.Builder
	writeHeadline(&b, j.Status.Verdict()+"  "+shortenLists(j.Summary), j.scope())
	findings := showFirst(layout.findings, j.Findings)
	for _, f := range findings.First {
		title := f.Summary
		if title == j.Summary { // which the reader has just seen
			title = f.Culprits()
		}
		f.writeText(&b, title, layout.messageLines)
	}
	writeMoreFindings(&b, findings.Rest)
	WriteActivities(&b, j.Activities, layout.activities)

	b.WriteString("\n")
	attempts := j.shownAttempts()
	for _, a := range attempts[max(len(attempts)-layout.notSeen, 0):] {
		wrap(&b, fmt.Sprintf("Attempt %d: ", a.Number), fmt.Sprintf("on %s, for %s: %s", a.HostList(), Elapsed(a.Seconds), a.Ending()), 2)
	}
	notSeen := showFirst(layout.notSeen, j.NotSeen)
	for _, sentence := range notSeen.First {
		wrap(&b, "Not seen: ", sentence, 4)
	}
	if len(notSeen.Rest) > 0 {
		fmt.Fprintf(&b, "Not seen: %s, in --json and --out.\n", Count(len(notSeen.Rest), "more thing"))
	}
	wrap(&b, "", strings.Join(j.notes(), " "), 2)
	return b.String()
}

// WriteActivities writes what ranks do and where in their code, the culprits first.
// It shows no more activities than the limit.
func WriteActivities(b *strings.Builder, activities []Activity, limit int) {
	if len(activities) > 0 {
		b.WriteString("\n")
	}
	shown := showFirst(limit, culpritsFirst(activities))
	for _, a := range shown.First {
		who := a.briefWho()
		if a.Culprit {
			who += " (culprit)"
		}
		wrap(b, "", who+": "+a.What(), 2)
		if len(a.Stack) > 0 {
			wrap(b, "  ", strings.Join(a.Stack, " <- "), 2)
		}
	}
	if len(shown.Rest) > 0 {
		fmt.Fprintf(b, "and %s of ranks, in --json\n", Count(len(shown.Rest), "more set"))
	}
}

func culpritsFirst(activities []Activity) []Activity {
	culprits := slices.DeleteFunc(slices.Clone(activities), func(a Activity) bool { return !a.Culprit })
	others := slices.DeleteFunc(slices.Clone(activities), func(a Activity) bool { return a.Culprit })
	return append(culprits, others...)
}

// Who names the ranks and their hosts, as in "ranks 0-15 on gpu[01-02]".
func (a Activity) Who() string {
	if len(a.Hosts) == 0 {
		return lists.Ranks(a.Ranks)
	}
	return lists.Ranks(a.Ranks) + " on " + lists.Names(a.Hosts)
}

// briefWho is like Who, but shortens the ranks, and only counts hosts whose names take much room.
func (a Activity) briefWho() string {
	const longest = 32
	if len(a.Hosts) > 1 && len(lists.Names(a.Hosts)) > longest {
		a.Hosts = []string{Count(len(a.Hosts), "host")}
	}
	return shortenLists(a.Who())
}

// What says what the ranks do, and for whom they wait.
func (a Activity) What() string {
	if len(a.WaitingFor) == 0 {
		return a.Doing
	}
	return a.Doing + ", waiting for " + lists.Ranks(a.WaitingFor)
}

// scope says how large the job was and how long it ran, as far as that is known.
func (j *Job) scope() string {
	var parts []string
	if j.WorldSize > 0 {
		parts = append(parts, Count(j.WorldSize, "rank"))
	}
	if j.Restarts > 0 {
		parts = append(parts, Count(j.Restarts, "restart"))
	}
	if j.Seconds > 0 {
		parts = append(parts, fmt.Sprintf("%.1f s", j.Seconds))
	}
	return strings.Join(parts, ", ")
}

// notes are the sentences that end the report.
func (j *Job) notes() []string {
	notes := []string{fmt.Sprintf("Collectives compared between ranks: %d of %d.", j.CallsCompared, j.Calls)}
	if j.Calls == 0 {
		notes = []string{"No collectives were compared between ranks."}
	}
	if j.Redacted {
		notes = append(notes, RedactedNote)
	}
	return notes
}
