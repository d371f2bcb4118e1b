// Package contract lists what users depend on: Go names, flags, exit codes,
// variables and JSON keys. A test of the command compares that with a committed record.
package contract

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A Record maps each name to its definition, such as a function's signature. A new
// name breaks no user. Removing a name, or changing its definition, may.
type Record map[string]string

const separator = " :: "

// Parse reads what [Record.String] writes. The order of lines does not matter.
func Parse(text string) Record {
	r := Record{}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			name, definition, _ := strings.Cut(line, separator)
			r[name] = definition
		}
	}
	return r
}

// String returns a line for each name, in order.
func (r Record) String() string {
	var b strings.Builder
	for _, name := range r.names() {
		b.WriteString(r.line(name) + "\n")
	}
	return b.String()
}

func (r Record) names() []string { return slices.Sorted(maps.Keys(r)) }

func (r Record) line(name string) string {
	if r[name] == "" {
		return name
	}
	return name + separator + r[name]
}

// Compare describes how the present names differ from the recorded ones, in a line for each name.
func Compare(recorded, present Record) (breaks, additions []string) {
	for _, name := range recorded.names() {
		if definition, exists := present[name]; !exists {
			breaks = append(breaks, "removed  "+recorded.line(name))
		} else if widens(recorded[name], definition) {
			additions = append(additions, "widened  "+present.line(name))
		} else if definition != recorded[name] {
			breaks = append(breaks, fmt.Sprintf("changed  %s: was `%s`, is `%s`", name, recorded[name], definition))
		}
	}
	for _, name := range present.names() {
		if _, known := recorded[name]; !known {
			additions = append(additions, "added    "+present.line(name))
		}
	}
	return breaks, additions
}

// union matches the definition of a constraint that only lists types.
var union = regexp.MustCompile(`^type interface\{([^;(]+ \| [^;(]+)\}$`)

// widens reports whether a constraint has changed, and still has all of its old types.
func widens(old, present string) bool {
	before, after := union.FindStringSubmatch(old), union.FindStringSubmatch(present)
	if before == nil || after == nil || old == present {
		return false
	}
	terms := strings.Split(after[1], " | ")
	lost := func(term string) bool { return !slices.Contains(terms, term) && !slices.Contains(terms, "~"+term) }
	return !slices.ContainsFunc(strings.Split(before[1], " | "), lost)
}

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
