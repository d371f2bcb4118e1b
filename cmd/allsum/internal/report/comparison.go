package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Direction says what a change means.
type Direction string

// The directions. Only Worse is a regression.
const (
	Worse   Direction = "worse"
	Better  Direction = "better"
	Changed Direction = "changed"
)

// A Change is one difference between two reports.
type Change struct {
	Direction Direction `json:"direction"`
	Topic     string    `json:"topic"`
	Text      string    `json:"text"`
}

// A Comparison is what changed from one report to a later one.
type Comparison struct {
	Older, Newer Source
	AsksLess     bool // the newer report would pass with what failed the older

	changes        []Change // the worst first
	untestedErrors int      // of the older report, which the newer could not have shown
}

// A Source is one of the two reports.
type Source struct {
	File    string    `json:"file"`
	Ended   time.Time `json:"ended,omitzero"`
	Status  Status    `json:"status"`
	Summary string    `json:"summary"`
}

// Add notes a change.
func (c *Comparison) Add(d Direction, topic, format string, args ...any) {
	// A verdict goes before the other changes of its direction, and any other change after them.
	order := func(d Direction) int { return slices.Index([]Direction{Worse, Better, Changed}, d) }
	next := order(d) + 1
	if topic == "verdict" {
		next = order(d)
	}
	at, _ := slices.BinarySearchFunc(c.changes, next, func(c Change, next int) int { return order(c.Direction) - next })
	c.changes = slices.Insert(c.changes, at, Change{d, topic, fmt.Sprintf(format, args...)})
}

// Differs notes that a value has changed, if it has.
func (c *Comparison) Differs(topic, before, after string) {
	if before != after {
		c.Add(Changed, topic, "%s, was %s", cmp.Or(after, "none"), cmp.Or(before, "none"))
	}
}

// Verdicts compares the verdicts of the two reports. Why says why the newer fails, if it does.
func (c *Comparison) Verdicts(why string) {
	before, after := c.Older.Status, c.Newer.Status
	switch {
	case before == after:
	case after == Failed:
		c.Add(Worse, "verdict", "now fails: %s", why)
	case before == Failed && after == Passed && c.AsksLess:
		c.Add(Changed, "verdict", "passes, but asks for less")
	case before == Failed && after == Passed:
		c.Add(Better, "verdict", "now passes")
	default:
		c.Differs("verdict", string(before), string(after))
	}
}

// Hosts notes those that have left a job, or joined it.
func (c *Comparison) Hosts(before, after []string) {
	if gone := without(before, after); len(gone) > 0 {
		c.Add(Changed, "hosts", "without %s", lists.Names(gone))
	}
	if added := without(after, before); len(added) > 0 {
		c.Add(Changed, "hosts", "new: %s", lists.Names(added))
	}
}

// Transports compares those used. Losing one is a regression, unless a faster one has
// replaced it.
func (c *Comparison) Transports(before, after []string) {
	for _, lost := range without(before, after) {
		direction := Worse
		if replacedByFaster(lost, before, after) {
			direction = Changed
		}
		c.Add(direction, "transport", "no longer uses %s", transportName(lost))
	}
	for _, gained := range without(after, before) {
		c.Add(Changed, "transport", "now uses %s", transportName(gained))
	}
}

// alternatives lists the sets of transports that can replace each other, the slowest first.
var alternatives = [][]string{{"tcp", "shm"}, {"nccl/socket", "nccl/ib"}, {"nccl/socket", "nccl/shm", "nccl/p2p"}}

// replacedByFaster reports whether a faster transport has taken a lost one's place. The
// faster one must be newly in use, except that the slowest of a set may go if any other stays.
func replacedByFaster(lost string, before, after []string) bool {
	for _, set := range alternatives {
		at := slices.Index(set, lost)
		replaces := func(faster string) bool {
			return slices.Contains(after, faster) && (at == 0 || !slices.Contains(before, faster))
		}
		if at >= 0 && slices.ContainsFunc(set[at+1:], replaces) {
			return true
		}
	}
	return false
}

