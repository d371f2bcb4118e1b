package cli

import (
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

// Out holds the flags that say where a command's report goes, and in which forms.
type Out struct {
	JSON   bool
	Files  []string
	redact bool
	hosts  []string // that the report may name, although the job did not form
}

// AddOut defines the flags. Endings lists the file name endings, for the help.
func AddOut(flags *pflag.FlagSet, endings string) *Out {
	f := new(Out)
	flags.BoolVar(&f.JSON, "json", false, "print the report as one JSON object")
	flags.StringArrayVar(&f.Files, "out", nil, "also save it in this `file`: "+endings+"; can be repeated")
	flags.BoolVar(&f.redact, "redact", false, "replace its names, addresses and paths, for showing in public")
	return f
}

// CheckNames refuses a file whose name has the ending of no form.
func (f *Out) CheckNames(forms report.Forms) error {
	for _, path := range f.Files {
		if err := forms.CheckName(path); err != nil {
			return UsageErrorf("%v: %v", Setting{"--out", path}, err)
		}
	}
	return nil
}

// CheckFiles refuses, before the run, a report that could not be saved after it.
func (f *Out) CheckFiles(others ...Setting) error {
	for _, path := range f.Files {
		others = append(others, Setting{"--out", path})
	}
	for _, s := range others {
		if !s.Given() {
			continue
		}
		if err := report.CheckWritable(s.Value); err != nil {
			return UsageErrorf("%v: cannot write it: %v", s, err)
		}
	}
	return nil
}

// NoteMaster tells --redact of the host in an address.
func (f *Out) NoteMaster(addr string) {
	host, _, _ := net.SplitHostPort(addr) // a job of one has none
	f.hosts = append(f.hosts, host)
}

// NoteJob tells --redact of a job's hosts.
func (f *Out) NoteJob(job launch.Job) {
	f.hosts = append(f.hosts, job.MasterAddr, job.Advertise)
	for _, h := range job.Hosts {
		f.hosts = append(f.hosts, h.Name[strings.LastIndexByte(h.Name, '@')+1:])
	}
}

// Redactor returns nil without --redact.
func (f *Out) Redactor() *redact.Redactor {
	if !f.redact {
		return nil
	}
	return redact.Here(append(f.hosts, os.Getenv("SLURM_STEP_NODELIST"))...)
}

// A Printable is the report of any command.
type Printable interface {
	WriteText(io.Writer) error
	WriteJSON(io.Writer) error
}

// Print writes a report to stdout, and reports whether it could.
func (f *Out) Print(cmd *cobra.Command, r Printable) bool {
	if f.JSON {
		return Written(cmd, "the report", r.WriteJSON(cmd.OutOrStdout()))
	}
	var text strings.Builder
	err := r.WriteText(&text)
	if err == nil {
		err = terminal.Print(cmd.OutOrStdout(), text.String())
	}
	return Written(cmd, "the report", err)
}

// Save writes the files of --out, and reports whether it could write all.
func (f *Out) Save(cmd *cobra.Command, forms report.Forms) bool {
	all := true
	for _, path := range f.Files {
		all = Written(cmd, strconv.Quote(path), forms.Save(path)) && all
	}
	return all
}

// Written reports whether err is nil, and otherwise says what was lost.
func Written(cmd *cobra.Command, what string, err error) bool {
	if err != nil {
		cmd.PrintErrf("%s: cannot write %s: %v\n", cmd.CommandPath(), what, err)
	}
	return err == nil
}
