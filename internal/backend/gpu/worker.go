package gpu

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// A wait for the stream spins, then yields, then sleeps.
	spinFor  = 100 * time.Microsecond
	yieldFor = 2 * time.Millisecond
	// pollInterval is how often a long wait looks for a reason to end.
	pollInterval = 10 * time.Millisecond
	// abortTimeout is how long Abort waits for kernels to end.
	abortTimeout = 2 * time.Second
)

// A worker is a group's stream, and the ways to wait for it.
//
// The caller's thread calls only what returns promptly. Whatever can wait for
// a peer runs as a job, which the caller can abandon.
type worker struct {
	dev        *Device
	stream     driver.Stream
	userStream bool   // the stream outlives the worker
	launches   uint64 // the device's kernels that the stream has followed

	task        chan error  // the outcome of the job not yet awaited; nil if there is none
	blocksFrees bool        // it holds the device's gate
	aborted     atomic.Bool // tells a job to stop
}

// attach counts a group on the device, which works on a given stream or, for nil, a new one.
func (k *worker) attach(d *Device, s *driver.Stream) error {
	k.dev, k.userStream = d, s != nil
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

// detach undoes begin, once the stream is done.
func (k *worker) detach() error {
	defer k.dev.addGroups(-1)
	return k.destroyStream()
}

func (k *worker) destroyStream() error {
	if k.userStream {
		return nil
	}
	return k.dev.runBound(func() error { return k.dev.GPU.DestroyStream(k.stream) })
}

// detachAfterFailure undoes begin after a failure. It waits only until tearDown closes quiet,
// and at most abortGrace. The rest goes on behind the gate: the verdict is not held
// up, and the process is free to exit.
func (k *worker) detachAfterFailure(tearDown func(quiet chan<- struct{})) {
	k.aborted.Store(true)
	k.blockFrees()
	defer k.dev.addGroups(-1)
	quiet := make(chan struct{})
	go func() {
		defer k.dev.freeLock.RUnlock()
		tearDown(quiet)
		_ = k.destroyStream() // the group already has its verdict
	}()
	select {
	case <-quiet:
	case <-time.After(abortTimeout):
	}
}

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

// orderAfterKernels orders the stream after the kernels launched since it last was.
func (k *worker) orderAfterKernels() error {
	launches := k.dev.launches.Load()
	if launches == k.launches {
		return nil
	}
	k.launches = launches
	return k.dev.GPU.AwaitStream(k.stream, k.dev.stream)
}

// startTask runs f as the job, on a thread of its own that is bound to the GPU.
func (k *worker) startTask(f func() error) {
	job := make(chan error, 1)
	k.task = job
	go func() { job <- k.dev.runBound(f) }()
}

// awaitTask returns the job's outcome. If w, or any of the checks, fails first,
// it returns that and leaves the job to Abort.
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
		k.dev.Lib.Flush()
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
		for {
			if done, err = k.dev.GPU.Done(k.stream); done || err != nil {
				return err
			}
			if waited := time.Since(began); waited > yieldFor {
				return nil
			} else if waited > spinFor {
				cpu.Yield()
			}
		}
	})
	if err == nil && !done {
		// Even a query can block, on a lock that the driver holds for another
		// thread until this very stream is done. So a long wait is a job too.
		k.startTask(func() error { return k.sleepUntilDone(began, k.aborted.Load) })
		err = k.awaitTask(w, checks...)
	}
	if err != nil {
		return err
	}
	// An aborted kernel runs to its end, and feeds wrong data to its peers' kernels.
	// So the stream's word counts only if nobody has had a reason to abort.
	return firstError(w, checks)
}

func firstError(w coll.Watchdog, checks []func() error) error {
	err := w.Err()
	for i := 0; err == nil && i < len(checks); i++ {
		err = checks[i]()
	}
	return err
}

// sleepUntilDone polls the stream until it is done or stop says so. It adds
// little to the time since began, and wakes at most every millisecond in the end.
func (k *worker) sleepUntilDone(began time.Time, stop func() bool) error {
	for !stop() {
		if done, err := k.dev.GPU.Done(k.stream); done || err != nil {
			return err
		}
		// time.Sleep would round this up to a millisecond.
		nap := unix.NsecToTimeval(int64(min(time.Since(began)/64, time.Millisecond)))
		_, _ = unix.Select(0, nil, nil, nil, &nap)
	}
	return coll.ErrAborted
}
