package accel

import (
	"time"

	"github.com/allsum-go/allsum/internal/accel/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

const (
	// verdictLead lets the verdict reach the peers before the wrong data of an
	// aborted kernel can.
	verdictLead = 50 * time.Millisecond
	// jobGrace is how long an abort waits for the job to leave NCCL by itself.
	// A job still there is blocked on a peer, and only ncclCommAbort frees it.
	jobGrace = 200 * time.Millisecond
	// abortGrace is how long Abort waits for NCCL's kernels to end.
	abortGrace = 2 * time.Second
)

func (b *backend) holdGate() {
	if !b.gated {
		b.dev.gate.RLock()
		b.gated = true
	}
}

func (b *backend) releaseGate() {
	b.gated = false
	b.dev.gate.RUnlock()
}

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

func (b *backend) Close(w coll.Watch) error {
	if err := b.host.Close(w); err != nil {
		return err
	}
	b.start(b.spend().Destroy)
	if err := b.await(w); err != nil {
		return err
	}
	b.ended = true
	defer b.dev.addGroups(-1)
	return b.dev.bound(func() error { return b.dev.GPU.DestroyStream(b.stream) })
}

func (b *backend) Abort() {
	b.host.Abort()
	b.abortGPU()
}

// abortGPU returns once the communicator's kernels have ended. NCCL takes up
// to a second more to free it, and may never finish, so that goes on behind
// the gate: the verdict is not held up, and the process is free to exit.
func (b *backend) abortGPU() {
	if b.ended {
		return
	}
	b.ended = true
	b.aborted.Store(true)
	b.holdGate()
	defer b.dev.addGroups(-1)

	quiet := make(chan struct{})
	go func() {
		defer b.dev.gate.RUnlock()
		b.tearDown(quiet)
	}()
	select {
	case <-quiet:
	case <-time.After(abortGrace):
	}
	b.dev.Lib.Flush()
}

// tearDown frees the communicator and the stream. It closes quiet as soon as
// the stream is done.
func (b *backend) tearDown(quiet chan<- struct{}) {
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
	_ = b.dev.bound(func() error { return b.sleepUntilDone(time.Now(), func() bool { return false }) })
	close(quiet)
	<-aborted
	if job != nil {
		<-job
	}
	_ = b.dev.bound(func() error { return b.dev.GPU.DestroyStream(b.stream) })
}
