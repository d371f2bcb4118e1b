// Package fault defines the verdict: the one account of why a job failed, and of
// who is at fault. It travels between ranks and processes as JSON.
package fault

import (
	"context"
	"errors"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
)

// A Reason is a kind of fault. Reports use it as the id of a finding, so a
// value never changes.
type Reason string

// The reasons why a job does not form.
const (
	MissingRank     Reason = "join.missing-rank"
	DuplicateRank   Reason = "join.duplicate-rank"
	SizeMismatch    Reason = "join.world-size"
	VersionMismatch Reason = "join.version"
	DeviceMismatch  Reason = "join.device"
	TokenMismatch   Reason = "join.token"
	PortInUse       Reason = "join.port-in-use"
	NotAStore       Reason = "join.not-a-store"
	Refused         Reason = "join.refused"
	Dropped         Reason = "join.dropped"
	Unresolved      Reason = "join.unresolved"
)

// The reasons why a job that has formed fails.
const (
	Died        Reason = "rank.died"
	Silent      Reason = "rank.silent"
	Left        Reason = "rank.left"
	Aborted     Reason = "rank.aborted"
	Canceled    Reason = "rank.canceled"
	Failed      Reason = "rank.failed"
	Unavailable Reason = "gpu.unavailable"
	LinkBroken  Reason = "link.broken"
	Mismatch    Reason = "call.mismatch"
	Timeout     Reason = "call.timeout"
	Deadlock    Reason = "call.deadlock"
)

// A Code identifies the error behind a fault, for programs. The error itself stays
// on the rank that had it, but its code reaches all ranks. Most errors have none.
type Code string

// The codes. They contain no dot, so that nobody takes them for ids of findings.
const (
	CodeDamaged     Code = "damaged"     // a message arrived damaged: wire.ErrDamaged
	CodeDigest      Code = "digest"      // a message is damaged, or of another call: wire.ErrWrongDigest
	CodeBadConfig   Code = "bad-config"  // the configuration is bad: coll.ErrConfig
	CodeNCCL        Code = "nccl"        // NCCL failed: coll.ErrNCCL
	CodeNCCLRemote  Code = "nccl-remote" // and puts it down to another rank: coll.ErrNCCLRemote
	CodeAnyRank     Code = "any-rank"    // a receive from any rank waited for several, of which only one need be at fault
	CodeInterrupted Code = "interrupted" // the user pressed Ctrl-C: ErrInterrupted
)

// ErrInterrupted is the cause of a context that SIGINT has ended.
var ErrInterrupted = errors.New("got SIGINT")

// CodeOf returns the code of an error, or of the verdict that it wraps, or "".
func CodeOf(err error) Code {
	if f, ok := errors.AsType[*Fault](err); ok && f.Code != "" {
		return f.Code
	}
	switch {
	case errors.Is(err, wire.ErrDamaged):
		return CodeDamaged
	case errors.Is(err, wire.ErrWrongDigest):
		return CodeDigest
	case errors.Is(err, coll.ErrConfig):
		return CodeBadConfig
	case errors.Is(err, coll.ErrNCCLRemote):
		return CodeNCCLRemote
	case errors.Is(err, coll.ErrNCCL):
		return CodeNCCL
	case errors.Is(err, ErrInterrupted):
		return CodeInterrupted
	}
	return ""
}

// A Fault is a verdict. Programs decide by its Reason and Code, never by its Text.
type Fault struct {
	Reason   Reason
	Code     Code     `json:",omitempty"` // of the error that Text quotes
	Culprits []int    `json:",omitempty"` // the ranks at fault; empty if that cannot be told
	Hosts    []string `json:",omitempty"` // the culprits' host names, where known, each once
	Seq      uint64   `json:",omitempty"` // the number of the collective in its group, from 1
	Call     string   `json:",omitempty"` // the call in which the fault showed, if any
	Caller   int      `json:",omitempty"` // the rank that made Call, if that is no collective
	Text     string   // what was seen, with the culprits named in it
	Fix      string   `json:",omitempty"` // what to do, if the usual advice for the Reason does not fit
	Deadline bool     `json:",omitempty"` // a context's deadline, not the group's timeout, ended the wait

	// Continues says that Text goes on from the name of the Kind without a colon, as
	// in "timed out after 5s" and "aborted by rank 2".
	Continues bool `json:",omitempty"`
	// Alone says that this rank reached the verdict by itself, because it had no
	// other rank to share it with.
	Alone bool `json:"-"`
	// Cause is the error behind the fault. Only the rank that had it knows it.
	Cause error `json:"-"`
}

func (f *Fault) Error() string { return f.Text }

// Sentence returns the kind of error with its details, as in "peer lost: rank 2 ...".
func (f *Fault) Sentence() string { return f.SentenceFor(f.Kind()) }

// SentenceFor is Sentence with another error in place of the fault's Kind.
func (f *Fault) SentenceFor(kind error) string {
	if f.Continues {
		return kind.Error() + " " + f.Text
	}
	return kind.Error() + ": " + f.Text
}

// Kind returns the public error that stands for the fault.
func (f *Fault) Kind() error {
	switch f.Reason {
	case Died, Silent, Left, LinkBroken:
		return coll.ErrPeerLost
	case Mismatch, DuplicateRank, SizeMismatch, VersionMismatch, DeviceMismatch, TokenMismatch:
		return coll.ErrMismatch
	case Timeout, Deadlock, MissingRank, NotAStore, Refused, Dropped, Unresolved:
		return coll.ErrTimeout
	case Unavailable:
		return coll.ErrUnavailable
	case PortInUse:
		if f.Cause != nil {
			return f.Cause
		}
	}
	return coll.ErrAborted
}

// Unwrap returns the errors that errors.Is finds in the fault: its kind, its cause, and a context's error.
func (f *Fault) Unwrap() []error {
	errs := []error{f.Kind(), f.Cause}
	if f.Cause != nil && (f.Reason == Aborted || f.Reason == Canceled) {
		errs[1] = givenCause{f.Cause}
	}
	if f.Reason == Canceled {
		errs = append(errs, context.Canceled)
	}
	if f.Deadline {
		errs = append(errs, context.DeadlineExceeded)
	}
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// A givenCause is a cause that the program gave to Abort or to a context. It matches what
// that error matches, except the two kinds which promise that no job was harmed.
type givenCause struct{ error }

func (c givenCause) Is(target error) bool {
	return target != coll.ErrArgument && target != coll.ErrConfig && errors.Is(c.error, target)
}

func (c givenCause) As(target any) bool { return errors.As(c.error, target) }
