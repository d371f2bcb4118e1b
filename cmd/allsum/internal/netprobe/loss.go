package netprobe

import (
	"cmp"
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

// Lost packets are counted at about 30 Mbit/s, and with few packets in flight. That
// fills no queue, so a packet that is lost was not dropped for congestion.
const (
	segmentBytes    = 140 // the kernel acknowledges four of these at once, even if the receiver is busy
	segmentsPerTick = 20
	tick            = time.Millisecond
)

// countLosses sends small segments for about so long, or up to four times as long if
// they are held up. The sample has no rate, and is empty if the kernel does not count.
func countLosses(ctx context.Context, t Target, length time.Duration) (Sample, error) {
	conn, err := t.dial(ctx, stream)
	if err != nil {
		return Sample{}, err
	}
	defer conn.Close()
	_ = conn.SetLinger(0) // what has not arrived is no longer needed
	first := tcpInfoOf(conn)
	if first.sent == 0 {
		return Sample{}, nil
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	wanted := segmentsPerTick * int(length/tick)
	written := 0
	for range 4 * length / tick { // the time in which this process gets no CPU does not count
		info := tcpInfoOf(conn)
		if written == wanted && info.unsent == 0 && info.inFlight == 0 {
			break
		}
		if written < wanted && info.unsent == 0 && info.inFlight <= 2*segmentsPerTick {
			if err := writeSegments(conn, segmentsPerTick); err != nil {
				return Sample{}, err
			}
			written += segmentsPerTick
		}
		<-ticker.C
	}
	last := tcpInfoOf(conn)
	if err := ctx.Err(); err != nil { // which has closed the connection
		return Sample{}, err
	}
	return lossesBetween(first, last, written), nil
}

// lossesBetween counts the segments that had to be sent again between two readings, in
// which so many were written. One that arrived twice was not lost: it was only late, or
// its acknowledgement was lost, which is a loss in the other direction.
func lossesBetween(first, last tcpInfo, written int) Sample {
	sent := (last.sent - first.sent) / segmentBytes
	distinct := written - last.unsent/segmentBytes
	arrivedTwice := last.duplicates - first.duplicates
	return Sample{Sent: sent, Lost: max(sent-distinct-arrivedTwice, 0), AckRTT: last.minRTT}
}

// writeSegments writes n segments. MSG_EOR keeps the kernel from merging them, so each is a packet.
func writeSegments(conn *net.TCPConn, n int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	segment := make([]byte, segmentBytes)
	for range n {
		var sendErr error
		err := raw.Write(func(fd uintptr) (done bool) {
			sendErr = syscall.Sendto(int(fd), segment, syscall.MSG_EOR, nil)
			return !errors.Is(sendErr, syscall.EAGAIN)
		})
		if err := cmp.Or(err, sendErr); err != nil {
			return err
		}
	}
	return nil
}
