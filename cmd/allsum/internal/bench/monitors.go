package bench

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

// writeJUnit writes a test case for each size, which fails on wrong data, and one
// for the verdict.
func (r *Report) writeJUnit(w io.Writer) error {
	suite := report.Suite{Command: "bench", Seconds: r.seconds()}
	for _, c := range r.curves() {
		for _, row := range c.Rows {
			out, in := row.OutOfPlace, row.InPlace
			test := report.Case{
				Name: fmt.Sprintf("%s, %v, %d bytes", r.Plan.Program, c.variant, row.Size), Status: report.Passed,
				Seconds: (out.Micros + in.Micros) / 1e6 * float64(r.Plan.Iters*r.Plan.AggIters),
				Message: fmt.Sprintf("bus bandwidth %s GB/s out of place, %s in place", page.Number(out.BusBW), page.Number(in.BusBW)),
			}
			if wrong := row.wrong(); wrong > 0 {
				test.Status, test.Message = report.Failed, report.Count(wrong, "wrong element")
			}
			suite.Cases = append(suite.Cases, test)
		}
	}
	suite.Cases = append(suite.Cases, report.Case{Name: "verdict", Status: r.Status(), Message: r.summary(), Text: report.Plain(r.Ending.Error)})
	return suite.Write(w)
}

// writePrometheus labels every gauge with the collective, so that Prometheus can
// read the files of several collectives together.
func (r *Report) writePrometheus(w io.Writer) error {
	const giga, micro = 1e9, 1e-6
	g := report.Gauges{Prefix: "allsum_bench_"}
	name := r.Plan.Program
	g.Add("passed", "Whether the run passed.", "collective").SetIf(r.Status() == report.Passed, name)
	g.Add("ranks", "Ranks in the job.", "collective").Set(float64(len(r.Setup.Devices)), name)
	g.Add("failed_checks", "Verified runs that gave wrong data.", "collective").Set(float64(r.Ending.FailedChecks), name)
	g.Add("mean_bus_bytes_per_second", "The mean bus bandwidth of all sizes.", "collective").Set(r.Ending.BusBW*giga, name)
	if !r.Ended.IsZero() {
		g.Add("timestamp_seconds", "When the run ended.", "collective").Set(float64(r.Ended.Unix()), name)
	}
	labels := strings.Fields("collective size type redop root in_place")
	took := g.Add("operation_seconds", "The time of one operation.", labels...)
	bus := g.Add("bus_bytes_per_second", "The bus bandwidth.", labels...)
	for _, c := range r.curves() {
		for _, row := range c.Rows {
			for i, m := range row.measures() {
				values := []string{name, strconv.Itoa(row.Size), c.Type, c.Op, strconv.Itoa(c.Root), strconv.Itoa(i)}
				took.Set(m.Micros*micro, values...)
				bus.Set(m.BusBW*giga, values...)
			}
		}
	}
	return g.Write(w)
}
