package fence

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// The writer runs ahead of the reader in a ring, as a sender does in shared memory.
// So one Release publishes an entry, and another gives it back after it was read.
func TestReleasePublishesEarlierWrites(t *testing.T) {
	const messages, depth = 200_000, 256
	var ring [depth][24]uint32 // an entry spans cache lines
	var written, read uint32
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for n := range uint32(messages) {
			for n-atomic.LoadUint32(&read) == depth {
				runtime.Gosched()
			}
			for i := range ring[n%depth] {
				ring[n%depth][i] = n
			}
			Release(&written, n+1)
		}
	})
	for n := range uint32(messages) {
		for atomic.LoadUint32(&written) == n {
			runtime.Gosched()
		}
		for i, got := range ring[n%depth] {
			if got != n && !t.Failed() {
				t.Errorf("word %d of message %d is from message %d", i, n, got)
			}
		}
		Release(&read, n+1)
	}
}

func TestLockExcludes(t *testing.T) {
	const workers, rounds = 4, 50_000
	var lock Lock
	var all sync.WaitGroup
	count := 0
	for range workers {
		all.Go(func() {
			for range rounds {
				lock.Lock()
				count++
				lock.Unlock()
			}
		})
	}
	all.Wait()
	if count != workers*rounds {
		t.Errorf("count = %d, want %d", count, workers*rounds)
	}
}
