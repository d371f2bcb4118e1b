package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// abbreviations are the only short forms of long flags. torchrun takes any
// prefix, which makes every new flag a breaking change.
var abbreviations = map[string]string{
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

func normalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	name = strings.ReplaceAll(name, "_", "-")
	if full, ok := abbreviations[name]; ok {
		name = full
	}
	return pflag.NormalizedName(name)
}

// A setting is a value that the user gave, and the flag or variable that it
// came by. The zero setting is one that was not given.
type setting struct{ source, value string }

func (s setting) given() bool { return s.source != "" }

func (s setting) isFlag() bool { return strings.HasPrefix(s.source, "--") }

// String quotes the setting as the user wrote it.
func (s setting) String() string {
	if s.isFlag() {
		return fmt.Sprintf("%s %q", s.source, s.value)
	}
	return fmt.Sprintf("%s=%q", s.source, s.value)
}

// variable returns the first of the variables that is set and not empty.
func variable(names ...string) setting {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return setting{name, value}
		}
	}
	return setting{}
}

// A settings reads flags that have variables for defaults. It keeps the first
// error, so that a run of reads needs one check.
type settings struct {
	flags *pflag.FlagSet
	err   error
}

// flag returns a flag's value if it is on the command line.
func (r *settings) flag(name string) setting {
	if f := r.flags.Lookup(name); f.Changed {
		return setting{"--" + name, f.Value.String()}
	}
	return setting{}
}

// get returns the flag, else its PET_ variable as in torchrun, else one of the
// other variables. A flag that is empty, as an unset shell variable leaves it,
// is given all the same.
func (r *settings) get(name string, variables ...string) setting {
	if s := r.flag(name); s.given() {
		return s
	}
	pet := "PET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	return variable(append([]string{pet}, variables...)...)
}

func (r *settings) reject(s setting, format string, args ...any) {
	if r.err == nil {
		r.err = usageErrorf("%v: %s", s, fmt.Sprintf(format, args...))
	}
}

// number returns fallback if s is not given, or is rejected.
func (r *settings) number(s setting, least, most, fallback int) int {
	if !s.given() {
		return fallback
	}
	n, err := strconv.Atoi(strings.TrimSpace(s.value))
	if err != nil || n < least || n > most {
		r.reject(s, "want a whole number from %d to %d", least, most)
		return fallback
	}
	return n
}

func (r *settings) boolean(s setting) bool {
	if !s.given() {
		return false
	}
	switch strings.ToLower(strings.TrimSpace(s.value)) {
	case "1", "true", "t", "yes", "y":
		return true
	case "0", "false", "f", "no", "n":
	default:
		r.reject(s, "want 1 or 0")
	}
	return false
}

// seconds returns zero only if s is not given, or is rejected.
func (r *settings) seconds(s setting) time.Duration {
	const most = math.MaxInt32
	if !s.given() {
		return 0
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s.value), 64)
	if err != nil || !(n >= 0 && n <= most) {
		r.reject(s, "want a number of seconds")
		return 0
	}
	return max(time.Nanosecond, time.Duration(n*float64(time.Second)))
}
