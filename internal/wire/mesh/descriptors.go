package mesh

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrDescriptors says that this process, not a peer, cannot open a connection.
var ErrDescriptors = errors.New("too few file descriptors")

// CheckDescriptors returns an error unless this process can open what it takes to
// join a job of so many ranks, and so many descriptors more.
func CheckDescriptors(size, more int) error {
	const fixed = 8 // the store's client, shared memory, and connections being set up
	need := openDescriptors() + fixed + 2*len(NeighborDistances(size)) + more
	if limit := descriptorLimit(); uint64(need) > limit {
		return fmt.Errorf("%w: joining needs %d, over the limit of %d; raise ulimit -n", ErrDescriptors, need, limit)
	}
	return nil
}

func openDescriptors() int {
	// From 6.2 on Linux gives their number as a size, which spares listing them.
	if dir, err := os.Stat("/proc/self/fd"); err == nil && dir.Size() > 0 {
		return int(dir.Size())
	}
	open, err := os.ReadDir("/dev/fd")
	if errors.Is(err, unix.EMFILE) {
		return int(descriptorLimit())
	}
	return len(open)
}

// DescriptorError explains a connection that failed for want of a descriptor.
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
