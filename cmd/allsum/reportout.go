package main

import (
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/redact"
	"github.com/allsum-go/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/terminal"
)

// outFlags say where a command's report goes, and in which forms.
type outFlags struct {
	json, redact bool
	files        []string
	hosts        []string // that the report may name, although the job did not form
}

func addOutFlags(flags *pflag.FlagSet, endings string) *outFlags {
	f := new(outFlags)
	flags.BoolVar(&f.json, "json", false, "print the report as one JSON object")
	flags.StringArrayVar(&f.files, "out", nil, "also save it in this `file`: "+endings+"; can be repeated")
	flags.BoolVar(&f.redact, "redact", false, "replace its names, addresses and paths, for showing in public")
	return f
}

// checkNames refuses a file whose name says none of the forms.
func (f *outFlags) checkNames(forms report.Forms) error {
	for _, path := range f.files {
		if err := forms.CheckName(path); err != nil {
			return usageErrorf("%v: %v", setting{"--out", path}, err)
		}
	}
	return nil
}

// checkFiles refuses, before the run, a report that could not be saved after it.
func (f *outFlags) checkFiles(others ...setting) error {
	for _, path := range f.files {
		others = append(others, setting{"--out", path})
	}
	for _, s := range others {
		if !s.given() {
			continue
		}
		if err := report.CheckWritable(s.value); err != nil {
			return usageErrorf("%v: cannot write it: %v", s, err)
		}
	}
	return nil
}

// noteMaster and noteJob tell --redact of hosts.
func (f *outFlags) noteMaster(addr string) {
	host, _, _ := net.SplitHostPort(addr) // a job of one has none
	f.hosts = append(f.hosts, host)
}

func (f *outFlags) noteJob(job launch.Job) {
	f.hosts = append(f.hosts, job.MasterAddr, job.Advertise)
	for _, h := range job.Hosts {
		f.hosts = append(f.hosts, h.Name[strings.LastIndexByte(h.Name, '@')+1:])
	}
}

func (f *outFlags) redactor() *redact.Redactor {
	return redact.Here(append(f.hosts, os.Getenv("SLURM_STEP_NODELIST"))...)
}

// A printable is the report of any command.
type printable interface {
	WriteText(io.Writer) error
	WriteJSON(io.Writer) error
}

// print writes a report to stdout, and reports whether it could.
func (f *outFlags) print(cmd *cobra.Command, r printable) bool {
	if f.json {
		return written(cmd, "the report", r.WriteJSON(cmd.OutOrStdout()))
	}
	var text strings.Builder
	err := r.WriteText(&text)
	if err == nil {
		err = terminal.Print(cmd.OutOrStdout(), text.String())
	}
	return written(cmd, "the report", err)
}

// save writes the files of --out, and reports whether it could write all.
func (f *outFlags) save(cmd *cobra.Command, forms report.Forms) bool {
	all := true
	for _, path := range f.files {
		all = written(cmd, strconv.Quote(path), forms.Save(path)) && all
	}
	return all
}

// written reports whether err is nil, and otherwise says what was lost.
func written(cmd *cobra.Command, what string, err error) bool {
	if err != nil {
		cmd.PrintErrf("%s: cannot write %s: %v\n", cmd.CommandPath(), what, err)
	}
	return err == nil
}
