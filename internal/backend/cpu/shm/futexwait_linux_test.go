package shm

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func TestFutexWaitsOnlyForItsValueAndUntilItsTimeout(t *testing.T) {
	const short, long = 20 * time.Millisecond, time.Minute
	f := futex{new(uint32)}
	began := time.Now()
	f.Wait(1, long)
	if waited := time.Since(began); waited >= long {
		t.Errorf("with another value in the word, it waited %v", waited)
	}
	waits := 0
	for began := time.Now(); time.Since(began) < short; waits++ {
		f.Wait(0, short)
	}
	if waits > 10 { // a signal can end a wait early
		t.Errorf("it took %d waits of %v to pass that time", waits, short)
	}
}

// If the runtime did not know that the thread is blocked, each collection would
// have to interrupt the wait with a signal, or would last until its timeout.
func TestFutexWaitLetsGarbageBeCollectedAndEndsOnWake(t *testing.T) {
	const collections, timeout = 20, time.Minute
	f := futex{new(uint32)}
	began := time.Now()
	started, result := make(chan struct{}), make(chan int)
	go func() {
		close(started)
		waits := 0
		for atomic.LoadUint32(f.word) == 0 {
			f.Wait(0, timeout)
			waits++
		}
		result <- waits
	}()
	<-started
	for range collections {
		time.Sleep(time.Millisecond)
		runtime.GC()
	}
	atomic.StoreUint32(f.word, 1)
	f.Wake()
	if waits := <-result; waits > collections/2 {
		t.Errorf("%d collections ended %d waits", collections, waits)
	}
	if took := time.Since(began); took >= timeout {
		t.Errorf("the wait ended only after %v", took)
	}
}
