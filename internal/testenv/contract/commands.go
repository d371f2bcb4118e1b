package contract

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var exitCode = regexp.MustCompile(`(?:^|, )(\d+) `)

// AddCommands adds a command and those under it, with their flags, their fixed
// arguments, and the exit codes that their help lists.
func (r Record) AddCommands(cmd *cobra.Command) {
	name := "command " + cmd.CommandPath()
	r[name] = ""
	for _, argument := range cmd.ValidArgs {
		r[name+" "+argument] = ""
	}
	_, codes, _ := strings.Cut(strings.Join(strings.Fields(cmd.Long), " "), "Exit codes: ")
	for _, match := range exitCode.FindAllStringSubmatch(codes, -1) {
		r[name+" exits "+match[1]] = ""
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		definition := "takes a value"
		if f.NoOptDefVal != "" {
			definition = "stands alone"
		}
		if f.DefValue != "" && f.DefValue != "false" && f.DefValue != "[]" {
			definition += ", default " + f.DefValue
		}
		r[name+" --"+f.Name] = definition
		if f.Shorthand != "" {
			r[name+" -"+f.Shorthand] = "--" + f.Name
		}
	})
	for _, sub := range cmd.Commands() {
		r.AddCommands(sub)
	}
}
