package fault

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
)

func TestCodeOf(t *testing.T) {
	for _, c := range []struct {
		err  error
		want Code
	}{
		{nil, ""},
		{io.EOF, ""},
		{fmt.Errorf("reading: %w", wire.ErrDamaged), CodeDamaged},
		{fmt.Errorf("%w: no port", coll.ErrConfig), CodeBadConfig},
		{fmt.Errorf("in a call: %w", &Fault{Code: CodeDamaged}), CodeDamaged},
		{&Fault{Cause: coll.ErrConfig}, CodeBadConfig},
	} {
		if got := CodeOf(c.err); got != c.want {
			t.Errorf("CodeOf(%v) = %q, want %q", c.err, got, c.want)
		}
	}
}

func TestIs(t *testing.T) {
	all := []error{coll.ErrPeerLost, coll.ErrMismatch, coll.ErrTimeout, coll.ErrAborted, context.Canceled, context.DeadlineExceeded, io.EOF}
	for _, c := range []struct {
		fault Fault
		is    []error
	}{
		{Fault{Reason: Died}, []error{coll.ErrPeerLost}},
		{Fault{Reason: DuplicateRank}, []error{coll.ErrMismatch}},
		{Fault{Reason: Deadlock}, []error{coll.ErrTimeout}},
		{Fault{Reason: Timeout, Deadline: true}, []error{coll.ErrTimeout, context.DeadlineExceeded}},
		{Fault{Reason: Canceled}, []error{coll.ErrAborted, context.Canceled}},
		{Fault{Reason: Aborted, Cause: io.EOF}, []error{coll.ErrAborted, io.EOF}},
		{Fault{Reason: PortInUse, Cause: io.EOF}, []error{io.EOF}},
	} {
		for _, target := range all {
			if got := errors.Is(&c.fault, target); got != slices.Contains(c.is, target) {
				t.Errorf("errors.Is(%s, %q) = %t", c.fault.Reason, target, got)
			}
		}
	}
}
