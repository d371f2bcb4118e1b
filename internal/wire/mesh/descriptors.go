package mesh

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// ErrDescriptors says that this process, not a peer, cannot open a connection.
var ErrDescriptors = errors.New("too few file descriptors")

// IsLocal reports whether a dial failed for lack of something on this host, so that
// the peer is not to blame.
func IsLocal(err error) bool { return errors.Is(err, ErrDescriptors) || errors.Is(err, ErrNoLocalPort) }

// CheckDescriptors returns an error unless this process may open the descriptors
// that it takes to join a job of size ranks, and extra ones besides.
func CheckDescriptors(size, extra int) error {
	const fixed = 8                                 // the store's client, shared memory, and connections being set up
	links := 2 * (len(NeighborDistances(size)) + 1) // with the monitor's lifelines
	need := openDescriptors() + fixed + links + extra
	if limit := descriptorLimit(); uint64(need) > limit {
		return fmt.Errorf("%w: joining needs %d, over the limit of %d; raise ulimit -n", ErrDescriptors, need, limit)
	}
	return nil
}

func openDescriptors() int {
	// From version 6.2 on, Linux gives their number as the directory's size. That is
	// faster than listing them.
	if dir, err := os.Stat("/proc/self/fd"); err == nil && dir.Size() > 0 {
		return int(dir.Size())
	}
	open, err := os.ReadDir("/dev/fd")
	if errors.Is(err, unix.EMFILE) {
		return int(descriptorLimit())
	}
	return len(open)
}

// DescriptorError explains a connection that failed because no descriptor was left.
func (e *Endpoint) DescriptorError() error {
	const perPeer = 3 // one for collectives, and one each way for sends
	return fmt.Errorf("%w: the limit of %d is reached, and each group needs up to %d for TCP; raise ulimit -n",
		ErrDescriptors, descriptorLimit(), perPeer*(e.size-1))
}

func descriptorLimit() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only on bad arguments
	return limit.Cur
}

// acceptTries is how often in a row Accept may find no descriptor, which takes about a
// second. Until then the program may only have needed its descriptors for a moment.
const acceptTries = 100

// An exhaustionListener reports when it cannot accept a waiting connection because
// the process has no descriptor left.
type exhaustionListener struct {
	*net.TCPListener
	onExhausted func()
	failures    int
}

func (l *exhaustionListener) Accept() (net.Conn, error) {
	conn, err := l.TCPListener.Accept()
	if err == nil {
		l.failures = 0
	} else if errors.Is(err, unix.EMFILE) && l.connectionWaits() {
		l.failures++
		if l.failures == acceptTries {
			l.onExhausted()
		}
	}
	return conn, err
}

// connectionWaits reports whether there is a connection to accept. Without a free
// descriptor, Accept fails even if there is none.
func (l *exhaustionListener) connectionWaits() bool {
	ready := 0
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an error leaves ready as it is
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		})
	}
	return ready > 0
}
