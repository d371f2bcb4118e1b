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
	Progress *terminal.Progress // shown until the table starts; logs go through it
	JSON     bool               // print one object at the end, and no table
	Keep     bool               // keep the rows for the Report; if not, only the extremes stay, so an endless run takes bounded memory
	Names    *redact.Redactor   // nil: nothing is redacted

	writeErr error // the first error from writing to Stdout
	keptRows int   // how many were left when rows were last dropped
}

// Logger returns the logger for warnings, such as which ranks this one waits for. It leaves
// out the time, so that a launcher can see when all ranks log the same line.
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

// Show shows a Setup or a Row.
func (d *Display) Show(e Event) {
	t := d.Table
	if e.Setup != nil {
		t.Setup = *e.Setup
		if !d.JSON {
			d.write(d.redacted().Head())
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
	t.Rows = append(t.Rows, *e.Row)
	if !d.JSON && !d.Keep && len(t.Rows) > 1000+2*d.keptRows {
		t.keepExtremes()
		d.keptRows = len(t.Rows)
	}
}

// End records how the run ended, and returns the whole report, redacted if that was asked for.
func (d *Display) End(ending Ending) *Report {
	d.Progress.Stop()
	d.Table.Ending, d.Table.Ended = ending, time.Now()
	return d.redacted().Report
}

// Finish prints the JSON, or else the table's footer unless the run broke off.
// Call it after End. It returns the first error of any write to Stdout.
func (d *Display) Finish() error {
	switch t := d.redacted(); {
	case d.JSON:
		return t.WriteJSON(d.Stdout)
	case t.Ending.Fault == nil:
		d.write(t.Foot())
	}
	return d.writeErr
}

// redacted returns the table as it may be shown.
func (d *Display) redacted() Table {
	t := d.Table
	if d.Names != nil {
		t.Report = t.Redact(d.Names)
	}
	return t
}

func (d *Display) write(text string) {
	d.Progress.Stop()
	_, err := io.WriteString(d.Stdout, text)
	d.writeErr = cmp.Or(d.writeErr, err)
}
