package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// An Error says why a group could not form, has ended, or refused a call. It is
// public as allsum.Error.
type Error struct {
	Rank     int    // who reports
	Culprits []int  // who is at fault, never who suffered; empty if that cannot be told
	Seq      uint64 // the number of the collective in its group, from 1
	Call     string // the call in which the failure showed; empty if there was none
	Err      error  // a kind of error, such as allsum.ErrPeerLost, or a cause

	detail error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("rank %d: ", e.Rank)
	verdict, isVerdict := errors.AsType[*fault.Fault](e.detail)
	switch {
	case e.Call == "":
	case isVerdict && (e.inSendOrRecv() || e.Call == "close"):
		text += fmt.Sprintf("rank %d's %s: ", verdict.Caller, e.Call)
	case e.inCollective():
		text += fmt.Sprintf("call %d, %s: ", e.Seq, e.Call)
	default:
		text += e.Call + ": "
	}
	if e.detail == nil {
		return text + fmt.Sprint(e.Err)
	}
	if isVerdict {
		return text + verdict.SentenceFor(e.Err)
	}
	return fmt.Sprintf("%s%v: %v", text, e.Err, e.detail)
}

// inCollective reports whether Seq is the number of Call. Sends, receives and Close
// have no number.
func (e *Error) inCollective() bool { return e.Seq != 0 && !e.inSendOrRecv() && e.Call != "close" }

func (e *Error) inSendOrRecv() bool {
	name, _, _ := strings.Cut(e.Call, "(")
	return name == "send" || name == "recv"
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Is lets [errors.Is] see the cause behind e.Err.
func (e *Error) Is(target error) bool { return e.detail != nil && errors.Is(e.detail, target) }

// As lets [errors.As] see the cause behind e.Err.
func (e *Error) As(target any) bool { return e.detail != nil && errors.As(e.detail, target) }

func (j *job) verdictError(f *fault.Fault) error {
	return &Error{Rank: j.Rank, Culprits: slices.Clone(f.Culprits), Seq: f.Seq, Call: f.Call, Err: f.Kind(), detail: f}
}

func (j *job) argumentError(call string, detail error) error {
	return &Error{Rank: j.Rank, Culprits: []int{j.Rank}, Call: call, Err: coll.ErrArgument, detail: detail}
}

// localError is a failure of this rank alone, which does not end the job.
func (j *job) localError(call string, cause error) error {
	return &Error{Rank: j.Rank, Culprits: []int{j.Rank}, Call: call, Err: cause}
}

// ErrNilGroup is the error of calls on the nil group, which Split gives the ranks that it leaves out.
var ErrNilGroup = fmt.Errorf("%w: the group is nil, as after a Split with a negative color", coll.ErrArgument)

func (j *job) closedError() error { return &Error{Rank: j.Rank, Err: coll.ErrClosed} }
