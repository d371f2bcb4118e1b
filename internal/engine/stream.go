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

const (
	// compareAfter is how long launched calls wait for more, to be compared together.
	compareAfter = 20 * time.Millisecond
	// maxBacklog is how many calls a rank launches before it waits for its peers.
	maxBacklog = 1024
)

// A Stream launches calls on a GPU's stream at once. They go into a backlog, which
// is recorded and compared with the peers' calls some time later.
type Stream struct {
	communicator
	launcher       coll.StreamBackend // the communicator's backend
	launchWatchdog watchdog           // guarded by issuing

	backlogMu fence.Lock
	backlog   []coll.LaunchedCall
	timer     *time.Timer // runs while the backlog is not empty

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
	s := new(Stream)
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

	launched, compareFirst, err := s.launcher.Plan(s.batch.calls)
	if err != nil {
		return s.job.argumentError("", err)
	}
	backlog := s.addToBacklog(launched)
	if compareFirst {
		if err := s.compare(ctx); err != nil {
			return err
		}
	}
	if err := s.launcher.Launch(&s.launchWatchdog); err != nil {
		s.report(err) // which ends any comparison that holds the lock
		s.comparing.Lock()
		defer s.comparing.Unlock()
		return s.fail(ctx, err)
	}
	if backlog >= maxBacklog {
		return s.compare(ctx)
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
		s.timer.Reset(compareAfter)
	}
	s.backlog = append(s.backlog, calls...)
	n := len(s.backlog)
	s.backlogMu.Unlock()
	return n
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
