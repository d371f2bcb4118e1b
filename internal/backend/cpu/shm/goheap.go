package shm

import "time"

// A chanBell keeps a ring that nobody waited for, and so needs no word.
type chanBell chan struct{}

func (b chanBell) Sleep(_ uint32, nanos int64) {
	timer := time.NewTimer(time.Duration(nanos))
	defer timer.Stop()
	select {
	case <-b:
	case <-timer.C:
	}
}

func (b chanBell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
