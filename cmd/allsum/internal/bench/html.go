package bench

import (
	_ "embed" // for the page
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

//go:embed bench.html
var benchTemplate string

// A benchView is what the template shows.
type benchView struct {
	Ending           Ending
	Culprits         string
	Peak, Least      float64 // the highest bus bandwidth, and the least time
	LeastAt          string
	Checked          bool
	Curves           []curveView
	Devices          []deviceView
	Repeated, Folded bool // some sizes ran more than once; the tables are long
}

type curveView struct {
	Name            string
	Bandwidth, Time page.Curves
	Rows            []rowView
}

type rowView struct {
	Size     string
	Measures [2]*Measure
	Wrong    int
}

type deviceView struct{ Model, Hosts, Ranks string }

func (r *Report) writeHTML(w io.Writer) error {
	v := benchView{Ending: r.Ending, Devices: r.devices()}
	if len(r.Ending.Culprits) > 0 {
		v.Culprits = lists.Ranks(r.Ending.Culprits)
	}
	v.Peak, _ = r.peak()
	rows := 0
	for _, c := range r.curves() {
		v.Curves, rows = append(v.Curves, c.view()), rows+len(c.Rows)
		for _, row := range c.Rows {
			v.Checked = v.Checked || row.OutOfPlace.Wrong != nil
			if least := min(row.OutOfPlace.Micros, row.InPlace.Micros); row.Size > 0 && (v.Least == 0 || least < v.Least) {
				v.Least, v.LeastAt = least, sizeName(row.Size)
			}
		}
	}
	v.Repeated, v.Folded = rows < len(r.Rows), rows > 40
	p := page.Page[benchView]{Command: "bench", Verdict: r.Status().Verdict(), Summary: r.summary(), Ended: r.Ended, Template: benchTemplate, Data: v}
	if s := &r.Setup; len(s.Devices) > 0 {
		p.Scope = fmt.Sprintf("%s, %s, %.1f s", report.Count(len(r.hosts()), "host"), report.Count(len(s.Devices), "rank"), r.seconds())
		p.Notes = []string{
			fmt.Sprintf("Started by %s. %s", s.StartedBy, report.Used(r.Ending.Transports)),
			fmt.Sprintf("Backend %s, %s buffers, %s of %s. A GB is 10⁹ bytes.",
				s.backend(), s.Buffers, report.Count(r.Plan.Iters, "iteration"), report.Count(r.Plan.AggIters, "operation")),
		}
	}
	if r.Redacted {
		p.Notes = append(p.Notes, report.RedactedNote)
	}
	return p.Write(w)
}

func (c curve) view() curveView {
	v := curveView{
		Name: c.String(), Bandwidth: page.Curves{Quantity: "Bus bandwidth", Unit: "GB/s"}, Time: page.Curves{Quantity: "Time", Unit: "µs", Logarithmic: true},
	}
	for i, placement := range []string{"out of place", "in place"} {
		bandwidth, time := page.Series{Name: placement}, page.Series{Name: placement}
		for _, row := range c.Rows {
			m := row.measures()[i]
			bandwidth.Points = append(bandwidth.Points, page.Point{Bytes: row.Size, Value: m.BusBW})
			time.Points = append(time.Points, page.Point{Bytes: row.Size, Value: m.Micros})
		}
		v.Bandwidth.Series, v.Time.Series = append(v.Bandwidth.Series, bandwidth), append(v.Time.Series, time)
	}
	for _, row := range c.Rows {
		v.Rows = append(v.Rows, rowView{sizeName(row.Size), row.measures(), row.OutOfPlace.wrong() + row.InPlace.wrong()})
	}
	return v
}

// devices folds the ranks that ran on the same model.
func (r *Report) devices() (views []deviceView) {
	var models []string
	hosts, ranks := map[string][]string{}, map[string][]int{}
	for _, d := range r.Setup.Devices {
		if ranks[d.Model] == nil {
			models = append(models, d.Model)
		}
		hosts[d.Model], ranks[d.Model] = append(hosts[d.Model], d.Host), append(ranks[d.Model], d.Rank)
	}
	for _, model := range models {
		views = append(views, deviceView{strings.TrimSpace(model), lists.Names(slices.Compact(hosts[model])), lists.Fold(ranks[model])})
	}
	return views
}
