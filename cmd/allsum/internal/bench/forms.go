package bench

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

// Forms returns the ways to save the report.
func (r *Report) Forms() report.Forms {
	return report.Forms{".json": r.WriteJSON, ".csv": r.writeCSV, ".html": r.writeHTML, ".xml": r.writeJUnit, ".prom": r.writePrometheus}
}

// writeCSV writes two lines for each size: out of place, and in place.
func (r *Report) writeCSV(w io.Writer) error {
	number := func(f float64) string { return strconv.FormatFloat(f, 'g', 6, 64) }
	lines := [][]string{strings.Fields("collective ranks size count type redop root in_place time_us alg_bw bus_bw wrong p50_us p99_us slowest_rank")}
	for _, row := range r.Rows {
		for i, m := range row.Measures() {
			var wrong, p50, p99 string
			if m.Wrong != nil {
				wrong = strconv.Itoa(*m.Wrong)
			}
			if m.Samples != nil {
				p50, p99 = number(m.P50), number(m.P99)
			}
			lines = append(lines, []string{
				r.Plan.Program, strconv.Itoa(len(r.Setup.Devices)), strconv.Itoa(row.Size), strconv.Itoa(row.Count),
				report.Plain(row.Type), report.Plain(row.Op), strconv.Itoa(row.Root), strconv.Itoa(i),
				number(m.Micros), number(m.AlgBW), number(m.BusBW), wrong, p50, p99, strconv.Itoa(m.SlowestRank),
			})
		}
	}
	return csv.NewWriter(w).WriteAll(lines)
}

// SaveAsNCCLTests writes the file of nccl-tests' -J. If the file exists, it appends
// .0, .1 and so on to the name, until that is a new one.
func (r *Report) SaveAsNCCLTests(path string) error {
	return report.SaveNew(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(r.ncclFile()) })
}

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
			if wrong := row.Wrong(); wrong > 0 {
				test.Status, test.Message = report.Failed, report.Count(wrong, "wrong element")
			}
			suite.Cases = append(suite.Cases, test)
		}
	}
	verdict := report.Case{Name: "verdict", Status: r.Status(), Message: r.summary(), Text: report.Plain(r.Ending.Message())}
	suite.Cases = append(suite.Cases, verdict)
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
	worst := g.Add("slowest_operation_seconds", "The same in the slowest run of the size.", labels...)
	bus := g.Add("bus_bytes_per_second", "The bus bandwidth.", labels...)
	for _, c := range r.curves() {
		for at, row := range c.Rows {
			for i, m := range row.Measures() {
				values := []string{name, strconv.Itoa(row.Size), c.Type, c.Op, strconv.Itoa(c.Root), strconv.Itoa(i)}
				took.Set(m.Micros*micro, values...)
				worst.Set(c.Worst[at].Measures()[i].Micros*micro, values...)
				bus.Set(m.BusBW*giga, values...)
			}
		}
	}
	return g.Write(w)
}
