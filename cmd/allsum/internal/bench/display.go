package bench

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

// A Display shows the events of a run as they come, and collects its Report.
type Display struct {
	Table    Table
	Stdout   io.Writer
	Progress *terminal.Progress // until the table takes over; logs go through it
	JSON     bool               // print one object at the end, and no table
	Keep     bool               // the rows are wanted afterwards; or else a run without end needs no memory
	Names    *redact.Redactor   // nil: nothing is redacted

	lost error // the first from writing to Stdout
}

// Logger tells for whom a rank waits. It leaves out the time, so that a launcher
// can tell when all ranks say the same.
func (d *Display) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(d.Progress, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

// Take shows a Setup or a Row.
func (d *Display) Take(e Event) {
	t := d.Table
	if e.Setup != nil {
		if t.Setup = *e.Setup; !d.JSON {
			d.write(d.shown().Head())
		}
		d.Progress.Set(t.Plan.Program + ": warming up")
	}
	if e.Row == nil {
		return
	}
	if d.JSON {
		d.Progress.Set(fmt.Sprintf("%s: %d of %d bytes", t.Plan.Program, e.Row.Size, t.Setup.MaxBytes))
	} else {
		d.write(t.Row(e.Row, time.Now()))
	}
	if d.JSON || d.Keep {
		t.Rows = append(t.Rows, *e.Row)
	}
}

// End returns the whole report, as it may be shown.
func (d *Display) End(ending Ending) *Report {
	d.Progress.Stop()
	d.Table.Ending, d.Table.Ended = ending, time.Now()
	return d.shown().Report
}

// Finish prints the JSON, or the table's foot, which a run that broke off never
// gets. It comes after End, and its error is the first of all writes.
func (d *Display) Finish() error {
	switch t := d.shown(); {
	case d.JSON:
		return t.WriteJSON(d.Stdout)
	case t.Ending.Error == "":
		d.write(t.Foot())
	}
	return d.lost
}

func (d *Display) shown() Table {
	t := d.Table
	if d.Names != nil {
		t.Report = t.Redact(d.Names)
	}
	return t
}

func (d *Display) write(text string) {
	d.Progress.Stop()
	_, err := io.WriteString(d.Stdout, text)
	d.lost = cmp.Or(d.lost, err)
}
