package allsum

import (
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/engine"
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
	// failed by itself. On that rank the error also wraps the cause, but a cause
	// from the program never makes it match ErrArgument or ErrConfig.
	ErrAborted = coll.ErrAborted
	// ErrClosed says that the group was closed here.
	ErrClosed = coll.ErrClosed
	// ErrArgument says that a call made no sense. Nothing was sent.
	ErrArgument = coll.ErrArgument
	// ErrConfig says that a Config or a variable made no sense. The network was
	// not used.
	ErrConfig = coll.ErrConfig
)

// An Error says why a group could not form, has ended, or refused a call. A *Error
// is an error, and has these fields:
//
//	Rank     int    // who reports
//	Culprits []int  // who is at fault, never who suffered; empty if that cannot be told
//	Seq      uint64 // the number of the collective in its group, from 1
//	Call     string // the call in which the failure showed; empty if there was none
//	Err      error  // one of the kinds above, or a cause
//
// Unwrap returns Err. [errors.Is] and [errors.As] also see the cause behind it.
//
// Its ranks are those of the joined group, also when a split group reports it:
// they are the numbers by which a launcher and its logs know the processes.
type Error = engine.Error
