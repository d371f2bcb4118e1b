package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/fence"
)

// CompareAfter is how long launched calls wait for more, to be compared together.
// Tests raise it, so that a rank that waits for a peer's timer hangs.
var CompareAfter = 20 * time.Millisecond

const (
	// compareAt is the length at which a backlog is compared without waiting for more.
	compareAt = 1024
	// maxBacklog is the length at which a rank waits for the comparison of earlier calls.
	// Launching so many calls takes longer than CompareAfter, so the peers' timers have fired by then.
	maxBacklog = 16 * compareAt
)

// A Stream launches calls on a GPU's stream at once. They go into a backlog, which
// is recorded and compared with the peers' calls some time later, on another goroutine.
//
// Backlogs begin and end at different calls on different ranks. So Enqueue never waits for
// the comparison of its own calls, unless the backend says that all ranks compare them now.
type Stream struct {
	communicator
	launcher       coll.StreamBackend // the communicator's backend
	launchWatchdog watchdog           // guarded by issuing

	backlogMu fence.Lock
	backlog   []coll.LaunchedCall
	timer     *time.Timer   // starts the comparison of a backlog that is not empty
	emptied   chan struct{} // compare signals here when it takes the backlog

	// comparing is held to call run or fail, and guards what follows. It is taken
	// before backlogMu.
	comparing    sync.Mutex
	spareBacklog []coll.LaunchedCall
	compared     []coll.Call // zero between comparisons
}

// A StreamConnector is coll.Device.Connect for a Stream.
type StreamConnector func(coll.Device, coll.Watchdog, coll.GroupInfo) (coll.StreamBackend, error)

// NewStream is a collective that returns a Stream of the group's ranks.
func (g *Group) NewStream(ctx context.Context, connect StreamConnector) (*Stream, error) {
	if err := g.lockIssuing(ctx); err != nil {
		return nil, err
	}
	defer g.issuing.Unlock()
	if g.job.device == nil {
		return nil, g.job.argumentError("", errors.New("the group has no GPU, and so no stream"))
	}
	s := &Stream{emptied: make(chan struct{}, 1)}
	s.drain = func() { _ = s.compare(context.Background()) } // any error is the verdict, which later calls return
	s.allowStreamMemory = true
	s.launchWatchdog = watchdog{comm: &s.communicator, ctx: background}
	s.timer = time.AfterFunc(time.Hour, s.drain)
	s.timer.Stop()
	connectGPU := func(device coll.Device, w coll.Watchdog, group coll.GroupInfo) (_ coll.Backend, err error) {
		s.launcher, err = connect(device, w, group)
		return s.launcher, err
	}
	if err := g.split(ctx, &s.communicator, 0, 0, connectGPU); err != nil {
		return nil, err
	}
	return s, nil
}

// Alloc returns an Array of n zeros, in memory that is registered with NCCL.
func (s *Stream) Alloc(typ elem.Type, n int) (*Array, error) {
	alloc := func(size int) (*coll.Block, unsafe.Pointer, error) {
		block, err := s.launcher.Alloc(size)
		return block, nil, err
	}
	return s.job.newArray(alloc, typ, n)
}

// Enqueue checks calls, and launches them together.
func (s *Stream) Enqueue(calls []Call) error {
	ctx := context.Background()
	if err := s.lockIssuing(ctx); err != nil {
		return err
	}
	defer s.issuing.Unlock()
	if f := s.job.monitor.Verdict(); f != nil {
		return s.job.verdictError(f)
	}
	if err := s.prepare(&s.batch, calls); err != nil {
		return err
	}
	defer release(s.batch.calls)

	launched, when, err := s.launcher.Plan(s.batch.calls)
	if err != nil {
		return s.job.argumentError("", err)
	}
	backlog := s.addToBacklog(launched)
	switch {
	case when == coll.CompareFirst:
		if err := s.compare(ctx); err != nil {
			return err
		}
	case when == coll.CompareNow || backlog >= compareAt:
		s.startComparing()
	}
	if err := s.launcher.Launch(&s.launchWatchdog); err != nil {
		s.report(err) // which ends any comparison that holds the lock
		s.comparing.Lock()
		defer s.comparing.Unlock()
		return s.fail(ctx, err)
	}
	if backlog >= maxBacklog {
		return s.awaitRoom()
	}
	return nil
}

// Sync compares the backlog with the peers' calls, and waits for the GPU's stream.
func (s *Stream) Sync(ctx context.Context) error {
	if err := s.lockIssuing(ctx); err != nil {
		return err
	}
	defer s.issuing.Unlock()
	if err := s.compare(ctx); err != nil {
		return err
	}
	s.comparing.Lock() // the backlog stays empty, so nobody holds this for long
	defer s.comparing.Unlock()
	return s.run(ctx, nil) // see coll.StreamBackend
}

// addToBacklog returns the backlog's new length.
func (s *Stream) addToBacklog(calls []coll.LaunchedCall) int {
	s.backlogMu.Lock()
	if len(s.backlog) == 0 {
		s.timer.Reset(CompareAfter)
	}
	s.backlog = append(s.backlog, calls...)
	n := len(s.backlog)
	s.backlogMu.Unlock()
	return n
}

// startComparing does now what the timer would do later, unless it has been done.
func (s *Stream) startComparing() {
	if s.timer.Stop() {
		go s.drain()
	}
}

// awaitRoom waits until the backlog is no longer full. The goroutine that will empty it
// has started, and waits only for the comparison before, which has a timeout.
func (s *Stream) awaitRoom() error {
	for s.backlogIsFull() {
		<-s.emptied
	}
	if f := s.job.monitor.Verdict(); f != nil {
		return s.job.verdictError(f)
	}
	return nil
}

func (s *Stream) backlogIsFull() bool {
	s.backlogMu.Lock()
	defer s.backlogMu.Unlock()
	return len(s.backlog) >= maxBacklog
}

// compare empties the backlog, and compares its calls with the peers'. It first waits
// for a comparison that is under way, and ends that if ctx ends.
func (s *Stream) compare(ctx context.Context) error {
	if !s.comparing.TryLock() {
		stop := s.watchQueued(ctx)
		s.comparing.Lock()
		stop()
	}
	defer s.comparing.Unlock()

	s.backlogMu.Lock()
	launched := s.backlog
	s.backlog = s.spareBacklog[:0]
	s.timer.Stop()
	s.backlogMu.Unlock()
	select {
	case s.emptied <- struct{}{}:
	default:
	}
	s.spareBacklog = launched
	if len(launched) == 0 {
		return nil
	}
	s.compared = slices.Grow(s.compared[:0], len(launched))[:len(launched)]
	for i := range launched {
		launched[i].Load(&s.compared[i])
	}
	return s.run(ctx, s.compared)
}
