package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Stream is a coll.StreamBackend: a communicator whose calls go straight onto a stream.
//
// It blocks frees on the device from a launch to the next wait. So memory that the
// user frees meanwhile stays valid, and a launch need not keep track of its buffers.
type Stream struct {
	ncclBackend
	verdict   func() error
	abortOnce sync.Once
	stop      chan struct{} // ends watch

	used  map[pattern]bool // by an earlier launch or capture
	sizes shapeSet         // the signatures of those calls, unless their counts differ from rank to rank

	// These hold from Plan to Launch.
	compare  []coll.LaunchedCall
	patterns []pattern // those that the launch is the first to use
	connects bool      // the launch may need new connections
	replay   *Graph    // if not nil, it is launched, and not the plan

	// busy is held to use the stream or the communicator, and to end them.
	// The comparison of calls does not need it.
	busy    sync.Mutex
	capture *Graph // the graph that is being captured, or nil
	graphs  []*Graph

	freedMu sync.Mutex
	freed   []registration // by the user, and perhaps still in use
}

// A pattern is the links that a collective made of sends and receives can use. Which of them
// a call does use depends on its counts, and a rank may not know the counts of others. So the
// first call connects them all, and no rank has to connect later while its peers go on.
// If that call is captured, it connects only its own links, and the two ends of any other connect it when they need it.
type pattern struct {
	kind coll.Kind
	root int
}

// ConnectStream is Connect for calls on a given stream, which always use NCCL.
func (d *Device) ConnectStream(w coll.Watchdog, group coll.GroupInfo, on driver.Stream) (*Stream, error) {
	ranks, err := d.exchangeRankInfo(&group)
	if err != nil {
		return nil, err
	}
	s := &Stream{verdict: group.Verdict, stop: make(chan struct{}), used: map[pattern]bool{}}
	if err := s.connect(w, d, &group, ranks, &on); err != nil {
		return nil, err
	}
	go s.watch(group.Fail)
	return s, nil
}

// watch reports NCCL's asynchronous errors, and aborts the communicator once there is a
// verdict. The user may be waiting for the stream inside the driver, and not see either.
func (s *Stream) watch(fail func(error)) {
	tick := time.NewTicker(5 * pollInterval)
	defer tick.Stop()
	for s.verdict() == nil {
		select {
		case <-s.stop:
			return
		case <-tick.C:
		}
		if err := s.dev.runBound(s.commErr); err != nil {
			s.awaitMismatch()
			fail(err)
		}
	}
	s.abortComm()
}

// mismatchTimeout is how long an error of NCCL's waits for the comparison to explain it.
const mismatchTimeout = time.Second

// awaitMismatch waits for a verdict, for a while. NCCL fails on a rank that is sent more than
// it expects. If that rank reported the error before the calls were compared, it would be blamed.
func (s *Stream) awaitMismatch() {
	for began := time.Now(); s.verdict() == nil && time.Since(began) < mismatchTimeout; {
		time.Sleep(pollInterval)
	}
}

// Plan makes one launch of the sends and receives, and one of the collectives.
func (s *Stream) Plan(calls []coll.Call) (compare []coll.LaunchedCall, when coll.CompareTime, err error) {
	if s.replay != nil {
		return s.replay.compare, coll.CompareLater, nil
	}
	s.plan.reset()
	s.compare = s.compare[:0]
	s.patterns = s.patterns[:0]
	for i := range calls {
		c := &calls[i]
		if !c.OnGPU {
			return nil, 0, fmt.Errorf("%v is not on the GPU, and so cannot go on a stream", c.Signature)
		}
		if isP2P(c) {
			s.compare = append(s.compare, coll.LaunchedCall{Signature: c.Signature})
		}
		if p := (pattern{c.Kind, c.Root}); madeOfMessages(c.Kind) && !s.used[p] {
			s.patterns = append(s.patterns, p)
		}
	}
	p2p := len(s.compare)
	if p2p > 0 {
		s.plan.addP2P(calls)
		s.plan.endLaunch()
	}
	// A graph would repeat the empty messages, and could meet a peer's launch that has none.
	s.plan.keepEmpty = len(s.patterns) > 0 && s.capture == nil
	if err := s.planCollectives(calls, len(calls)-p2p); err != nil {
		return nil, 0, err
	}
	if s.capture != nil {
		s.capture.add(calls, s.compare)
	}
	isNew := len(s.patterns) > 0 || !s.connected.hasShapes(&s.plan) // the same on all ranks
	s.connects = isNew || !s.connected.hasLinks(&s.plan)
	newSizes := s.addSizes(calls)
	// As in execute, collectives that may need connections are compared before their
	// launch, unless that would hold up sends.
	switch {
	case !isNew && !newSizes:
		return s.compare, coll.CompareLater, nil
	case p2p > 0:
		return s.compare, coll.CompareNow, nil
	}
	return s.compare, coll.CompareFirst, nil
}

