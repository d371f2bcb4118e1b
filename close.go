package allsum

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
)

// Abort ends the job on every rank, with this one as the culprit, unless it has
// already ended. It returns once the others have been told, so the process may
// then exit. The group must still be closed.
func (g *Group) Abort(cause error) {
	select {
	case <-g.closed:
		return
	default:
	}
	cause = cmp.Or(cause, errors.New("no cause given"))
	_ = g.job.roster.Report(monitor.Symptom{Reason: fault.Aborted, Group: g.id, Text: cause.Error(), Cause: cause})
}

// Close waits for this rank's calls, and until the ranks that it sent to have
// accepted them; only NCCL may wait for those to close too. After a failure it
// waits for no other rank. It returns the verdict, if there is one, and can be
// repeated.
//
// Closing the joined group closes all groups of the job, and leaves it. A
// process that exits before that is taken for dead.
func (g *Group) Close() error {
	if g == nil { // as Split returns for a negative color
		return nil
	}
	g.closeOnce.Do(func() {
		g.closing.Store(true)
		for !g.issuing.TryLock() {
			time.Sleep(time.Millisecond) // a call on another goroutine; its timeout bounds this
		}
		g.queue.drain()
		if g.backlog != nil {
			_ = g.catchUp(context.Background(), false) // any error is the verdict
		}
		if g.id == 0 {
			for split := g.job.newest(); split != nil; split = g.job.newest() {
				_ = split.Close() // any verdict is this group's too
			}
		}
		g.leave()
		if g.id == 0 {
			g.job.close()
		} else {
			g.job.disown(g)
		}
		if f := g.job.roster.Verdict(); f != nil {
			g.closeErr = verdictError(g.job.Rank, f)
		}
		close(g.closed)
	})
	return g.closeErr
}

func (g *Group) leave() {
	g.watch.ctx = context.Background()
	g.ledger.Closing()
	err := g.watch.Err()
	if err == nil {
		err = g.backend.Close(&g.watch)
	}
	if err != nil {
		_ = g.fail(g.watch.ctx, err) // Close reports the verdict
	}
	g.ledger.ConfirmLastCalls()
	g.ledger.Close()
}
