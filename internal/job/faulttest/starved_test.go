package faulttest

import (
	"context"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// sumAfterSpinning has rank 1 run so many busy goroutines that each waits seconds for its turn.
func sumAfterSpinning(ctx context.Context, g *allsum.Group, _ []string) error {
	if g.Rank() == 1 {
		runtime.GOMAXPROCS(1)
		var busy sync.WaitGroup
		end := time.Now().Add(5 * time.Second)
		for range 2000 {
			busy.Go(func() {
				for time.Now().Before(end) {
				}
			})
		}
		busy.Wait()
	}
	return sumOnce(ctx, g)
}

func TestStarvedRankBlamesNoOther(t *testing.T) {
	t.Parallel()
	job := newJob("spin", 3)
	// The others never give up on rank 1, so any verdict would rest on its word.
	all := []*jobtest.Rank{
		job.StartPaused(t, 0, "ALLSUM_SILENCE=-1"),
		job.StartPaused(t, 1, "ALLSUM_SILENCE=2"),
		job.StartPaused(t, 2, "ALLSUM_SILENCE=-1"),
	}
	jobtest.ResumeAll(all...)
	succeed(t, all...)
}

// sumAfterStop has rank 1 stop itself. Once continued, it goes on before any other goroutine.
func sumAfterStop(ctx context.Context, g *allsum.Group, _ []string) error {
	if g.Rank() == 1 {
		runtime.GOMAXPROCS(1)
		began := time.Now()
		if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
			return err
		}
		for time.Since(began) < time.Second { //nolint:revive // another thread may get the signal
		}
	}
	return sumOnce(ctx, g)
}

// Rank 1 finds all that its last call needs, and so learns of the verdict only from its monitor.
func TestRankThatIsContinuedLastGetsTheVerdict(t *testing.T) {
	t.Parallel()
	for range 4 {
		parallel(t, "run", func(t *testing.T) {
			all := newJob("stop", 2, shortSilence).StartAll(t)
			ends(t, all[0])
			all[1].Signal(syscall.SIGCONT)
			verdict(fault.Silent, ranks(1)).shared(t, ends(t, all...)...)
		})
	}
}
