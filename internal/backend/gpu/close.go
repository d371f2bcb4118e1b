package gpu

import (
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// abortDelay lets the verdict reach the peers before the wrong data of an
	// aborted kernel can.
	abortDelay = 50 * time.Millisecond
	// taskTimeout is how long an abort waits for the task to return from NCCL by itself.
	// After that the task is blocked on a peer, and only ncclCommAbort can unblock it.
	taskTimeout = 200 * time.Millisecond
)

// setComm stores a new communicator. It reports false if the backend has been aborted.
func (b *ncclBackend) setComm(comm nccl.Comm) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.commTaken {
		b.comm = comm
	}
	return !b.commTaken
}

// takeComm returns the communicator, if there is one, to its first caller, who must
// destroy or abort it. Later callers get nil.
func (b *ncclBackend) takeComm() nccl.Comm {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.commTaken {
		return nil
	}
	b.commTaken = true
	return b.comm
}

// commErr returns the communicator's asynchronous error, until it is taken.
func (b *ncclBackend) commErr() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.commTaken {
		return nil
	}
	return b.comm.Err()
}

func (b *ncclBackend) Close(w coll.Watchdog) error {
	if err := b.host.Close(w); err != nil {
		return err
	}
	return b.closeGPU(w)
}

func (b *ncclBackend) closeGPU(w coll.Watchdog) error {
	comm := b.takeComm()
	if comm == nil {
		return coll.ErrAborted
	}
	b.startTask(comm.Destroy)
	if err := b.awaitTask(w); err != nil {
		return err
	}
	return b.detach()
}

func (b *ncclBackend) Abort() {
	b.host.Abort()
	b.abortGPU()
}

// abortGPU returns once the communicator's kernels have ended. NCCL takes up
// to a second more to free it, and may never finish.
func (b *ncclBackend) abortGPU() {
	if !b.detached {
		b.detachAfterFailure(b.tearDown)
		b.dev.flushLog()
	}
}

// tearDown aborts the communicator. It closes streamDone as soon as the stream is done.
// It drops errors, since the job already has its verdict.
func (b *ncclBackend) tearDown(streamDone chan<- struct{}) {
	began := time.Now()
	time.Sleep(abortDelay)
	task := b.task
	if task != nil {
		select {
		case <-task:
			task = nil
		case <-time.After(taskTimeout):
		}
	}
	comm := b.takeComm()
	aborted := make(chan struct{})
	go func() {
		defer close(aborted)
		if comm != nil {
			_ = b.dev.doBound(comm.Abort)
		}
	}()
	// The user may destroy a stream of their own once Abort has returned.
	stop := func() bool { return b.userStream && time.Since(began) > abortTimeout/2 }
	_ = b.dev.runBound(func() error { return b.sleepUntilDone(time.Now(), stop) })
	close(streamDone)
	<-aborted
	if task != nil {
		<-task
	}
}
