package allsum_test

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

func TestPostedCallsProgressWithoutWait(t *testing.T) {
	const n = 2 << 20 // more than any window
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		data := slices.Repeat([]int64{int64(g.Rank() + 1)}, n)
		// Rank 0 makes no call at all until rank 1 has both received and sent.
		if g.Rank() == 1 {
			err := cmp.Or(g.Do(t.Context(), allsum.Send(data, 0)), g.Do(t.Context(), allsum.Recv(data, 0)))
			return cmp.Or(err, g.Do(t.Context(), allsum.Barrier()), expect(data[n-1:], 1))
		}
		in := make([]int64, n)
		recv, send := g.Post(t.Context(), allsum.Recv(in, 1)), g.Post(t.Context(), allsum.Send(data, 1))
		return cmp.Or(g.Do(t.Context(), allsum.Barrier()), recv.Wait(), send.Wait(), expect(in[n-1:], 2))
	})
}

func TestStartedCallsDoNotHoldUpPostedOnes(t *testing.T) {
	allsumtest.Run(t, 2, func(g *allsum.Group) error {
		if g.Rank() == 1 {
			return cmp.Or(g.Do(t.Context(), allsum.Recv([]int{0}, 0)), g.Do(t.Context(), allsum.Barrier()))
		}
		barrier := g.Start(t.Context(), allsum.Barrier())
		return cmp.Or(g.Post(t.Context(), allsum.Send([]int{1}, 1)).Wait(), barrier.Wait())
	})
}

func TestUnwantedMessagesTakeBoundedMemory(t *testing.T) {
	const messages, size = 2000, 200 << 10 // 400 MiB
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		ctx, data := t.Context(), make([]byte, size)
		if g.Rank() == 0 {
			for range messages {
				g.Post(ctx, allsum.Send(data, 1).Tagged(1))
			}
			return g.Do(ctx, allsum.Send(data, 1).Tagged(2))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := g.Do(ctx, allsum.Recv(data, 0).Tagged(2))
		runtime.ReadMemStats(&after)
		if grown := after.TotalAlloc - before.TotalAlloc; grown > 32<<20 {
			t.Errorf("passing over the messages allocated %d bytes", grown)
		}
		for range messages {
			err = cmp.Or(err, g.Do(ctx, allsum.Recv(data, 0).Tagged(1)))
		}
		return err
	})
}

// In the first release, a send waited only until fewer than 256 earlier ones were unreceived.
func TestSendGoesAheadOnceEarlierOnesAreReceived(t *testing.T) {
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) (err error) {
		for i := range 300 {
			if g.Rank() == 0 {
				err = cmp.Or(err, g.Do(t.Context(), allsum.Send([]int{i}, 1)))
				continue
			}
			if i == 100 {
				err = cmp.Or(err, g.Do(t.Context(), allsum.Barrier()))
			}
			got := []int{-1}
			err = cmp.Or(err, g.Do(t.Context(), allsum.Recv(got, 0)), expect(got, i))
		}
		if g.Rank() == 0 {
			err = cmp.Or(err, g.Do(t.Context(), allsum.Barrier()))
		}
		return err
	})
}

// These fitted a pipe of the first release.
func TestAWindowOfSendsNeedsNoReceive(t *testing.T) {
	for messages, size := range map[int]int{256: 1016, 1: 256<<10 - 8} {
		allsumtest.Run(t, 2, func(g *allsum.Group) (err error) {
			data := make([]byte, size)
			for _, call := range []allsum.Call{allsum.Send(data, 1-g.Rank()), allsum.Recv(data, 1-g.Rank())} {
				for range messages {
					err = cmp.Or(err, g.Do(t.Context(), call))
				}
			}
			return err
		})
	}
}

