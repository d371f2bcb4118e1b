package main

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A state says how CPUs 0 and 1 are placed, which must be two cores that this process may use.
// In a virtual machine that changes without
// notice, and with it the time of every library, by up to four times.
type state int

const (
	sharedCache state = iota
	separateCaches
	states // how many there are
)

func (s state) String() string {
	return [...]string{"The cores share a cache", "The cores share no cache"}[s]
}

// maxSharedTrip lies between the round trips of a cache line in the two states.
const maxSharedTrip = 220 * time.Nanosecond

func currentState() state {
	if lineRoundTrip() > maxSharedTrip {
		return separateCaches
	}
	return sharedCache
}

// lineRoundTrip returns how long a cache line takes from the first core to the second and back.
func lineRoundTrip() time.Duration {
	const bursts, trips = 5, 100
	line := new(struct {
		isOut atomic.Bool
		_     [124]byte
	})
	took := make([]time.Duration, bursts)
	var both sync.WaitGroup
	both.Go(func() {
		bindToCore(0)
		for i := range took {
			began := time.Now()
			for range trips {
				line.isOut.Store(true)
				spinUntil(&line.isOut, false)
			}
			took[i] = time.Since(began)
		}
	})
	both.Go(func() {
		bindToCore(1)
		for range bursts * trips {
			spinUntil(&line.isOut, true)
			line.isOut.Store(false)
		}
	})
	both.Wait()
	slices.Sort(took)
	return took[bursts/2] / trips
}

func spinUntil(flag *atomic.Bool, value bool) {
	for {
		if flag.Load() == value {
			return
		}
	}
}

// busyLoops keeps so many threads busy, until stop is called.
func busyLoops(threads int) (stop func()) {
	var stopped atomic.Bool
	var all sync.WaitGroup
	for range threads {
		all.Go(func() { spinUntil(&stopped, true) })
	}
	return func() {
		stopped.Store(true)
		all.Wait()
	}
}

// copyRate returns the GB/s at which so many threads together copy 64 MiB each.
// No collective on that much data can move its bytes faster.
func copyRate(threads int) float64 {
	const size, turns = 64 << 20, 8
	var ready, done sync.WaitGroup
	ready.Add(threads)
	rates := make([]float64, threads)
	for i := range rates {
		done.Go(func() {
			dst, src := bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)
			ready.Done()
			ready.Wait()
			began := time.Now()
			for range turns {
				copy(dst, src)
			}
			rates[i] = size * turns / float64(time.Since(began))
		})
	}
	done.Wait()
	return slices.Min(rates) * float64(threads)
}