// addSizes notes the calls that are made of messages, and whose counts all ranks know. It reports whether
// one is new. That is compared before its launch, so that a wrong count does not fail on its receiver in NCCL.
func (s *Stream) addSizes(calls []coll.Call) (isNew bool) {
	for i := range calls {
		if c := &calls[i]; madeOfMessages(c.Kind) && c.Kind != coll.AllToAllV {
			signature := c.Chain(0)
			isNew = isNew || !s.sizes.has(signature)
			s.sizes.add(signature)
		}
	}
	return isNew
}

// maxFusedOnStream bounds the collectives in a launch, and so the search for overlaps.
const maxFusedOnStream = 1024

// planCollectives makes one launch of the n collectives among calls.
func (s *Stream) planCollectives(calls []coll.Call, n int) error {
	if n > maxFusedOnStream {
		return fmt.Errorf("%d collectives are over the limit of %d for one launch", n, maxFusedOnStream)
	}
	for i := range calls {
		c := &calls[i]
		if isP2P(c) {
			continue
		}
		for j := range i {
			if o := &calls[j]; conflict(c, o) {
				return fmt.Errorf("%v and %v share a launch, and one writes memory that the other uses", o.Signature, c.Signature)
			}
		}
		s.plan.addCollective(c)
		s.compare = append(s.compare, coll.LaunchedCall{Signature: c.Signature})
		last := &s.compare[len(s.compare)-1]
		if n > 1 {
			last.Fused = int32(n)
		}
		if c.Kind == coll.AllToAllV {
			last.Counts = &[2][]int{slices.Clone(c.Counts), slices.Clone(c.SrcCounts)}
		}
	}
	s.plan.endLaunch()
	return nil
}

// Launch carries out the last Plan.
func (s *Stream) Launch(w coll.Watchdog) error {
	err := s.launchPlan(w)
	if err != nil && errors.Is(err, coll.ErrNCCL) { // a launch also returns the errors of earlier ones
		s.awaitMismatch()
	}
	return err
}

func (s *Stream) launchPlan(w coll.Watchdog) error {
	defer s.unlock()
	switch err := s.lock(); {
	case err != nil:
		return err
	case s.replay != nil:
		return s.dev.GPU.LaunchGraph(s.replay.exec, s.stream)
	case !s.connects:
		return s.launch(s.comm.Launch)
	}
	s.startTask(func() error { return s.launch(s.comm.Connect) })
	if err := s.awaitTask(w); err != nil {
		return err
	}
	s.connected.add(&s.plan)
	for _, p := range s.patterns {
		s.used[p] = true
	}
	return nil
}

// lock lets this thread add to the stream. The caller must unlock, also after an error.
func (s *Stream) lock() error {
	s.busy.Lock()
	runtime.LockOSThread()
	if err := s.usable(); err != nil {
		return err
	}
	s.blockFrees()
	if err := s.dev.GPU.Bind(); err != nil {
		return err
	}
	if s.capture != nil {
		return nil // a graph cannot wait for work outside it
	}
	return s.orderAfterKernels()
}

func (s *Stream) unlock() {
	runtime.UnlockOSThread()
	s.busy.Unlock()
}

// enqueue runs f, which adds to the stream.
func (s *Stream) enqueue(f func() error) error {
	defer s.unlock()
	if err := s.lock(); err != nil {
		return err
	}
	return f()
}

func (s *Stream) usable() error {
	if !s.detached && !s.aborted.Load() {
		return nil
	}
	if err := s.verdict(); err != nil {
		return err
	}
	return coll.ErrClosed
}

