package nccl

import (
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/coll"
)

// Results of NCCL's functions.
const (
	cudaError     = 1
	systemError   = 2
	internalError = 3
	remoteError   = 6
	timeoutError  = 8
)

// A failure is an error code of NCCL, with what NCCL logged about it.
type failure struct {
	function string
	code     int32
	text     string
	warnings []string
}

// check turns the result of the named function into an error.
func (l *library) check(function string, result uintptr) error {
	code := int32(result)
	if code == 0 {
		return nil
	}
	// The rest of the text tells the user to turn on the log. This error quotes the log already.
	text, _, _ := strings.Cut(dl.String(l.getErrorString.Call(uintptr(code))), " (run with")
	return &failure{function, code, text, l.log.takeWarnings()}
}

func (f *failure) Error() string {
	message := fmt.Sprintf("%s: %s", f.function, f.text)
	if len(f.warnings) > 0 {
		message += ": " + strings.Join(f.warnings, "; ")
	}
	return message
}

// Is matches coll.ErrPeerLost for every code that a broken connection can give; which
// one depends on the thread of NCCL that notices it. It matches coll.ErrUnavailable if
// the GPU keeps NCCL from starting.
func (f *failure) Is(target error) bool {
	switch f.code {
	case cudaError:
		return target == coll.ErrUnavailable && f.function == initRankName
	case systemError, internalError, remoteError, timeoutError:
		return target == coll.ErrPeerLost
	}
	return false
}
