package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

func TestCallsRunInTheOrderIssued(t *testing.T) {
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		x := []int{1}
		triple := allsum.AllReduce(x, allsum.Sum)
		ctx, cancel := context.WithCancel(t.Context())
		first, second := g.Start(ctx, triple), g.Start(ctx, triple, triple)
		<-first.Done()
		err := errors.Join(g.Do(ctx, triple), expect(x, 81))
		cancel() // too late to matter
		<-second.Done()
		return errors.Join(err, first.Wait(), second.Wait(), second.Wait(), g.Do(t.Context(), triple), expect(x, 243), g.Err())
	})
}

func TestWorkKeepsItsOwnOutcome(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	g, cause := groups[0], errors.New("enough")
	good := g.Start(t.Context(), allsum.Barrier())
	if err := errors.Join(groups[1].Do(t.Context(), allsum.Barrier()), good.Wait()); err != nil {
		t.Fatal(err)
	}
	stuck, queued := g.Start(t.Context(), allsum.Barrier()), g.Start(t.Context(), allsum.Barrier())
	select {
	case <-stuck.Done():
		t.Fatal("a barrier ended without rank 1")
	default:
	}
	g.Abort(cause)
	for _, err := range []error{stuck.Wait(), queued.Wait(), g.Err(), g.Do(t.Context()), g.Close(), g.Close(), g.Err()} {
		wantError(t, err, cause, "aborted by rank 0")
	}
	if err := good.Wait(); err != nil {
		t.Errorf("work that had succeeded now says %v", err)
	}
}

func TestCloseWaitsForPendingWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups, x := allsumtest.Groups(t, 2), []int{1}
		groups[0].Start(t.Context(), allsum.AllReduce(x, allsum.Sum))
		var closers sync.WaitGroup
		closers.Go(func() {
			if err := errors.Join(groups[0].Close(), expect(x, 3)); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(10 * time.Second)
		if err := groups[1].Do(t.Context(), allsum.AllReduce([]int{2}, allsum.Sum)); err != nil {
			t.Error(err)
		}
		closers.Wait() // rank 1 has not closed
	})
}

func TestAfterClose(t *testing.T) {
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		split, err := g.Split(t.Context(), 0, 0)
		if err != nil {
			return err
		}
		a, got := alloc[int](t, g, 5000), []int{0}
		a.Host()[4999] = 4
		if err := errors.Join(split.Do(t.Context(), allsum.AllReduce(a, allsum.Sum)), g.Close()); err != nil {
			return err
		}
		for _, closed := range []*allsum.Group{g, split} {
			closed.Abort(nil)
			_, allocErr := allsum.Alloc[int](closed, 1)
			_, splitErr := closed.Split(t.Context(), 0, 0)
			for _, err := range []error{closed.Err(), closed.Do(t.Context()), closed.Start(t.Context()).Wait(), allocErr, splitErr} {
				wantError(t, err, allsum.ErrClosed, "closed")
			}
		}
		return errors.Join(split.Close(), a.Slice(4999, 5000).CopyTo(got), expect(got, 8), a.Free())
	})
}

func TestAllocOnTheNilGroup(t *testing.T) {
	_, err := allsum.Alloc[int](nil, 1)
	wantError(t, err, allsum.ErrArgument, "the group is nil")
}

func TestSplit(t *testing.T) {
	onRealLinks(t, 6, func(t *testing.T, g *allsum.Group) error {
		ctx := t.Context()
		split, err := g.Split(ctx, []int{7, 0, 7, -1, 7, 0}[g.Rank()], []int{5, 0, -5, 0, 5, 0}[g.Rank()])
		if err != nil || g.Rank() == 3 && split == nil {
			return errors.Join(err, split.Close(), g.Do(ctx, allsum.Barrier()))
		}
		want := [][]int{{2, 0, 4}, {1, 5}}[g.Rank()%2]
		members := make([]int, split.Size())
		beside := g.Start(ctx, allsum.Barrier())
		err = errors.Join(split.Do(ctx, allsum.AllGather(members, []int{g.Rank()})), beside.Wait(), expect(members, want...),
			expect([]int{split.Rank(), split.LocalRank(), g.LocalRank(), split.Host(1), split.Host(3)},
				slices.Index(want, g.Rank()), slices.Index(want, g.Rank()), g.Rank(), 0, -1))
		if err != nil {
			return err
		}
		// A group outlives the one that it was split from.
		inner, err := split.Split(ctx, min(split.Rank(), 1), 0)
		if err != nil {
			return err
		}
		count := []int{1}
		return errors.Join(split.Close(), inner.Do(ctx, allsum.AllReduce(count, allsum.Sum)), expect(count, inner.Size()))
	})
}

// resources counts what a process could leak.
func resources() string {
	descriptors, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	return fmt.Sprintf("%d descriptors, %d goroutines, %d mappings", len(descriptors), runtime.NumGoroutine(), strings.Count(string(maps), "memfd:allsum"))
}

