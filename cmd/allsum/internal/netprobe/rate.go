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
	CPUBound bool `json:",omitempty"` // the link stood idle, waiting for a host
}

const (
	chunk        = 256 << 10
	warmUp       = 60 * time.Millisecond // for slow start, and for shapers' bursts
	pollInterval = 5 * time.Millisecond  // the longest between two looks at a connection

	// minBusyShare is how much of the time a link must have had packets in flight, for
	// the rate to be the link's.
	minBusyShare = 0.8
)

// LongestMeasure is the most time that Measure takes.
const LongestMeasure = 3 * time.Second

// Measure sends to a host for about so long, on several connections. If the host
// is too slow to take them, the sample is empty and CPUBound.
func Measure(ctx context.Context, t Target, length time.Duration) (Sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(LongestMeasure, cancel).Stop()
	s, err := measure(ctx, t, length)
	if err != nil && ctx.Err() != nil {
		return Sample{RTT: s.RTT, CPUBound: true}, nil
	}
	return s, err
}

func measure(ctx context.Context, t Target, length time.Duration) (Sample, error) {
	var s Sample
	var err error
	if s.RTT, err = roundTrip(ctx, t); err != nil {
		return s, err
	}
	flows := make([]flow, min(max(runtime.NumCPU()/2, 4), 8))
	for i := range flows {
		if flows[i].conn, err = t.dial(ctx, stream); err != nil {
			return s, err
		}
		defer flows[i].conn.Close()
		_ = flows[i].conn.SetLinger(0) // or what is still queued would spoil the next measurement
	}
	from, data := time.Now().Add(warmUp), make([]byte, chunk)
	var senders sync.WaitGroup
	for i := range flows {
		senders.Go(func() { flows[i].send(data, from, from.Add(length)) })
	}
	senders.Wait()
	s.CPUBound = true
	var written, waited uint64
	for _, f := range flows {
		written, waited = written+f.written, waited+f.receiverBacklog()
		if err = errors.Join(err, f.err); f.took > 0 {
			s.Gbit += 8 * float64(f.acked) / float64(f.took)
			s.CPUBound = s.CPUBound && (f.took < length/2 || float64(f.busy) < minBusyShare*float64(f.took))
		}
	}
	s.CPUBound = s.CPUBound || waited > written/4
	return s, err
}

// roundTrip returns the least of a few, which a busy host spoils the least.
func roundTrip(ctx context.Context, t Target) (time.Duration, error) {
	conn, err := t.dial(ctx, pings)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	least := time.Hour
	for i, began := 0, time.Now(); i < 20 && (i < 3 || time.Since(began) < warmUp); i++ {
		sent := time.Now()
		if err := exchange(conn, []byte{0, 0}, []byte{0}); err != nil {
			return 0, err
		}
		least = min(least, time.Since(sent))
	}
	return least, nil
}

// A flow is one connection's part in a measurement.
type flow struct {
	conn       *net.TCPConn
	written    uint64
	acked      uint64 // that arrived within took
	took, busy time.Duration
	err        error
}

// receiverBacklog returns how many bytes piled up at the receiver, which then was the limit.
func (f *flow) receiverBacklog() uint64 {
	chunks := 0
	if raw, err := f.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an error leaves it 0
			chunks, _ = syscall.Read(int(fd), make([]byte, 64<<10)) // which does not wait
		})
	}
	return uint64(max(chunks, 0)) * chunk
}

// send looks at the connection before each write. If this host was kept from its
// work since the last look, all that was sent has been acknowledged by now. If
// the link is the limit, packets are still in flight.
func (f *flow) send(data []byte, from, until time.Time) {
	var before uint64
	var last time.Time
	for {
		state, now := tcpInfoOf(f.conn), time.Now()
		arrived := state.acked
		if arrived == 0 { // the kernel does not tell
			arrived, state.inFlight = f.written, 2
		}
		if !last.IsZero() {
			f.acked, f.took = f.acked+arrived-before, f.took+now.Sub(last)
			if state.inFlight > 1 || state.recovering { // one may only be awaiting a delayed acknowledgement
				f.busy += now.Sub(last)
			}
		}
		if now.After(until) {
			return
		}
		if before = arrived; now.After(from) {
			last = now
		}
		_ = f.conn.SetWriteDeadline(now.Add(pollInterval)) // if it is closed, the write tells
		n, err := f.conn.Write(data)
		if f.written += uint64(n); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			f.err = err
			return
		}
	}
}
