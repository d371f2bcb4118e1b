package netprobe

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// A Sample is one measurement in one direction.
type Sample struct {
	Gbit     float64
	RTT      time.Duration
	CPUBound bool `json:",omitempty"` // a host limited the rate, and the link did not

	// These are zero if the kernel does not tell.
	Sent   int           `json:",omitempty"` // packets, at a rate that fills no queue
	Lost   int           `json:",omitempty"` // of those
	AckRTT time.Duration `json:",omitempty"` // the shortest time until one was acknowledged
}

const (
	chunk        = 256 << 10
	warmUp       = 60 * time.Millisecond // for slow start, and for shapers' bursts
	pollInterval = 5 * time.Millisecond  // the longest time between two readings of a connection's state

	// minBusyShare is how much of the time a link must have had packets in flight, for
	// the rate to count as the link's.
	minBusyShare = 0.8
)

// MaxMeasureTime is the most time that Measure takes.
const MaxMeasureTime = 3 * time.Second

// Measure sends to a host for about so long: a quarter of the time to count lost packets,
// and the rest to measure the rate. If the host is too slow to accept the connections, the
// sample has no rate and is CPUBound. After an error, it has no rate either.
func Measure(ctx context.Context, t Target, length time.Duration) (Sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(MaxMeasureTime, cancel).Stop()
	s, err := countLosses(ctx, t, length/4)
	if err == nil {
		s.RTT, err = roundTrip(ctx, t)
	}
	if err == nil {
		s.Gbit, s.CPUBound, err = measureRate(ctx, t, length*3/4)
	}
	if err != nil && ctx.Err() != nil {
		s.CPUBound = true
		return s, nil
	}
	return s, err
}

// measureRate sends as fast as it can, on several connections.
func measureRate(ctx context.Context, t Target, length time.Duration) (gbit float64, cpuBound bool, err error) {
	flows := make([]flow, min(max(runtime.NumCPU()/2, 4), 8))
	var dials sync.WaitGroup
	for i := range flows {
		dials.Go(func() { flows[i].conn, flows[i].err = t.dial(ctx, stream) })
	}
	dials.Wait()
	for _, f := range flows {
		err = errors.Join(err, f.err)
		if f.conn != nil {
			defer f.conn.Close()
			_ = f.conn.SetLinger(0) // or what is still queued would slow down the next measurement
		}
	}
	if err != nil {
		return 0, false, err
	}
	from := time.Now().Add(warmUp)
	data := make([]byte, chunk)
	var senders sync.WaitGroup
	for i := range flows {
		senders.Go(func() { flows[i].send(data, from, from.Add(length)) })
	}
	senders.Wait()

	senderBound := true // no flow kept the link busy
	var written, backlog uint64
	for _, f := range flows {
		if f.err != nil {
			return 0, false, f.err
		}
		written += f.written
		backlog += f.receiverBacklog()
		if f.took == 0 {
			continue
		}
		gbit += 8 * float64(f.acked) / float64(f.took)
		if f.took >= length/2 && float64(f.busy) >= minBusyShare*float64(f.took) {
			senderBound = false
		}
	}
	return gbit, senderBound || backlog > written/4, nil
}

// roundTrip returns the shortest of a few round trips, which is the one that a busy
// host has delayed least.
func roundTrip(ctx context.Context, t Target) (time.Duration, error) {
	conn, err := t.dial(ctx, pings)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	const minPings, maxPings = 3, 20
	began := time.Now()
	shortest := time.Hour
	for i := 0; i < minPings || i < maxPings && time.Since(began) < warmUp; i++ {
		sent := time.Now()
		if err := ping(conn, []byte{0, 0}); err != nil {
			return 0, err
		}
		shortest = min(shortest, time.Since(sent))
	}
	return shortest, nil
}

// A flow is one connection's part in a measurement.
type flow struct {
	conn    *net.TCPConn
	written uint64        // bytes, including the warm-up
	took    time.Duration // the time measured, after the warm-up
	acked   uint64        // the bytes that arrived in that time
	busy    time.Duration // the part of that time with packets in flight
	err     error
}

// receiverBacklog returns how many bytes had to wait for the receiving process.
func (f *flow) receiverBacklog() uint64 {
	chunks := 0
	if raw, err := f.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an error leaves it 0
			chunks, _ = syscall.Read(int(fd), make([]byte, 64<<10)) // which does not wait
		})
	}
	return uint64(max(chunks, 0)) * chunk
}

// send reads the connection's state before each write. If the link limits the rate,
// packets are then still in flight. If this process got no CPU since the last
// reading, all that it sent has been acknowledged.
func (f *flow) send(data []byte, from, until time.Time) {
	var lastAcked uint64
	var lastReading time.Time // zero during the warm-up
	for {
		info := tcpInfoOf(f.conn)
		now := time.Now()
		busy := info.inFlight > 1 || info.recovering // a single packet may only await a delayed ACK
		if info.acked == 0 {                         // the kernel does not tell
			info.acked = f.written
			busy = true
		}
		if !lastReading.IsZero() {
			f.acked += info.acked - lastAcked
			f.took += now.Sub(lastReading)
			if busy {
				f.busy += now.Sub(lastReading)
			}
		}
		if now.After(until) {
			return
		}
		lastAcked = info.acked
		if now.After(from) {
			lastReading = now
		}
		_ = f.conn.SetWriteDeadline(now.Add(pollInterval)) // if it is closed, the write fails
		n, err := f.conn.Write(data)
		f.written += uint64(n)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			f.err = err
			return
		}
	}
}
