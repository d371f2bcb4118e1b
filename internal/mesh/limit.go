package mesh

import (
	"errors"
	"fmt"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

// ErrDescriptors says that this process, not a peer, cannot open a connection.
var ErrDescriptors = errors.New("too few file descriptors")

// Descriptors returns an error unless this process can open what it takes to
// join a job of so many ranks, and so many descriptors more.
func Descriptors(size, more int) error {
	const fixed = 8 // the store's client, shared memory, and connections being set up
	open, err := os.ReadDir("/dev/fd")
	need := len(open) + fixed + 2*bits.Len(uint(size-1)) + more
	if errors.Is(err, unix.EMFILE) {
		need += int(descriptorLimit())
	}
	if limit := descriptorLimit(); uint64(need) > limit {
		return fmt.Errorf("%w: joining needs %d, over the limit of %d; raise ulimit -n", ErrDescriptors, need, limit)
	}
	return nil
}

// Exhausted explains a connection that failed for want of a descriptor.
func (e *Endpoint) Exhausted() error {
	const perPeer = 3 // one for collectives, and one each way for sends
	return fmt.Errorf("%w: the limit of %d is reached, and each group needs up to %d for TCP; raise ulimit -n",
		ErrDescriptors, descriptorLimit(), perPeer*(e.size-1))
}

func descriptorLimit() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only on bad arguments
	return limit.Cur
}