// LaunchKernel is Device.Launch on this stream.
func (s *Stream) LaunchKernel(k driver.Kernel, grid driver.Grid, args []Arg) error {
	return s.dev.withParams(k, args, func(params []byte) error {
		return s.enqueue(func() error {
			if s.capture != nil {
				for i := range args {
					s.capture.retain(args[i].Buf.Block)
				}
			}
			return s.dev.GPU.Launch(k, grid, params, s.stream)
		})
	})
}

// Record puts an event on the stream.
func (s *Stream) Record(e driver.Event) error {
	return s.enqueue(func() error { return s.dev.GPU.Record(e, s.stream) })
}

// Await makes the stream wait for an event.
func (s *Stream) Await(e driver.Event) error {
	return s.enqueue(func() error { return s.dev.GPU.Await(s.stream, e) })
}

// Run compares calls with the peers' or, given none, waits for the stream.
func (s *Stream) Run(w coll.Watchdog, calls []coll.Call) error {
	if len(calls) > 0 {
		return compareLaunched(w, s.host, s.plan.rank, calls)
	}
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.wait(w)
}

func (s *Stream) wait(w coll.Watchdog) error {
	if err := s.usable(); err != nil {
		return err
	}
	if err := s.awaitStream(w, s.commErr); err != nil {
		return err
	}
	s.allowFrees()
	return s.releaseFreed()
}

// Close waits for the stream, and frees the communicator.
func (s *Stream) Close(w coll.Watchdog) error {
	if err := s.host.Close(w); err != nil {
		return err
	}
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := s.wait(w); err != nil {
		return err
	}
	s.destroyGraphs()
	if err := s.closeGPU(w); err != nil {
		return err
	}
	close(s.stop)
	return s.releaseFreed()
}

// Abort ends the communicator's kernels, and frees it.
func (s *Stream) Abort() {
	s.host.Abort()
	s.abortComm()
}

func (s *Stream) abortComm() {
	s.abortOnce.Do(func() {
		// A launch blocks while the stream is full, and only an abort unblocks it. Such a
		// launch holds busy, and keeps frees blocked.
		force := time.AfterFunc(abortDelay+taskTimeout, func() {
			if comm := s.takeComm(); comm != nil {
				s.aborted.Store(true)
				_ = s.dev.doBound(comm.Abort) // the job already has its verdict
			}
		})
		s.busy.Lock()
		defer s.busy.Unlock()
		force.Stop()
		s.destroyGraphs()
		s.abortGPU()
		_ = s.releaseFreed()
	})
}

// A registration is memory that a communicator can use without a copy.
type registration struct{ addr, handle uintptr }

// Alloc returns zeroed memory from NCCL's allocator, registered with the communicator.
func (s *Stream) Alloc(size int) (*coll.Block, error) {
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := s.usable(); err != nil {
		return nil, err
	}
	var r registration
	var err error
	r.addr, err = s.dev.alloc(s.dev.Lib, size)
	if err == nil && size > 0 {
		err = s.dev.runBound(func() (err error) {
			r.handle, err = s.comm.Register(r.addr, size)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.dev.Free(r.addr))
	}
	free := func() error { return s.free(r) }
	return &coll.Block{Size: size, Device: s.dev, Addr: r.addr, ForStreams: true, Free: free}, nil
}

// free never waits: memory that the stream may still use is freed at its next wait.
func (s *Stream) free(r registration) error {
	s.freedMu.Lock()
	s.freed = append(s.freed, r)
	s.freedMu.Unlock()
	if !s.busy.TryLock() {
		return nil
	}
	defer s.busy.Unlock()
	if s.blocksFrees && !s.detached {
		return nil
	}
	return s.releaseFreed()
}

// releaseFreed deregisters and frees the memory that the user has freed.
func (s *Stream) releaseFreed() (err error) {
	s.freedMu.Lock()
	freed := s.freed
	s.freed = nil
	s.freedMu.Unlock()
	for _, r := range freed {
		if s.usable() == nil && r.handle != 0 {
			err = errors.Join(err, s.dev.runBound(func() error { return s.comm.Deregister(r.handle) }))
		}
		err = errors.Join(err, s.dev.Free(r.addr))
	}
	return err
}