func TestRecvFromAnyRankOutlivesSomeSenders(t *testing.T) {
	var firstHasLeft sync.Map // by the name of the test
	onRealLinks(t, 3, func(t *testing.T, g *allsum.Group) error {
		shared, _ := firstHasLeft.LoadOrStore(t.Name(), make(chan struct{}))
		left := shared.(chan struct{})
		switch g.Rank() {
		case 1:
			defer close(left)
			return cmp.Or(g.Do(t.Context(), allsum.Send([]int{1}, 0)), g.Close())
		case 2:
			<-left
			return g.Do(t.Context(), allsum.Send([]int{2}, 0))
		}
		got := make([]int, 2)
		first, second := g.Post(t.Context(), allsum.Recv(got[:1], allsum.AnyRank)), g.Post(t.Context(), allsum.Recv(got[1:], allsum.AnyRank))
		return cmp.Or(expect([]int{first.Source(), second.Source()}, 1, 2), expect(got, 1, 2))
	})
}

func TestSourceCanBeAskedAtAnyLaterTime(t *testing.T) {
	allsumtest.Run(t, 3, func(g *allsum.Group) error {
		ctx, data := t.Context(), []int{0}
		var works []allsum.Work
		var want []int
		for i := range 50 {
			sender := 1 + i%2
			if g.Rank() == sender {
				g.Post(ctx, allsum.Send(data, 0).Tagged(i))
			} else if g.Rank() == 0 {
				issue := []func(allsum.Call) allsum.Work{
					func(c allsum.Call) allsum.Work { return g.Post(ctx, c) },
					func(c allsum.Call) allsum.Work { return g.Start(ctx, c) },
				}[i/2%2]
				w := issue(allsum.Recv(data, []int{allsum.AnyRank, sender}[i/4%2]).Tagged(i))
				works, want = append(works, w), append(want, sender)
				<-w.Done()
			}
		}
		works, want = append(works, g.Post(ctx), g.Post(ctx, allsum.Recv(data, 9)), allsum.Work{}), append(want, -1, -1, -1)
		var got []int
		for _, w := range works {
			got = append(got, w.Source())
		}
		return expect(got, want...)
	})
}

func TestManyGoroutinesPostAndWait(t *testing.T) {
	onRealLinks(t, 2, func(t *testing.T, g *allsum.Group) error {
		errs := make([]error, 20)
		var all sync.WaitGroup
		for tag := range errs {
			all.Go(func() {
				in, out := make([]int, 1+tag*3000), make([]int, 1+tag*3000)
				for i := range 20 {
					out[len(out)-1] = tag + i
					w := g.Post(t.Context(), allsum.Recv(in, 1-g.Rank()).Tagged(tag), allsum.Send(out, 1-g.Rank()).Tagged(tag))
					errs[tag] = cmp.Or(errs[tag], w.Wait(), expect(in[len(in)-1:], tag+i))
				}
			})
		}
		err := g.Do(t.Context(), allsum.Barrier())
		all.Wait()
		return cmp.Or(err, errors.Join(errs...))
	})
}

func TestTimeoutOfAPostedCallBeginsWithTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := allsumtest.Groups(t, 2, func(cfg *allsum.Config) { cfg.Timeout = time.Second })[0]
		w := g.Post(t.Context(), allsum.Recv([]int{0}, 1))
		time.Sleep(10 * time.Second)
		began := time.Now()
		if err := g.Err(); err != nil {
			t.Fatal(err)
		}
		err := w.Wait()
		if took := time.Since(began); !errors.Is(err, allsum.ErrTimeout) || took < time.Second || took > 2*time.Second {
			t.Errorf("after %v, Wait = %v", took, err)
		}
	})
}

func TestPostedArrayCannotBeFreed(t *testing.T) {
	allsumtest.Run(t, 1, func(g *allsum.Group) error {
		a := alloc[int32](t, g, 1)
		w := g.Post(t.Context(), allsum.Recv(a, 0))
		if err := a.Free(); !errors.Is(err, allsum.ErrArgument) {
			return fmt.Errorf("while it is posted, Free = %w", err)
		}
		return cmp.Or(g.Do(t.Context(), allsum.Send([]int32{7}, 0)), w.Wait(), expect(a.Host(), 7), a.Free())
	})
}

