package check

import (
	"fmt"
	"time"
)

// The values of --backend.
const (
	Auto = "auto"
	CPU  = "cpu"
	NCCL = "nccl"
)

// Options say what to check. The ranks tell each other the fields that JSON keeps.
type Options struct {
	Backend  string
	Elements int // in the largest calls
	Require  Requirements
	Links    Links
	Strict   bool // a warning fails the check

	Timeout   time.Duration `json:"-"` // for the whole check
	Library   string        `json:"-"` // NCCL's file; empty to search
	Verbose   bool          `json:"-"`
	StartedBy string        `json:"-"`

	// Progress, unless nil, is called on rank 0 with what the check is doing.
	Progress func(text string) `json:"-"`
}

// Requirements are what a job must have in order to pass. A zero value requires nothing.
type Requirements struct {
	WorldSize  int // exactly
	Hosts      int // at least
	GPUs       int // at least
	Transports []string
}

// Links says whether and how to measure the speed of links.
type Links struct {
	Measure bool
	All     bool    // every pair, however many hosts there are
	MinGbit float64 // the lowest rate between hosts that passes; 0 for any
}

// String returns the flags that ask for l, each after a space.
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
