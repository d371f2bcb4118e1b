package fault

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
)

func TestMinority(t *testing.T) {
	for opinions, want := range map[string][]int{
		"aaa": nil, "aab": {2}, "baa": {0}, "ab": nil, "abc": nil, "aabb": nil, "aabbc": nil, "cbaa": {0, 1}, "aabbccc": {0, 1, 2, 3},
	} {
		_, camps := Camps([]int{0, 1, 2, 3, 4, 5, 6}[:len(opinions)], func(i int) byte { return opinions[i] })
		if got, _ := Minority(camps); !slices.Equal(got, want) {
			t.Errorf("opinions %s: culprits %v, want %v", opinions, got, want)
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