func rejoin(ctx context.Context, cfg allsum.Config, _ []string) error {
	once := jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		split, err := g.Split(ctx, g.Rank()%2, 0)
		if err != nil {
			return err
		}
		a, err := allsum.Alloc[float32](g, 100_000)
		if err != nil {
			return err
		}
		ring := []allsum.Call{allsum.Send([]int{1}, (g.Rank()+1)%3), allsum.Recv([]int{0}, (g.Rank()+2)%3)}
		return errors.Join(g.Start(ctx, ring...).Wait(), split.Do(ctx, allsum.AllReduce(a, allsum.Sum)), g.Do(ctx, allsum.Broadcast(a, 2)), a.Free())
	})
	// The runtime opens descriptors of its own for the first socket.
	if ln, err := net.Listen("tcp", "127.0.0.1:0"); err != nil || ln.Close() != nil {
		return errors.New("cannot listen")
	}
	before := resources()
	for range 5 { // on the same port each time
		if err := once(ctx, cfg, nil); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(20 * time.Second); resources() != before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("before: %s; after: %s", before, resources())
		}
	}
	return nil
}

func TestNothingIsLeftBehind(t *testing.T) {
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	for _, transport := range []string{"auto", "tcp"} {
		(&jobtest.Job{Program: "rejoin", Size: 3, Env: []string{"ALLSUM_TRANSPORT=" + transport}}).Run(t)
	}
}

func TestCountsAreReadWhenIssued(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	counts, dst := []int{1, 1}, make([]int, 8)
	groups[0].Start(t.Context(), allsum.Barrier())
	w := groups[0].Start(t.Context(), allsum.AllGatherV(dst[:2], []int{5}, counts))
	counts[0], counts[1] = 3, 3
	err := groups[1].Do(t.Context(), allsum.Barrier(), allsum.AllGatherV(make([]int, 2), []int{6}, []int{1, 1}))
	if err := errors.Join(err, w.Wait(), expect(dst, 5, 6, 0, 0, 0, 0, 0, 0)); err != nil {
		t.Error(err)
	}
}

func TestContextOfAWaitingCallCounts(t *testing.T) {
	for _, c := range []struct {
		kind    error
		culprit int
	}{{allsum.ErrTimeout, 1}, {context.Canceled, 0}} {
		synctest.Test(t, func(t *testing.T) {
			g := allsumtest.Groups(t, 2, func(cfg *allsum.Config) { cfg.Timeout = -1 })[0]
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if c.culprit == 0 {
				time.AfterFunc(5*time.Second, cancel)
			}
			g.Start(t.Context(), allsum.Barrier())
			err := g.Do(ctx, allsum.Barrier())
			if e, ok := errors.AsType[*allsum.Error](err); !ok || !errors.Is(err, c.kind) || !slices.Equal(e.Culprits, []int{c.culprit}) {
				t.Errorf("got %v, want %v blamed on rank %d", err, c.kind, c.culprit)
			}
		})
	}
}

type faultyContext struct{ context.Context }

func (faultyContext) Err() error { panic("faulty") }

func TestPanicInACallDoesNotHangClose(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	defer func() {
		if recover() == nil {
			t.Error("the panic was lost")
		}
	}()
	defer g.Close()
	_ = g.Do(faultyContext{t.Context()}, allsum.Barrier())
}

func TestLongCauseIsCutForThePeers(t *testing.T) {
	groups, cause := allsumtest.Groups(t, 2), errors.New(strings.Repeat("\x01", 20<<20))
	groups[0].Abort(cause)
	if err := groups[1].Do(t.Context(), allsum.Barrier()); !errors.Is(err, allsum.ErrAborted) || len(err.Error()) > 5000 {
		t.Errorf("got %.200v", err)
	}
	if !errors.Is(groups[0].Err(), cause) {
		t.Error("the rank that aborted lost its cause")
	}
}

func TestCallSitesAreTheCallersLines(t *testing.T) {
	for name, issue := range map[string]func(g *allsum.Group) (site string, err error){
		"Do":    func(g *allsum.Group) (string, error) { return here(), g.Do(t.Context(), allsum.Barrier()) },
		"Start": func(g *allsum.Group) (string, error) { return here(), g.Start(t.Context(), allsum.Barrier()).Wait() },
	} {
		groups := allsumtest.Groups(t, 2, func(cfg *allsum.Config) { cfg.CallSites = true })
		other := groups[1].Start(t.Context(), allsum.AllReduce([]int{1}, allsum.Sum))
		if site, err := issue(groups[0]); !errors.Is(err, allsum.ErrMismatch) || !strings.Contains(err.Error(), site) {
			t.Errorf("%s = %v, want a mismatch at %s", name, err, site)
		}
		_ = other.Wait() // it has the same verdict
	}
}

// here returns the end of the file's name and the line of its caller.
func here() string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprintf("/lifetime_test.go:%d", line)
}
