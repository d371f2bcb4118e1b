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
	// taskTimeout is how long an abort waits for the job to leave NCCL by itself.
	// A job still there is blocked on a peer, and only ncclCommAbort frees it.
	taskTimeout = 200 * time.Millisecond
)

// setComm takes a new communicator, unless the backend has stopped waiting for it.
func (b *ncclBackend) setComm(comm nccl.Comm) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.commTaken {
		b.comm = comm
	}
	return !b.commTaken
}

// takeComm returns the communicator, if any, to the first who wants to end it.
func (b *ncclBackend) takeComm() nccl.Comm {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.commTaken {
		return nil
	}
	b.commTaken = true
	return b.comm
}

// commErr returns what has struck the communicator, while there is one.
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
	b.ended = true
	return b.detach()
}

func (b *ncclBackend) Abort() {
	b.host.Abort()
	b.abortGPU()
}

// abortGPU returns once the communicator's kernels have ended. NCCL takes up
// to a second more to free it, and may never finish.
func (b *ncclBackend) abortGPU() {
	if !b.ended {
		b.ended = true
		b.detachAfterFailure(b.tearDown)
		b.dev.Lib.Flush()
	}
}

// tearDown frees the communicator. It closes quiet as soon as the stream is done.
func (b *ncclBackend) tearDown(quiet chan<- struct{}) {
	began := time.Now()
	time.Sleep(abortDelay)
	job := b.task
	if job != nil {
		select {
		case <-job:
			job = nil
		case <-time.After(taskTimeout):
		}
	}
	// Errors have nowhere to go from here: the group already has its verdict.
	comm := b.takeComm()
	aborted := make(chan struct{})
	go func() {
		defer close(aborted)
		if comm != nil {
			_ = b.dev.runBound(func() error { comm.Abort(); return nil })
		}
	}()
	// The owner of a borrowed stream may destroy it once Abort has returned.
	stop := func() bool { return b.userStream && time.Since(began) > abortTimeout/2 }
	_ = b.dev.runBound(func() error { return b.sleepUntilDone(time.Now(), stop) })
	close(quiet)
	<-aborted
	if job != nil {
		<-job
	}
}
