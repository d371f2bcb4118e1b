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
	// The connection that rank 0's message came on has been reset, since it left the receipt unread.
	"any rank": program(leave).but(recv(1, allsum.AnyRank), 1).but(sequence(sleep(300*time.Millisecond), send(1, 1)), 2),
}

// runWithExit has rank 0 broadcast, exchange a message with rank 1, and exit. The others then receive the broadcast,
// and sum in a group of their own.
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
			calls := []allsum.Call{allsum.Broadcast([]int32{7}, 0), allsum.Send(floats(1), 1), allsum.Recv(floats(1), 1).Tagged(1)}
			if err := g.Do(ctx, calls...); err != nil {
				return err
			}
			os.Exit(0)
		}
		if g.Rank() == 1 {
			if err := sequence(recv(1, 0), blocking(sendOf(1, 0, 1)))(ctx, g); err != nil {
				return err
			}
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
				if name == "any rank" {
					succeed(t, all[1:]...)
					return
				}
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
