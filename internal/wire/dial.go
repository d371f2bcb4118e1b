package wire

import (
	"context"
	"sync"
	"syscall"
	"time"
)

// headStart is how long an address is tried alone, before the next one joins the race.
const headStart = 250 * time.Millisecond

// Race dials a peer's addresses, the likeliest first, as Happy Eyeballs does. Each
// attempt starts once the one before it has failed, or has had its head start.
// The first success ends the context of all attempts, and Race returns once they all
// have. If several succeeded, the likeliest address wins, and the others go to discard.
//
// If none succeeds, ok is false, and errs has the errors of the attempts that were
// started, in the order of the addresses.
func Race[Addr, Conn any](ctx context.Context, addrs []Addr, dial func(context.Context, Addr) (Conn, error),
	discard func(Conn)) (winner Conn, ok bool, errs []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns := make([]Conn, len(addrs))
	errs = make([]error, len(addrs))
	var attempts sync.WaitGroup
	started := 0
	for i, addr := range addrs {
		failed := make(chan struct{})
		started++
		attempts.Go(func() {
			conns[i], errs[i] = dial(ctx, addr)
			if errs[i] != nil {
				close(failed)
			} else {
				cancel()
			}
		})
		select {
		case <-failed:
		case <-time.After(headStart):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
	}
	attempts.Wait()

	for i, conn := range conns[:started] {
		switch {
		case errs[i] != nil:
		case ok:
			discard(conn)
		default:
			winner, ok = conn, true
		}
	}
	if ok {
		return winner, true, nil
	}
	return winner, false, errs[:started]
}

// SmallSegments is a [net.Dialer]'s Control function. It asks both ends for TCP
// segments that fit any path. So ranks still meet, and can report the fault, on a
// network where a wrong MTU drops large packets.
func SmallSegments(_, _ string, conn syscall.RawConn) error {
	const segment = 536
	return conn.Control(func(fd uintptr) {
		// Where the system refuses, the connection is as good as any other.
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, segment)
	})
}
