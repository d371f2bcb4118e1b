package main

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/bench"
	"github.com/allsum-go/allsum/internal/report"
)

// A benchOutput shows the events of a run, and saves its files.
type benchOutput struct {
	cmd      *cobra.Command
	table    bench.Table
	json     bool
	files    []string
	ncclFile setting
	lost     error // the first from writing to stdout
}

func (f *benchFlags) output(cmd *cobra.Command, plan bench.Plan) *benchOutput {
	out := &benchOutput{cmd: cmd, table: f.table, json: f.json, files: f.files, ncclFile: f.named("output-file")}
	out.table.Report = &bench.Report{Plan: plan, Threads: f.threads, GPUs: f.gpus, Args: os.Args, Began: time.Now()}
	return out
}

// checkFiles refuses, before the run, a file that could not be saved after it.
func (o *benchOutput) checkFiles() error {
	files := []setting{o.ncclFile}
	for _, path := range o.files {
		files = append(files, setting{"--out", path})
	}
	for _, s := range files {
		if !s.given() {
			continue
		}
		if err := report.CheckWritable(s.value); err != nil {
			return usageErrorf("%v: cannot write it: %v", s, err)
		}
	}
	return nil
}

func (o *benchOutput) print(text string) {
	_, err := io.WriteString(o.cmd.OutOrStdout(), text)
	o.lost = cmp.Or(o.lost, err)
}

func (o *benchOutput) take(e bench.Event) {
	if e.Setup != nil {
		if o.table.Setup = *e.Setup; !o.json {
			o.print(o.table.Head())
		}
	}
	if e.Row == nil {
		return
	}
	if !o.json {
		o.print(o.table.Row(e.Row, time.Now()))
	}
	if o.json || len(o.files) > 0 || o.ncclFile.given() { // or else a run without end needs no memory
		o.table.Rows = append(o.table.Rows, *e.Row)
	}
}

// conclude says how the run ended. The first rank or node also finishes the
// table, which a run that broke off never gets, and saves the files.
func (o *benchOutput) conclude(ending bench.Ending, first bool) error {
	r, code := o.table.Report, ending.Code
	r.Ending, r.Ended = ending, time.Now()
	if ending.Error != "" {
		o.cmd.PrintErrf("%s: %s\n", o.cmd.CommandPath(), report.Plain(ending.Error))
	}
	if !first {
		return exitCode(code)
	}
	if o.json {
		o.print(string(r.JSON()))
	} else if ending.Error == "" {
		o.print(o.table.Foot())
	}
	lost := func(what string, err error) {
		if err != nil {
			o.cmd.PrintErrf("%s: cannot write %s: %v\n", o.cmd.CommandPath(), what, err)
			code = max(code, 1)
		}
	}
	lost("the results", o.lost)
	for _, path := range o.files {
		lost(strconv.Quote(path), r.Save(path))
	}
	if o.ncclFile.given() {
		lost(strconv.Quote(o.ncclFile.value), r.SaveAsNCCLTests(o.ncclFile.value))
	}
	return exitCode(code)
}