func TestBadMessagesAreRefused(t *testing.T) {
	g, ctx, data := allsumtest.Groups(t, 1)[0], t.Context(), []int{0}
	for want, err := range map[string]error{
		"tag -1 is not from 0":    g.Do(ctx, allsum.Send(data, 0).Tagged(-1)),
		"tag 2147483648 is not":   g.Post(ctx, allsum.Recv(data, 0).Tagged(1<<31)).Wait(),
		"no send or recv":         g.Do(ctx, allsum.AllReduce(data, allsum.Sum).Tagged(1)),
		"only a recv can have":    g.Do(ctx, allsum.Send(data, allsum.AnyRank)),
		"there is no rank -1":     g.Do(ctx, allsum.Recv(data, -1)),
		"only sends and receives": g.Post(ctx, allsum.Barrier()).Wait(),
		"no like recv":            g.Do(ctx, allsum.Send(data, 0).Tagged(1), allsum.Recv([]int{0}, 0).Tagged(2)),
		"one writes memory":       g.Post(ctx, allsum.Send(data, 0), allsum.Recv(data, 0)).Wait(),
	} {
		if !errors.Is(err, allsum.ErrArgument) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a bad argument with %q", err, want)
		}
	}
	if err := g.Close(); err != nil {
		t.Error(err)
	}
	if err := g.Post(ctx, allsum.Recv(data, 0)).Wait(); !errors.Is(err, allsum.ErrClosed) {
		t.Errorf("after Close, Post = %v", err)
	}
}

func TestVerdictComesBeforeARefusedSendToSelf(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	g.Abort(nil)
	g.Post(t.Context(), allsum.Recv([]int{0}, 0))
	if err := g.Do(t.Context(), allsum.Send([]int{1}, 0)); !errors.Is(err, allsum.ErrAborted) {
		t.Errorf("Do = %v, want the verdict", err)
	}
}

func TestClosedSplitCanAbortTheJob(t *testing.T) {
	g := allsumtest.Groups(t, 1)[0]
	split, err := g.Split(t.Context(), 0, 0)
	if err := cmp.Or(err, split.Close()); err != nil {
		t.Fatal(err)
	}
	split.Abort(errors.New("too late"))
	if err := g.Err(); !errors.Is(err, allsum.ErrAborted) {
		t.Errorf("the job's error is %v", err)
	}
}

func TestNilGroupDoesNotPanic(t *testing.T) {
	var g *allsum.Group
	g.Abort(errors.New("nothing"))
	_, splitErr := g.Split(t.Context(), 0, 0)
	for i, err := range []error{g.Err(), g.Do(t.Context()), g.Start(t.Context()).Wait(), g.Post(t.Context()).Wait(), splitErr} {
		if !errors.Is(err, allsum.ErrArgument) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if g.Rank() != -1 || g.LocalRank() != -1 || g.Size() != 0 || g.Host(0) != -1 || g.Transports() != nil || g.Close() != nil {
		t.Error("the nil group has ranks")
	}
}

// The time for each call must not grow with their number.
func BenchmarkManyCalls(b *testing.B) {
	for _, n := range []int{4000, 40_000} {
		data := make([]int32, 2*n)
		perCall := func(b *testing.B) { b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/call") }
		b.Run(fmt.Sprint("Done of starts/", n), func(b *testing.B) {
			groups := allsumtest.Groups(b, 2)
			for b.Loop() {
				groups[0].Start(b.Context(), allsum.Barrier()) // holds up the rest
				var last <-chan struct{}
				for range n {
					last = groups[0].Start(b.Context()).Done()
				}
				groups[1].Start(b.Context(), allsum.Barrier())
				<-last
			}
			perCall(b)
		})
		b.Run(fmt.Sprint("pairs in one Do/", n), func(b *testing.B) {
			groups := allsumtest.Groups(b, 2)
			var calls [2][]allsum.Call
			for i := range 2 * n {
				rank := i % 2
				calls[rank] = append(calls[rank], allsum.Send([]int32{1}, 1-rank), allsum.Recv(data[i:i+1], 1-rank))
			}
			for b.Loop() {
				w := groups[1].Start(b.Context(), calls[1]...)
				if err := cmp.Or(groups[0].Do(b.Context(), calls[0]...), w.Wait(), expect(data[2*n-1:], 1)); err != nil {
					b.Fatal(err)
				}
			}
			perCall(b)
		})
	}
}
