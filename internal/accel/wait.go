package accel

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// A wait for the stream spins, then yields, then sleeps.
	spinFor  = 100 * time.Microsecond
	yieldFor = 2 * time.Millisecond
	// watchEvery is how often a long wait looks for a reason to end.
	watchEvery = 10 * time.Millisecond
)

// start runs f as the backend's job, on a thread of its own that is bound to the GPU.
func (b *backend) start(f func() error) {
	job := make(chan error, 1)
	b.job = job
	go func() { job <- b.dev.bound(f) }()
}

// await returns the job's outcome. If w, or any of the checks, fails first,
// it returns that and leaves the job to Abort.
func (b *backend) await(w coll.Watch, checks ...func() error) error {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		select {
		case err := <-b.job:
			b.job = nil
			return err
		case <-tick.C:
		}
		b.dev.Lib.Flush()
		if err := w.Err(); err != nil {
			return err
		}
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
	}
}

// drain waits until the stream is done.
func (b *backend) drain(w coll.Watch) error {
	var done bool
	began := time.Now()
	err := b.dev.bound(func() (err error) {
		for {
			if done, err = b.dev.GPU.Done(b.stream); done || err != nil {
				return err
			}
			if waited := time.Since(began); waited > yieldFor {
				return nil
			} else if waited > spinFor {
				yield()
			}
		}
	})
	if err == nil && !done {
		// Even a query can block, on a lock that the driver holds for another
		// thread until this very stream is done. So a long wait is a job too.
		b.start(func() error { return b.sleepUntilDone(began, b.aborted.Load) })
		err = b.await(w, b.comm.Err)
	}
	if err != nil {
		return err
	}
	// An aborted kernel runs to its end, and feeds wrong data to its peers' kernels.
	// So the stream's word counts only if nobody has had a reason to abort.
	if err := w.Err(); err != nil {
		return err
	}
	return b.comm.Err()
}

// sleepUntilDone polls the stream until it is done or stop says so. It adds
// little to the time since began, and wakes at most every millisecond in the end.
func (b *backend) sleepUntilDone(began time.Time, stop func() bool) error {
	for !stop() {
		if done, err := b.dev.GPU.Done(b.stream); done || err != nil {
			return err
		}
		// time.Sleep would round this up to a millisecond.
		nap := unix.NsecToTimeval(int64(min(time.Since(began)/64, time.Millisecond)))
		_, _ = unix.Select(0, nil, nil, nil, &nap)
	}
	return coll.ErrAborted
}
