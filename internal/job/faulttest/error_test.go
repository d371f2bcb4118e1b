package faulttest

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"testing/synctest"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

func TestEndedJobNeverMatchesErrArgumentOrErrConfig(t *testing.T) {
	for name, end := range map[string]func(g *allsum.Group, cause error){
		"abort": (*allsum.Group).Abort,
		"cancel": func(g *allsum.Group, cause error) {
			ctx, cancel := context.WithCancelCause(context.Background())
			cancel(cause)
			_ = g.Do(ctx, allsum.Barrier()) // Close returns the same
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := allsumtest.Groups(t, 2)[0]
			badArgument := g.Do(t.Context(), allsum.Broadcast(floats(1), 9))
			_, badConfig := allsum.Join(t.Context(), allsum.Config{})
			end(g, errors.Join(badArgument, badConfig, &fs.PathError{Err: errReason}))

			err := g.Close()
			if errors.Is(err, allsum.ErrArgument) || errors.Is(err, allsum.ErrConfig) {
				t.Errorf("%s: the error says that the group goes on: %v", name, err)
			}
			_, hasType := errors.AsType[*fs.PathError](err)
			if !hasType || !errors.Is(err, errReason) || !errors.Is(err, allsum.ErrAborted) {
				t.Errorf("%s: the error hides its kind or its cause: %v", name, err)
			}
		})
	}
}