// without returns the names that are not among others.
func without(names, others []string) []string {
	isOther := map[string]bool{}
	for _, name := range others {
		isOther[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return isOther[name] })
}

// Status returns Failed if there is a regression, or if the newer report passes
// only because it did not look for an error of the older.
func (c *Comparison) Status() Status {
	if c.regressions() > 0 || c.untestedErrors > 0 {
		return Failed
	}
	return Passed
}

func (c *Comparison) regressions() int {
	return count(c.changes, func(c Change) bool { return c.Direction == Worse })
}

// verdict returns the headline's first word. It is never PASS while the newer report fails.
func (c *Comparison) verdict() string {
	if c.Newer.Status == Failed {
		return Failed.Verdict()
	}
	return c.Status().Verdict()
}

func (c *Comparison) summary() string {
	switch {
	case c.regressions() > 0:
		return Count(c.regressions(), "regression")
	case c.untestedErrors > 0:
		return Count(c.untestedErrors, "error") + " not tested again"
	case c.Newer.Status == Failed:
		return "no regression, but it still fails: " + c.Newer.Summary
	case len(c.changes) > 0:
		return "no regression, " + Count(len(c.changes), "change")
	}
	return "nothing changed beyond noise"
}

// Forms returns the ways to save the comparison.
func (c *Comparison) Forms() Forms {
	return Forms{".json": c.WriteJSON, ".html": c.writeHTML, ".xml": c.writeJUnit}
}

// WriteText writes as many changes as fit one screen.
func (c *Comparison) WriteText(w io.Writer) error {
	const maxShown = height/2 - 2
	var b strings.Builder
	wrap(&b, c.verdict()+"  ", c.summary(), 2)
	if len(c.changes) > 0 {
		b.WriteString("\n")
	}
	for _, change := range c.changes[:min(len(c.changes), maxShown)] {
		wrap(&b, fmt.Sprintf("%-7s  %-9s  ", change.Direction, change.Topic), change.Text, 2)
	}
	if more := len(c.changes) - maxShown; more > 0 {
		fmt.Fprintf(&b, "and %s, in --json and --out\n", Count(more, "more change"))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// savedComparison is a Comparison's JSON form.
type savedComparison struct {
	Schema  int      `json:"schema"`
	Status  Status   `json:"status"`
	Summary string   `json:"summary"`
	Changes []Change `json:"changes"`
	Older   Source   `json:"older"`
	Newer   Source   `json:"newer"`
}

// WriteJSON writes the comparison as one object.
func (c *Comparison) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(savedComparison{Schema, c.Status(), c.summary(), nonNil(c.changes), c.Older, c.Newer})
}

func (c *Comparison) writeHTML(w io.Writer) error {
	const body = `<table>
{{range $i, $r := .Sources}}<tr><th class="tight">{{if $i}}Newer{{else}}Older{{end}}<td>{{.File}}
<td class="tight">{{if not .Ended.IsZero}}{{.Ended.UTC.Format "2006-01-02 15:04 MST"}}{{end}}<td>{{.Status.Verdict}} {{.Summary}}
{{end}}</table>
<h2>Changes</h2><table>
{{range .Changes}}<tr><td class="tight"><span class="tag {{.Direction}}">{{.Direction}}</span><th class="tight">{{.Topic}}<td>{{.Text}}
{{else}}<tr><td>None{{end}}</table>`
	type view struct {
		Sources []Source
		Changes []Change
	}
	return page.Page[view]{
		Command: "report", Verdict: c.verdict(), Summary: c.summary(), Template: body, Data: view{[]Source{c.Older, c.Newer}, c.changes},
	}.Write(w)
}

func (c *Comparison) writeJUnit(w io.Writer) error {
	var text strings.Builder
	for _, change := range c.changes {
		fmt.Fprintf(&text, "%s  %s  %s\n", change.Direction, change.Topic, Plain(change.Text))
	}
	only := Case{Name: "no regression", Status: c.Status(), Message: c.summary(), Text: text.String()}
	return Suite{Command: "report", Cases: []Case{only}}.Write(w)
}
