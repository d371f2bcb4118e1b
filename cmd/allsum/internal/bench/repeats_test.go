package bench

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
)

func TestEndlessRunKeepsItsWorstInBoundedMemory(t *testing.T) {
	r := exampleReport()
	sweep := r.Rows
	r.Rows = nil
	d := Display{Table: Table{Report: r}, Stdout: io.Discard, Progress: terminal.NewProgress(io.Discard)}
	for cycle := range 500 {
		for _, row := range sweep {
			if cycle == 17 && row.Size == 8 {
				row.InPlace.Micros *= 5
			}
			d.Show(Event{Row: &row})
		}
	}
	if got := d.End(Ending{}).summary(); !strings.HasSuffix(got, "the slowest run, at size 8 B, took 100 us: 5.0 times as long as the fastest") || len(r.Rows) > 1100 {
		t.Errorf("%q, from %d rows", got, len(r.Rows))
	}
}

func TestRunThatHangsIsOverdue(t *testing.T) {
	began := time.Now()
	p := pace{lastRow: began}
	if !p.overdue(began) {
		t.Error("a run without a row has a result")
	}
	p.noteRow(began.Add(time.Second))
	if p.overdue(began.Add(5*time.Second)) || !p.overdue(began.Add(time.Minute)) {
		t.Errorf("with %+v, a wait of 4 s must pass, and one of 59 s must not", p)
	}
}
