package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// saved is a Report's JSON form.
type saved struct {
	Schema    int           `json:"schema"`
	Status    report.Status `json:"status"`
	WorldSize int           `json:"world_size"`
	Iters     int           `json:"iterations"`
	AggIters  int           `json:"aggregated_iterations"`
	Setup
	Code     int    `json:"exit_code"`
	Error    string `json:"error,omitempty"`
	Culprits []int  `json:"culprits,omitempty"`
	Totals
	Sweep    Sweep     `json:"sweep"`
	Began    time.Time `json:"began,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	Redacted bool      `json:"redacted,omitempty"`
	Results  []Row     `json:"results"`
}

// Status returns the verdict.
func (r *Report) Status() report.Status {
	switch {
	case r.Ending.Code != 0:
		return report.Failed
	case r.Ending.Skipped != "":
		return report.Skipped
	}
	return report.Passed
}

// WriteJSON writes the report as one object, on one line.
func (r *Report) WriteJSON(w io.Writer) error {
	p := &r.Plan
	out := saved{
		Schema: report.Schema, Status: r.Status(), WorldSize: len(r.Setup.Devices), Iters: p.Iters, AggIters: p.AggIters,
		Setup: r.Setup, Code: r.Ending.Code, Error: r.Ending.Message(), Culprits: r.Ending.Culprits(), Totals: r.Ending.Totals,
		Sweep: p.Sweep, Began: r.Began.UTC(), Ended: r.Ended.UTC(), Redacted: r.Redacted,
	}
	out.Program = p.Program
	// An empty list must be written as [], and not as null.
	out.Devices = append([]Device{}, out.Devices...)
	out.Results = append([]Row{}, r.Rows...)
	return json.NewEncoder(w).Encode(out)
}

// Load reads a saved Report. Of its Plan, it restores only what the report's forms show.
func Load(file report.Saved) (*Report, error) {
	in := saved{Sweep: Sweep{MinBW: -1}}
	if err := report.Decode(file, &in); err != nil {
		return nil, err
	}
	if in.Status == report.Failed && in.Code == 0 {
		in.Code = 1
	}
	in.Program = report.Plain(in.Program)
	ending := Ending{Code: in.Code, Totals: in.Totals}
	if in.Error != "" { // the file does not have the reason
		ending.Fault = &fault.Fault{Reason: fault.Failed, Culprits: in.Culprits, Text: in.Error}
	}
	return &Report{
		Plan:  Plan{Program: in.Program, Iters: in.Iters, AggIters: in.AggIters, Sweep: in.Sweep},
		Began: in.Began, Ended: in.Ended, Redacted: in.Redacted, Setup: in.Setup, Rows: in.Results, Ending: ending,
	}, nil
}

// WriteText writes the whole table.
func (r *Report) WriteText(w io.Writer) error {
	t := Table{Report: r}
	out := bufio.NewWriter(w) // Flush has the first error
	fmt.Fprint(out, t.Head())
	for _, row := range r.Rows {
		fmt.Fprint(out, t.Row(&row, time.Time{}))
	}
	if r.Ending.Fault == nil {
		fmt.Fprint(out, t.Foot())
	} else {
		fmt.Fprintln(out, "# Broke off:", report.Plain(r.Ending.Message()))
	}
	return out.Flush()
}
