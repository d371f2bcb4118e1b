package faulttest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// afterExit has what ranks 1 to 3 do in the joined group, once rank 0 has exited.
var afterExit = map[string]program{
	"nothing":   leave,
	"allreduce": sumOnce,
	"broadcast": broadcastFrom(0),
	"recv":      program(leave).but(recv(1, 0), 2),
}

// runWithExit has rank 0 broadcast and exit. The others then receive that, and sum in a group of their own.
func runWithExit(ctx context.Context, cfg allsum.Config, args []string) error {
	joined, err := engine.Join(ctx, engine.Config(cfg), engine.Options{MayExit: true})
	if err != nil {
		return err
	}
	g := (*allsum.Group)(joined)
	err = func() error {
		rest, err := g.Split(ctx, min(g.Rank(), 1), 0)
		if err != nil {
			return err
		}
		if g.Rank() == 0 {
			if err := g.Do(ctx, allsum.Broadcast([]int32{7}, 0)); err != nil {
				return err
			}
			os.Exit(0)
		}
		jobtest.Pause()
		got := []int32{0}
		if err := g.Do(ctx, allsum.Broadcast(got, 0)); err != nil {
			return err
		}
		if got[0] != 7 {
			return fmt.Errorf("wrong data: %d", got[0])
		}
		if err := sumOnce(ctx, rest); err != nil {
			return err
		}
		return afterExit[args[0]](ctx, g)
	}()
	return cmp.Or(err, g.Close())
}

func TestExitFailsOnlyTheCallsThatNeedTheRank(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for name := range afterExit {
			parallel(t, name, func(t *testing.T) {
				job := newJob("exit", 4, transport, shortSilence)
				job.Args = []string{name}
				all := job.StartAll(t)
				all[0].Wait()
				resume(all[1], all[2])
				if name == "nothing" {
					time.Sleep(4500 * time.Millisecond) // calls stall, and Silence passes
					all[3].Resume()
					succeed(t, all[1:]...)
					return
				}
				all[3].Resume()
				died := verdict(fault.Died, ranks(0), "ended without closing")
				if name == "recv" { // the other two may have left before
					died.shared(t, ends(t, all[2])...)
					return
				}
				died.shared(t, ends(t, all[1:]...)...)
			})
		}
	})
}
