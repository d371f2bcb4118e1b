// Package causes says what an error of NCCL, Gloo, CUDA or PyTorch means, and what to do about it.
package causes

import (
	"slices"
	"strings"
)

// A Kind says who is at fault for an error.
type Kind int

// The kinds of error.
const (
	Own      Kind = iota // the rank that has it, or its host: out of memory, a bad setting, a GPU fault
	PeerLost             // another rank, which has ended or closed its connections
	Timeout              // the ranks that this one waited for
	Mismatch             // the ranks whose calls differ from the others'
	Network              // a link or a network setting, at either end or between them
)

// A Cause is what lies behind an error.
type Cause struct {
	Kind    Kind
	Meaning string // a few words, such as "the GPU is out of memory"
	Fix     string
	// Avoid is a setting of NCCL that keeps it from the broken part, or "".
	Avoid string
}

// Advice returns the fix, and the setting that may help until it is done.
func (c Cause) Advice() string {
	if c.Avoid == "" {
		return c.Fix
	}
	return c.Fix + "; until then, try " + c.Avoid + ", which may be slower"
}

// Of returns the cause of an error, if the table knows its text. The text may have
// several lines. Without a match, the Kind is Own.
func Of(text string) (cause Cause, known bool) {
	has := func(phrase string) bool { return strings.Contains(text, phrase) }
	for _, row := range table {
		fromLibrary := row.library == nil || slices.ContainsFunc(row.library, has)
		if fromLibrary && slices.ContainsFunc(row.phrases, has) {
			return Cause{row.kind, row.meaning, row.fix, row.avoid}, true
		}
	}
	return Cause{}, false
}
