package bench

import (
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

func (m Measure) wrong() int {
	if m.Wrong == nil {
		return 0
	}
	return *m.Wrong
}

// Wrong counts the wrong elements, out of place and in place.
func (r *Row) Wrong() int { return r.OutOfPlace.wrong() + r.InPlace.wrong() }

// SizeName returns the size with a unit, such as "4 KiB".
func (r *Row) SizeName() string { return page.Bytes(float64(r.Size)) }

// peak returns the highest bus bandwidth, and its row.
func (r *Report) peak() (busBW float64, at Row) {
	for _, row := range r.Rows {
		if bw := max(row.OutOfPlace.BusBW, row.InPlace.BusBW); bw > busBW {
			busBW, at = bw, row
		}
	}
	return busBW, at
}

// summary says how the run went, in a few words.
func (r *Report) summary() string {
	e, name := &r.Ending, r.Plan.Program
	switch {
	case e.FailedChecks > 0:
		return fmt.Sprintf("%s gave wrong data in %s", name, report.Count(e.FailedChecks, "check"))
	case e.Fault != nil:
		return name + " broke off"
	case e.TooSlow:
		return fmt.Sprintf("%s averages %s GB/s, under the %v of NCCL_TESTS_MIN_BW", name, page.Number(e.BusBW), r.Plan.MinBW)
	case e.Skipped != "":
		return e.Skipped
	}
	busBW, at := r.peak()
	text := fmt.Sprintf("%s reaches %s GB/s, at %s", name, page.Number(busBW), at.SizeName())
	for _, more := range []string{r.shareOfRated(), r.worstRun()} {
		if more != "" {
			text += "; " + more
		}
	}
	return text
}

func (r *Report) seconds() float64 { return r.Ended.Sub(r.Began).Seconds() }

// hosts returns the hosts' names, in the order of their first ranks.
func (r *Report) hosts() []string {
	names, _ := lists.GroupBy(r.Setup.Devices, func(d Device) string { return d.Host })
	return names
}

func (s *Setup) backend() string { return strings.TrimSpace(s.Backend + " " + s.Library) }

// Redact returns a copy without the site's names and addresses.
func (r *Report) Redact(with *redact.Redactor) *Report {
	out := *r
	out.Setup = redact.Value(with, r.Setup)
	out.Ending.Totals = redact.Value(with, r.Ending.Totals)
	if f := r.Ending.Fault; f != nil { // keep only what is shown of it
		out.Ending.Fault = &fault.Fault{Reason: f.Reason, Culprits: f.Culprits, Text: redact.Value(with, r.Ending.Message())}
	}
	out.Args = redact.Value(with, r.Args)
	out.Redacted = true
	return &out
}
