package gpu

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// A wait for the stream spins, then yields, then sleeps.
	spinFor  = 100 * time.Microsecond
	yieldFor = 2 * time.Millisecond
	// pollInterval is how often a long wait checks for errors.
	pollInterval = 10 * time.Millisecond
	// abortTimeout is how long Abort waits for kernels to end.
	abortTimeout = 2 * time.Second
)

// A worker is what all GPU backends have in common: a group's stream, and the ways to
// wait for it.
//
// The caller's thread calls only functions that return promptly. Whatever can wait for
// a peer runs as a task on another thread, so that the caller can stop waiting for it.
// There is at most one task at a time.
type worker struct {
	dev        *Device
	host       coll.Backend // the group's CPU backend
	plan       plan         // of the calls in progress
	stream     driver.Stream
	userStream bool   // the stream is the caller's, and outlives the worker
	launches   uint64 // how many of the device's kernels the stream is ordered after

	task        chan error  // the result of the task not yet awaited; nil if there is none
	blocksFrees bool        // the worker holds the read lock of the device's freeLock
	detached    bool        // the group has been closed or aborted
	aborted     atomic.Bool // tells the task to stop
}

// attach counts a group on the device, which works on a given stream or, for nil, a new one.
func (k *worker) attach(d *Device, group *coll.GroupInfo, s *driver.Stream) error {
	k.dev = d
	k.host = group.Host
	k.plan = plan{rank: group.Rank, size: group.Size}
	k.userStream = s != nil
	return d.runIfOpen(func() (err error) {
		if k.userStream {
			k.stream = *s
		} else {
			k.stream, err = d.GPU.NewStream()
		}
		if err == nil {
			d.addGroups(1)
		}
		return err
	})
}

// detach undoes attach, once the stream is done.
func (k *worker) detach() error {
	k.detached = true
	defer k.dev.addGroups(-1)
	return k.destroyStream()
}

func (k *worker) destroyStream() error {
	if k.userStream {
		return nil
	}
	return k.dev.runBound(func() error { return k.dev.GPU.DestroyStream(k.stream) })
}

// detachAfterFailure undoes attach while work may still be on the stream. It waits only
// until tearDown closes streamDone, and at most abortTimeout. The rest goes on in the
// background, with frees blocked. So the verdict is not delayed, and the process can exit.
func (k *worker) detachAfterFailure(tearDown func(streamDone chan<- struct{})) {
	k.detached = true
	k.aborted.Store(true)
	k.blockFrees()
	defer k.dev.addGroups(-1)
	streamDone := make(chan struct{})
	k.dev.freeLock.aborts.Add(1)
	go func() {
		defer k.dev.freeLock.aborts.Add(-1)
		defer k.dev.freeLock.RUnlock()
		tearDown(streamDone)
		_ = k.destroyStream() // the job already has its verdict
	}()
	select {
	case <-streamDone:
	case <-time.After(abortTimeout):
	}
}

// blockFrees keeps the GPU's memory from being freed or unmapped, until allowFrees.
func (k *worker) blockFrees() {
	if !k.blocksFrees {
		k.dev.freeLock.RLock()
		k.blocksFrees = true
	}
}

func (k *worker) allowFrees() {
	if k.blocksFrees {
		k.blocksFrees = false
		k.dev.freeLock.RUnlock()
	}
}

// driverMayBlock reports whether the caller's thread must stay out of the driver while a kernel
// waits for peers. It could be held there, and then would not abort that kernel.
func (k *worker) driverMayBlock() bool { return k.dev.freeLock.aborts.Load() > 0 }

// orderAfterKernels makes the stream wait for the kernels on the device's default stream.
func (k *worker) orderAfterKernels() error {
	launches := k.dev.launches.Load()
	if launches == k.launches {
		return nil
	}
	k.launches = launches
	return k.dev.GPU.AwaitStream(k.stream, k.dev.stream)
}

func (k *worker) launchCopies(copies []localCopy) error {
	for _, c := range copies {
		if err := k.dev.GPU.Copy(c.dst, c.src, c.size, k.stream); err != nil {
			return err
		}
	}
	return nil
}

// startTask runs f as the task, on a thread of its own that is bound to the GPU.
func (k *worker) startTask(f func() error) {
	task := make(chan error, 1)
	k.task = task
	go func() { task <- k.dev.runBound(f) }()
}

// awaitTask returns the task's result. If w, or any of the checks, fails first,
// it returns that error, and Abort deals with the task.
func (k *worker) awaitTask(w coll.Watchdog, checks ...func() error) error {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for {
		select {
		case err := <-k.task:
			k.task = nil
			return err
		case <-tick.C:
		}
		k.dev.flushLog()
		if err := firstError(w, checks); err != nil {
			return err
		}
	}
}

// awaitStream waits until the stream is done, or w or one of the checks fails.
func (k *worker) awaitStream(w coll.Watchdog, checks ...func() error) error {
	var done bool
	began := time.Now()
	err := k.dev.runBound(func() (err error) {
		for !k.driverMayBlock() {
			done, err = k.dev.GPU.Done(k.stream)
			if done || err != nil {
				return err
			}
			switch waited := time.Since(began); {
			case waited > yieldFor:
				return nil
			case waited > spinFor:
				spin.Yield()
			}
		}
		return nil
	})
	if err == nil && !done {
		// Even a query can block, on a lock that the driver holds for another
		// thread until this very stream is done. So a long wait is a task too.
		k.startTask(func() error { return k.sleepUntilDone(began, k.aborted.Load) })
		err = k.awaitTask(w, checks...)
	}
	if err != nil {
		return err
	}
	// An aborted kernel runs to its end, and feeds wrong data to its peers' kernels.
	// So a finished stream means success only if no rank has had a reason to abort.
	return firstError(w, checks)
}

func firstError(w coll.Watchdog, checks []func() error) error {
	err := w.Err()
	for i := 0; err == nil && i < len(checks); i++ {
		err = checks[i]()
	}
	return err
}

// sleepUntilDone polls the stream until it is done or stop returns true. Between polls
// it sleeps for 1/64 of the time since began, and for at most a millisecond.
func (k *worker) sleepUntilDone(began time.Time, stop func() bool) error {
	for !stop() {
		if done, err := k.dev.GPU.Done(k.stream); done || err != nil {
			return err
		}
		// time.Sleep would round this up to a millisecond.
		pause := unix.NsecToTimeval(int64(min(time.Since(began)/64, time.Millisecond)))
		_, _ = unix.Select(0, nil, nil, nil, &pause)
	}
	return coll.ErrAborted
}
