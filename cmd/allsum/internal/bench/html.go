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
	Ending   Ending
	Culprits string
	Peak     float64 // the highest bus bandwidth
	Least    float64 // the least time
	LeastAt  string  // the size that took it
	Checked  bool
	Curves   []curveView
	Devices  []deviceView
	Repeated bool // some sizes ran more than once
	Folded   bool // the tables are long, and so start collapsed
}

type curveView struct {
	curve
	Bandwidth, Time page.Curves
}

type deviceView struct{ Model, Hosts, Ranks string }

func (r *Report) writeHTML(w io.Writer) error {
	v := benchView{Ending: r.Ending, Devices: r.devices()}
	if culprits := r.Ending.Culprits(); len(culprits) > 0 {
		v.Culprits = lists.Ranks(culprits)
	}
	v.Peak, _ = r.peak()
	rows := 0
	for _, c := range r.curves() {
		v.Curves = append(v.Curves, c.view())
		rows += len(c.Rows)
		for _, row := range c.Rows {
			v.Checked = v.Checked || row.OutOfPlace.Wrong != nil
			if least := min(row.OutOfPlace.Micros, row.InPlace.Micros); row.Size > 0 && (v.Least == 0 || least < v.Least) {
				v.Least, v.LeastAt = least, row.SizeName()
			}
		}
	}
	v.Repeated = rows < len(r.Rows)
	v.Folded = rows > 40
	p := page.Page[benchView]{
		Command: "bench", Verdict: r.Status().Verdict(), Summary: r.summary(), Ended: r.Ended, Template: benchTemplate, Data: v,
	}
	if s := &r.Setup; len(s.Devices) > 0 {
		p.Scope = fmt.Sprintf("%s, %s, %.1f s", report.Count(len(r.hosts()), "host"), report.Count(len(s.Devices), "rank"), r.seconds())
		p.Notes = []string{
			fmt.Sprintf("Started by %s. %s", s.StartedBy, report.DescribeTransports(r.Ending.Transports)),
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
		curve:     c,
		Bandwidth: page.Curves{Quantity: "Bus bandwidth", Unit: "GB/s"},
		Time:      page.Curves{Quantity: "Time", Unit: "µs", Logarithmic: true},
	}
	for i, placement := range []string{"out of place", "in place"} {
		bandwidth, time := page.Series{Name: placement}, page.Series{Name: placement}
		for _, row := range c.Rows {
			m := row.Measures()[i]
			bandwidth.Points = append(bandwidth.Points, page.Point{Bytes: row.Size, Value: m.BusBW})
			time.Points = append(time.Points, page.Point{Bytes: row.Size, Value: m.Micros})
		}
		v.Bandwidth.Series = append(v.Bandwidth.Series, bandwidth)
		v.Time.Series = append(v.Time.Series, time)
	}
	return v
}

// devices lists the hosts and ranks for each model of device.
func (r *Report) devices() (views []deviceView) {
	models, groups := lists.GroupBy(r.Setup.Devices, func(d Device) string { return d.Model })
	for i, group := range groups {
		var hosts []string
		var ranks []int
		for _, d := range group {
			hosts = append(hosts, d.Host)
			ranks = append(ranks, d.Rank)
		}
		views = append(views, deviceView{strings.TrimSpace(models[i]), lists.Names(slices.Compact(hosts)), lists.Fold(ranks)})
	}
	return views
}
