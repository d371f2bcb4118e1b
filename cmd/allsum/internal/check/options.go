package check

import (
	"fmt"
	"time"
)

// The backends that can be asked for.
const (
	Auto = "auto"
	CPU  = "cpu"
	NCCL = "nccl"
)

// Options say what to check.
type Options struct {
	Backend  string
	Elements int // in the long calls
	Require  Requirements
	Links    Links
	Strict   bool // warnings fail

	Timeout   time.Duration `json:"-"` // for the whole check
	Library   string        `json:"-"` // NCCL's file; empty to search
	Verbose   bool          `json:"-"`
	StartedBy string        `json:"-"`

	// Progress, unless nil, is told on rank 0 what the check is doing.
	Progress func(text string) `json:"-"`
}

// Requirements are what a job must be, to pass. A zero value asks nothing.
type Requirements struct {
	WorldSize  int // exactly
	Hosts      int // at least
	GPUs       int // at least
	Transports []string
}

// Links says how to measure them.
type Links struct {
	Measure bool
	All     bool    // every pair, however many hosts there are
	MinGbit float64 // 0 asks nothing
}

// String gives the flags, each after a space.
func (l Links) String() (flags string) {
	if l.Measure {
		flags = " --links"
	}
	if l.All {
		flags += "=all"
	}
	if l.MinGbit > 0 {
		flags += fmt.Sprint(" --min-gbit ", l.MinGbit)
	}
	return flags
}
