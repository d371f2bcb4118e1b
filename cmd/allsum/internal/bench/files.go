package bench

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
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
		for i, m := range row.measures() {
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
