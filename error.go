package allsum

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// The kinds of error, for [errors.Is].
var (
	// ErrMismatch says that ranks disagree: on a call, or on the job itself.
	ErrMismatch = coll.ErrMismatch
	// ErrPeerLost says that a rank died, fell silent or left too early, or that
	// a link broke.
	ErrPeerLost = coll.ErrPeerLost
	// ErrTimeout says that the group's timeout or a context's deadline passed.
	ErrTimeout = coll.ErrTimeout
	// ErrAborted says that a rank called Abort, had its context cancelled, or
	// failed by itself. On that rank the error also wraps the cause.
	ErrAborted = coll.ErrAborted
	// ErrClosed says that the group was closed here.
	ErrClosed = coll.ErrClosed
	// ErrArgument says that a call made no sense. Nothing was sent.
	ErrArgument = coll.ErrArgument
	// ErrConfig says that a Config or a variable made no sense. The network was
	// not used.
	ErrConfig = coll.ErrConfig
)

// An Error says why a group could not form, has ended, or refused a call.
//
// Its ranks are those of the joined group, also when a split group reports it:
// they are the numbers by which a launcher and its logs know the processes.
type Error struct {
	Rank     int    // who reports
	Culprits []int  // who is at fault, never who suffered; empty if that cannot be told
	Seq      uint64 // the number of the collective in its group, from 1
	Call     string // the call in which the trouble showed; empty if there was none
	Err      error  // one of the kinds above, or a cause

	detail error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("rank %d: ", e.Rank)
	switch {
	case e.Call == "":
	case e.Seq == 0 || strings.HasPrefix(e.Call, "send(") || strings.HasPrefix(e.Call, "recv(") || e.Call == "close":
		text += e.Call + ": "
	default:
		text += fmt.Sprintf("call %d, %s: ", e.Seq, e.Call)
	}
	if e.detail == nil {
		return text + fmt.Sprint(e.Err)
	}
	return text + fault.Sentence(e.Err, e.detail.Error())
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Is lets [errors.Is] see the cause behind e.Err.
func (e *Error) Is(target error) bool { return e.detail != nil && errors.Is(e.detail, target) }

// As lets [errors.As] see the cause behind e.Err.
func (e *Error) As(target any) bool { return e.detail != nil && errors.As(e.detail, target) }

func verdictError(rank int, f *fault.Fault) error {
	return &Error{Rank: rank, Culprits: slices.Clone(f.Culprits), Seq: f.Seq, Call: f.Call, Err: f.Kind(), detail: f}
}

func argumentError(rank int, call string, detail error) error {
	return &Error{Rank: rank, Culprits: []int{rank}, Call: call, Err: ErrArgument, detail: detail}
}
