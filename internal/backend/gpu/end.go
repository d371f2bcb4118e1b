package gpu

import (
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// verdictLead lets the verdict reach the peers before the wrong data of an
	// aborted kernel can.
	verdictLead = 50 * time.Millisecond
	// jobGrace is how long an abort waits for the job to leave NCCL by itself.
	// A job still there is blocked on a peer, and only ncclCommAbort frees it.
	jobGrace = 200 * time.Millisecond
)

// adopt takes a new communicator, unless the backend has stopped waiting for it.
func (b *backend) adopt(comm nccl.Comm) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.spent {
		b.comm = comm
	}
	return !b.spent
}

// spend returns the communicator, if any, to the first who wants to end it.
func (b *backend) spend() nccl.Comm {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent {
		return nil
	}
	b.spent = true
	return b.comm
}

// commErr returns what has struck the communicator, while there is one.
func (b *backend) commErr() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent {
		return nil
	}
	return b.comm.Err()
}

func (b *backend) Close(w coll.Watchdog) error {
	if err := b.host.Close(w); err != nil {
		return err
	}
	return b.closeGPU(w)
}

func (b *backend) closeGPU(w coll.Watchdog) error {
	comm := b.spend()
	if comm == nil {
		return coll.ErrAborted
	}
	b.start(comm.Destroy)
	if err := b.await(w); err != nil {
		return err
	}
	b.ended = true
	return b.retire()
}

func (b *backend) Abort() {
	b.host.Abort()
	b.abortGPU()
}

// abortGPU returns once the communicator's kernels have ended. NCCL takes up
// to a second more to free it, and may never finish.
func (b *backend) abortGPU() {
	if !b.ended {
		b.ended = true
		b.abandon(b.tearDown)
		b.dev.Lib.Flush()
	}
}

// tearDown frees the communicator. It closes quiet as soon as the stream is done.
func (b *backend) tearDown(quiet chan<- struct{}) {
	began := time.Now()
	time.Sleep(verdictLead)
	job := b.job
	if job != nil {
		select {
		case <-job:
			job = nil
		case <-time.After(jobGrace):
		}
	}
	// Errors have nowhere to go from here: the group already has its verdict.
	comm := b.spend()
	aborted := make(chan struct{})
	go func() {
		defer close(aborted)
		if comm != nil {
			_ = b.dev.bound(func() error { comm.Abort(); return nil })
		}
	}()
	// The owner of a borrowed stream may destroy it once Abort has returned.
	stop := func() bool { return b.borrowed && time.Since(began) > abortGrace/2 }
	_ = b.dev.bound(func() error { return b.sleepUntilDone(time.Now(), stop) })
	close(quiet)
	<-aborted
	if job != nil {
		<-job
	}
}
