// Package cli reads the flags that several commands have, and the variables
// that stand in for them.
package cli

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Abbreviations are the only short forms of long flags. torchrun takes any
// prefix, which makes every new flag a breaking change.
var Abbreviations = map[string]string{
	"nproc":          "nproc-per-node",
	"nproc-per":      "nproc-per-node",
	"nnode":          "nnodes",
	"max-restart":    "max-restarts",
	"redirect":       "redirects",
	"rdzv-end":       "rdzv-endpoint",
	"local-ranks":    "local-ranks-filter",
	"host":           "hosts",
	"machinefile":    "hostfile",
	"master-address": "master-addr",
}

// Normalize gives a flag's full name, with - for _.
func Normalize(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	name = strings.ReplaceAll(name, "_", "-")
	return pflag.NormalizedName(cmp.Or(Abbreviations[name], name))
}

// A UsageError is a bad flag, argument or variable.
type UsageError struct{ error }

// UsageErrorf is fmt.Errorf for a UsageError.
func UsageErrorf(format string, args ...any) error {
	return UsageError{fmt.Errorf(format, args...)}
}

// A Setting is a value that the user gave, and the flag or variable that it
// came from. The zero Setting is one that was not given.
type Setting struct{ Source, Value string }

// Given reports whether the user gave it.
func (s Setting) Given() bool { return s.Source != "" }

func (s Setting) isFlag() bool { return strings.HasPrefix(s.Source, "--") }

// String quotes the setting as the user wrote it.
func (s Setting) String() string {
	if s.isFlag() {
		return fmt.Sprintf("%s %q", s.Source, s.Value)
	}
	return fmt.Sprintf("%s=%q", s.Source, s.Value)
}

// Variable returns the first of the variables that is set and not empty.
func Variable(names ...string) Setting {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return Setting{name, value}
		}
	}
	return Setting{}
}

// A Reader reads flags that have variables for defaults. It keeps the first
// error, so that a run of reads needs one check.
type Reader struct {
	Flags *pflag.FlagSet
	Err   error // a UsageError
}

// Flag returns a flag's value if it is on the command line.
func (r *Reader) Flag(name string) Setting {
	if f := r.Flags.Lookup(name); f.Changed {
		return Setting{"--" + name, f.Value.String()}
	}
	return Setting{}
}

// Get returns the flag, else its PET_ variable as in torchrun, else one of the
// other variables. A flag that is empty, as an unset shell variable leaves it,
// still counts as given.
func (r *Reader) Get(name string, variables ...string) Setting {
	if s := r.Flag(name); s.Given() {
		return s
	}
	pet := "PET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	return Variable(append([]string{pet}, variables...)...)
}

// Reject quotes s in the error, unless there is one already.
func (r *Reader) Reject(s Setting, format string, args ...any) {
	if r.Err == nil {
		r.Err = UsageErrorf("%v: %s", s, fmt.Sprintf(format, args...))
	}
}

// Number returns fallback if s is not given, or is rejected.
func (r *Reader) Number(s Setting, least, most, fallback int) int {
	if !s.Given() {
		return fallback
	}
	n, err := strconv.Atoi(strings.TrimSpace(s.Value))
	if err != nil || n < least || n > most {
		r.Reject(s, "want a whole number from %d to %d", least, most)
		return fallback
	}
	return n
}

// Boolean returns false if s is not given, or is rejected.
func (r *Reader) Boolean(s Setting) bool {
	if !s.Given() {
		return false
	}
	switch strings.ToLower(strings.TrimSpace(s.Value)) {
	case "1", "true", "t", "yes", "y":
		return true
	case "0", "false", "f", "no", "n":
	default:
		r.Reject(s, "want 1 or 0")
	}
	return false
}

// Seconds returns zero only if s is not given, or is rejected.
func (r *Reader) Seconds(s Setting) time.Duration {
	const most = math.MaxInt32
	if !s.Given() {
		return 0
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s.Value), 64)
	if err != nil || !(n >= 0 && n <= most) {
		r.Reject(s, "want a number of seconds")
		return 0
	}
	return max(time.Nanosecond, time.Duration(n*float64(time.Second)))
}

// Timeout reads --timeout-seconds. It returns zero if that is not given, or is rejected.
func (r *Reader) Timeout() time.Duration {
	s := r.Flag("timeout-seconds")
	d := r.Seconds(s)
	if s.Given() && d < time.Millisecond {
		r.Reject(s, "want a number of seconds above 0")
		return 0
	}
	return d
}
