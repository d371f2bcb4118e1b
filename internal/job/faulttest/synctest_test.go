package faulttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/wire"
)

// These tests run on a fake clock, so they can also say when a verdict comes.

// runOnAll runs a program on all groups, closes them, and returns their errors.
func runOnAll(t *testing.T, groups []*allsum.Group, p program) []error {
	errs := make([]error, len(groups))
	var all sync.WaitGroup
	for rank, g := range groups {
		all.Go(func() { errs[rank] = cmp.Or(p(t.Context(), g), g.Close()) })
	}
	all.Wait()
	return errs
}

func TestVerdictsComeInTime(t *testing.T) {
	const timeout = 10 * time.Second
	for _, kind := range []struct {
		scenarios []scenario
		limit     time.Duration
	}{
		{selfReported, time.Second},
		{slices.Concat(mismatches, earlyCloses, messageFaults), 2 * time.Second},
		{slices.Concat(timeouts, messageTimeouts), timeout + time.Second},
	} {
		for _, s := range kind.scenarios {
			t.Run(s.name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					groups := allsumtest.Groups(t, s.size, func(cfg *allsum.Config) { cfg.Timeout = timeout })
					began := time.Now()
					var outcomes []jobtest.Outcome
					for _, err := range runOnAll(t, groups, s.program) {
						outcomes = append(outcomes, jobtest.OutcomeOf(err))
					}
					s.want.shared(t, except(outcomes, s.mayLeave...)...)
					if took := time.Since(began); took > kind.limit {
						t.Errorf("the verdict took %v, want at most %v", took, kind.limit)
					}
				})
			})
		}
	}
}

func sleep(d time.Duration) program {
	return func(context.Context, *allsum.Group) error {
		time.Sleep(d)
		return nil
	}
}

type logWriter func(line string)

func (w logWriter) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

func TestWaitIsLoggedWithinFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logged := make([]bool, 4)
		groups := allsumtest.Groups(t, 4, func(cfg *allsum.Config) {
			cfg.Logger = slog.New(slog.NewTextHandler(logWriter(func(line string) {
				logged[cfg.Rank] = logged[cfg.Rank] || strings.Contains(line, "waiting for rank 2")
			}), nil))
		})
		if err := errors.Join(runOnAll(t, groups, sequence(program(leave).but(sleep(5*time.Second), 2), sumOnce))...); err != nil {
			t.Fatal(err)
		}
		if want := []bool{true, true, false, true}; !slices.Equal(logged, want) {
			t.Errorf("logged by rank: %v, want %v", logged, want)
		}
	})
}

func TestTimeoutIsForEachCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := allsumtest.Groups(t, 3, func(cfg *allsum.Config) {
			cfg.Timeout = 2 * time.Second
			cfg.Silence = time.Second
		})
		slow := sequence(program(leave).but(sleep(1900*time.Millisecond), 1), sumOnce)
		if err := errors.Join(runOnAll(t, groups, sequence(slow, slow, sleep(10*time.Second), slow))...); err != nil {
			t.Fatal(err)
		}
	})
}

// When a rank leaves, so do the links on which other ranks were confirming their last calls.
func TestCloseAfterRootedCallIsPrompt(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			staggered := func(ctx context.Context, g *allsum.Group) error {
				return sleep(time.Duration(g.Rank()%3)*2*time.Millisecond)(ctx, g)
			}
			groups := allsumtest.Groups(t, 17)
			began := time.Now()
			if err := errors.Join(runOnAll(t, groups, sequence(broadcastFrom(0), staggered))...); err != nil {
				t.Fatal(err)
			}
			if took := time.Since(began); took > 500*time.Millisecond {
				t.Fatalf("closing took %v", took)
			}
		})
	}
}

func TestCauseStaysWithItsRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := allsumtest.Groups(t, 3)
		for rank, err := range runOnAll(t, groups, program(sumOnce).but(abort, 1)) {
			if !errors.Is(err, allsum.ErrAborted) || errors.Is(err, errReason) != (rank == 1) {
				t.Errorf("rank %d: %v; it wraps the cause: %t", rank, err, errors.Is(err, errReason))
			}
			if later := sumOnce(t.Context(), groups[rank]); later == nil || later.Error() != err.Error() {
				t.Errorf("a later call = %v, want %v", later, err)
			}
		}
	})
}

func TestCodeOfTheCauseReachesAllRanks(t *testing.T) {
	for _, c := range []struct {
		cause error
		want  fault.Code
	}{
		{fmt.Errorf("reading: %w", wire.ErrDamaged), fault.CodeDamaged},
		{fmt.Errorf("%w: no such interface", allsum.ErrConfig), fault.CodeBadConfig},
		{errors.New(wire.ErrDamaged.Error()), ""}, // the text alone decides nothing
	} {
		synctest.Test(t, func(t *testing.T) {
			abortWithCause := func(_ context.Context, g *allsum.Group) error {
				g.Abort(c.cause)
				return g.Err()
			}
			for rank, err := range runOnAll(t, allsumtest.Groups(t, 3), program(sumOnce).but(abortWithCause, 1)) {
				if f, ok := errors.AsType[*fault.Fault](err); !ok || f.Code != c.want || fault.CodeOf(err) != c.want {
					t.Errorf("rank %d has %#v, want the code %q", rank, f, c.want)
				}
			}
		})
	}
}
