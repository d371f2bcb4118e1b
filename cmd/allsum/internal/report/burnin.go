package report

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

// A BurnIn says how a check with --duration went.
type BurnIn struct {
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	Rounds  int       `json:"rounds"` // that have ended
	// A link sample is one link in one round. It is bad if the link was slower than it usually is, or lost packets.
	LinkSamples    int   `json:"link_samples"`
	BadLinkSamples int   `json:"bad_link_samples"`
	BadLinksAt     Spans `json:"bad_links_at,omitempty"`
}

// A Span is a start and an end, in seconds since a burn-in began.
type Span [2]float64

// Spans say when something was seen. They are in order, and do not overlap.
type Spans []Span

// MaxSpans is the most spans in one list.
const MaxSpans = 32

// With returns the union with more spans. If those are too many, it joins the closest.
func (s Spans) With(more ...Span) (union Spans) {
	all := slices.Concat(s, more)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a[0], b[0]) })
	for _, span := range all {
		if last := len(union) - 1; last >= 0 && span[0] <= union[last][1] {
			union[last][1] = max(union[last][1], span[1])
		} else {
			union = append(union, span)
		}
	}
	for len(union) > MaxSpans {
		gapAfter := func(i int) float64 { return union[i+1][0] - union[i][1] }
		closest := 0
		for i := range len(union) - 1 {
			if gapAfter(i) < gapAfter(closest) {
				closest = i
			}
		}
		union[closest][1] = union[closest+1][1]
		union = slices.Delete(union, closest+1, closest+2)
	}
	return union
}

// Elapsed writes a time in whole seconds, as in "1h2m5s" and "8h".
func Elapsed(seconds float64) string {
	text := (time.Duration(seconds+0.5) * time.Second).String()
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(text)
}

// String says when the spans began and ended, as in "between 5m and 1h2m5s".
func (s Spans) String() string {
	if len(s) == 0 {
		return "never"
	}
	return "between " + Elapsed(s[0][0]) + " and " + Elapsed(s[len(s)-1][1])
}

// String returns the sentences with which a report describes its burn-in.
func (b *BurnIn) String() string {
	text := fmt.Sprintf("Burn-in: %s in %s, from %s.", Count(b.Rounds, "round"), Elapsed(b.Seconds), b.Began.UTC().Format("2006-01-02 15:04:05 UTC"))
	if b.LinkSamples > 0 {
		text += fmt.Sprintf(" %d of %d link samples were bad.", b.BadLinkSamples, b.LinkSamples)
	}
	return text
}

// timeline draws when each finding was seen. It is empty without a burn-in.
func (r *Report) timeline() template.HTML {
	const maxRows = 40
	if r.BurnIn == nil {
		return ""
	}
	chart := page.Timeline{Seconds: r.BurnIn.Seconds, Label: Elapsed}
	add := func(name string, spans Spans, severe bool) {
		row := page.TimelineRow{Name: name, Severe: severe}
		for _, span := range spans {
			row.Spans = append(row.Spans, span)
		}
		chart.Rows = append(chart.Rows, row)
	}
	add(Count(r.BurnIn.Rounds, "round"), Spans{{0, r.BurnIn.Seconds}}, false)
	if r.BurnIn.LinkSamples > 0 {
		add(Count(r.BurnIn.BadLinkSamples, "bad link sample"), r.BurnIn.BadLinksAt, false)
	}
	for _, f := range r.Findings[:min(len(r.Findings), maxRows)] {
		f.Ranks = nil
		if len(f.At) > 0 {
			add(f.title(), f.At, f.Severity == Error)
		}
	}
	return chart.SVG()
}
