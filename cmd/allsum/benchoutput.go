package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/bench"
	"github.com/allsum-go/allsum/internal/redact"
	"github.com/allsum-go/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/terminal"
)

// A benchOutput shows the events of a run, and saves its files.
type benchOutput struct {
	*outFlags
	cmd      *cobra.Command
	table    bench.Table
	ncclFile setting
	progress *terminal.Progress // until the table takes over; logs go through it
	names    *redact.Redactor
	lost     error // the first from writing to stdout
}

func (f *benchFlags) output(cmd *cobra.Command, plan bench.Plan) *benchOutput {
	out := &benchOutput{outFlags: f.outFlags, cmd: cmd, table: f.table, ncclFile: f.named("output-file"), progress: terminal.NewProgress(cmd.ErrOrStderr())}
	out.table.Report = &bench.Report{Plan: plan, Threads: f.threads, GPUs: f.gpus, Args: os.Args, Began: time.Now()}
	return out
}

// checkFiles refuses, before the run, a file that could not be saved after it.
func (o *benchOutput) checkFiles() error { return o.outFlags.checkFiles(o.ncclFile) }

// shown returns the table as far as it has got, redacted if that was asked for.
func (o *benchOutput) shown() bench.Table {
	t := o.table
	if o.redact {
		if o.names == nil {
			o.names = o.redactor()
		}
		t.Report = t.Redact(o.names)
	}
	return t
}

func (o *benchOutput) write(text string) {
	o.progress.Stop()
	_, err := io.WriteString(o.cmd.OutOrStdout(), text)
	o.lost = cmp.Or(o.lost, err)
}

func (o *benchOutput) take(e bench.Event) {
	if e.Setup != nil {
		if o.table.Setup = *e.Setup; !o.json {
			o.write(o.shown().Head())
		}
		o.progress.Set(o.table.Plan.Program + ": warming up")
	}
	if e.Row == nil {
		return
	}
	if o.json {
		o.progress.Set(fmt.Sprintf("%s: %d of %d bytes", o.table.Plan.Program, e.Row.Size, o.table.Setup.MaxBytes))
	} else {
		o.write(o.table.Row(e.Row, time.Now()))
	}
	if o.json || len(o.files) > 0 || o.ncclFile.given() { // or else a run without end needs no memory
		o.table.Rows = append(o.table.Rows, *e.Row)
	}
}

// conclude says how the run ended. The first rank or node also finishes the
// table, which a run that broke off never gets, and saves the files.
func (o *benchOutput) conclude(ending bench.Ending, first bool) error {
	o.progress.Stop()
	o.table.Ending, o.table.Ended = ending, time.Now()
	t := o.shown()
	if ending.Error != "" {
		o.cmd.PrintErrf("%s: %s\n", o.cmd.CommandPath(), report.Plain(t.Ending.Error))
	}
	if !first {
		return exitCode(ending.Code)
	}
	if o.json {
		o.lost = t.WriteJSON(o.cmd.OutOrStdout())
	} else if ending.Error == "" {
		o.write(t.Foot())
	}
	whole := written(o.cmd, "the results", o.lost)
	whole = o.save(o.cmd, t.Forms()) && whole
	if o.ncclFile.given() {
		whole = written(o.cmd, strconv.Quote(o.ncclFile.value), t.SaveAsNCCLTests(o.ncclFile.value)) && whole
	}
	if !whole {
		return exitCode(max(ending.Code, 1))
	}
	return exitCode(ending.Code)
}
