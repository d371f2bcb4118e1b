package bench

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// JSON returns the report as one object, on one line.
func (r *Report) JSON() []byte {
	out := struct {
		Schema    int    `json:"schema"`
		Status    string `json:"status"`
		WorldSize int    `json:"world_size"`
		Iters     int    `json:"iterations"`
		AggIters  int    `json:"aggregated_iterations"`
		Setup
		Ending
		Results []Row `json:"results"`
	}{1, "passed", len(r.Setup.Devices), r.Plan.Iters, r.Plan.AggIters, r.Setup, r.Ending, append([]Row{}, r.Rows...)}
	out.Program, out.Devices = r.Plan.Program, append([]Device{}, out.Devices...)
	if r.Ending.Code != 0 {
		out.Status = "failed"
	} else if r.Ending.Skipped != "" {
		out.Status = "skipped"
	}
	text, _ := json.Marshal(out) // all its numbers are finite
	return append(text, '\n')
}

// csv returns a line for each size and placement.
func (r *Report) csv() []byte {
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
				r.Plan.Program, strconv.Itoa(len(r.Setup.Devices)), strconv.Itoa(row.Size), strconv.Itoa(row.Count), row.Type, row.Op,
				strconv.Itoa(row.Root), strconv.Itoa(i), number(m.Micros), number(m.AlgBW), number(m.BusBW), wrong, p50, p99, strconv.Itoa(m.SlowestRank),
			})
		}
	}
	var b bytes.Buffer
	_ = csv.NewWriter(&b).WriteAll(lines) // a Buffer takes everything
	return b.Bytes()
}

var forms = map[string]func(*Report) []byte{".json": (*Report).JSON, ".csv": (*Report).csv}

// CanSave reports whether a file's name says which form to write.
func CanSave(path string) bool { return forms[strings.ToLower(filepath.Ext(path))] != nil }

// Save writes a file whose name passed CanSave.
func (r *Report) Save(path string) error {
	return os.WriteFile(path, forms[strings.ToLower(filepath.Ext(path))](r), 0o666)
}

// SaveAsNCCLTests writes the file of nccl-tests' -J. If that exists, the first
// of .0, .1 and so on that is free goes after its name.
func (r *Report) SaveAsNCCLTests(path string) error {
	for n, name := 0, path; ; n, name = n+1, fmt.Sprintf("%s.%d", path, n) {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return err
		}
		return errors.Join(json.NewEncoder(file).Encode(r.ncclFile()), file.Close())
	}
}
