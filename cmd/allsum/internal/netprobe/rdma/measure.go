package rdma

import (
	"runtime"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

func (e *end) measure(duration time.Duration) (s netprobe.Sample, err error) {
	if s.RTT, err = e.roundTrip(); err != nil {
		return netprobe.Sample{}, err
	}
	s.AckRTT = s.RTT
	if s.Sent, s.Lost, err = e.countLosses(); err != nil {
		return s, err
	}
	sent, err := e.stream(duration)
	if err != nil {
		return s, err
	}
	s.Gbit = 8 * LongBytes * float64(sent.written) / float64(sent.took)
	s.CPUBound = sent.mayHaveIdled() > sent.took/5
	return s, nil
}

// roundTrip returns the shortest time that a few short writes took.
func (e *end) roundTrip() (time.Duration, error) {
	const trips = 10
	shortest := time.Hour
	for range trips {
		sent := time.Now()
		if err := e.qp.PostWrite(e.shortInbox(), e.region, ShortBytes, 0); err != nil {
			return 0, err
		}
		if err := e.await(runtime.Gosched, func(written int) bool { return written > 0 }); err != nil {
			return 0, err
		}
		shortest = min(shortest, time.Since(sent))
	}
	return shortest, nil
}

// A stream is long writes, one after another.
type stream struct {
	written int // and acknowledged
	took    time.Duration
	gaps    []time.Duration // between two polls, if long enough to matter on the fastest link
}

// window returns how many writes to have in flight. On a slow link, a full queue would take seconds to drain.
func (s stream) window() int {
	const least, lasts = 2, 20 * time.Millisecond
	return min(max(int(time.Duration(s.written)*lasts/max(s.took, 1)), least), verbs.QueueDepth)
}

// mayHaveIdled returns for how long the queue may have been empty: the part of each gap by which half of a window was done.
func (s stream) mayHaveIdled() (idle time.Duration) {
	halfWindow := s.took * time.Duration(s.window()) / 2 / time.Duration(max(s.written, 1))
	for _, gap := range s.gaps {
		idle += max(gap-halfWindow, 0)
	}
	return idle
}

// stream keeps the link busy for a time, and then waits for the last writes.
func (e *end) stream(duration time.Duration) (s stream, err error) {
	const minGap = 20 * time.Microsecond
	began := time.Now()
	inFlight := 0
	for s.took < duration || inFlight > 0 && s.took < duration+time.Second {
		for ; s.took < duration && inFlight < s.window(); inFlight++ {
			if err := e.qp.PostWrite(e.peer.Inbox, e.region, LongBytes, 0); err != nil {
				return s, err
			}
		}
		written, _, err := e.qp.Poll()
		if err != nil {
			return s, err
		}
		s.written += written
		inFlight -= written
		gap := time.Since(began) - s.took
		s.took += gap
		if gap > minGap {
			s.gaps = append(s.gaps, gap)
		}
	}
	return s, nil
}
