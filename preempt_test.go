package allsum_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

// halfCopied reads dst during a copy, and so races with it on purpose.
//
//go:norace
func halfCopied(dst []byte) bool { return dst[0] != dst[len(dst)-1] }

// A step that cannot be preempted holds up a garbage collection, and with that the monitor.
// With one processor, another goroutine sees a copy half done only if that was preempted.
func TestLongCopiesCanBePreempted(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const size = 32 << 20
	g := allsumtest.Groups(t, 1)[0]
	from, to := alloc[byte](t, g, size), alloc[byte](t, g, size)
	src, dst := from.Host(), to.Host()
	for name, run := range map[string]func() error{
		"CopyFrom":        func() error { return to.CopyFrom(src) },
		"CopyTo":          func() error { return from.CopyTo(dst) },
		"AllReduceInto":   func() error { return g.Do(t.Context(), allsum.AllReduceInto(dst, src, allsum.Sum)) },
		"AllToAll":        func() error { return g.Do(t.Context(), allsum.AllToAll(dst, src)) },
		"Send to oneself": func() error { return g.Do(t.Context(), allsum.Send(src, 0), allsum.Recv(dst, 0)) },
	} {
		var seen, done atomic.Bool
		var observer sync.WaitGroup
		observer.Go(func() {
			for !done.Load() && !halfCopied(dst) {
				runtime.Gosched()
			}
			seen.Store(!done.Load())
		})
		for round := 0; round < 1000 && !seen.Load(); round++ {
			src[0]++
			src[size-1]++
			if err := run(); err != nil {
				t.Error(err)
			}
		}
		done.Store(true)
		observer.Wait()
		if !seen.Load() {
			t.Errorf("%s was never preempted", name)
		}
	}
}
