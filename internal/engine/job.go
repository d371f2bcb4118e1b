package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A job is what a joined group shares with all the communicators split from it.
type job struct {
	Config
	ranks      []rendezvous.RankInfo
	device     coll.Device    // nil without a GPU
	torchPeers bool           // the other ranks are PyTorch's
	mesh       *mesh.Endpoint // nil if no rank is reached by sockets
	heap       shm.Heap       // nil without shared memory
	monitor    *monitor.Monitor
	cleanup    []func() // close calls these, the last first

	mu       sync.RWMutex
	children []*communicator // those that were split off, and are open
	closed   bool
}

func (j *job) onClose(f func()) { j.cleanup = append(j.cleanup, f) }

func (j *job) close() {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	for _, f := range slices.Backward(j.cleanup) {
		f()
	}
}

func (j *job) addChild(c *communicator) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.children = append(j.children, c)
}

func (j *job) removeChild(c *communicator) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.children = slices.DeleteFunc(j.children, func(child *communicator) bool { return child == c })
}

// closeChildren closes the newest first, so that all ranks use the same order.
func (j *job) closeChildren() {
	for child := j.newestChild(); child != nil; child = j.newestChild() {
		_ = child.Close() // any verdict is the joined group's too
	}
}

func (j *job) newestChild() *communicator {
	j.mu.RLock()
	defer j.mu.RUnlock()
	if len(j.children) == 0 {
		return nil
	}
	return j.children[len(j.children)-1]
}

// verdict returns the job's verdict as an error, which is nil if there is none.
func (j *job) verdict() error {
	if f := j.monitor.Verdict(); f != nil {
		return f
	}
	return nil
}

// withTimeout applies Config.Timeout to a wait that is no call, and so is not timed
// by the monitor.
func (j *job) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if j.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, j.Timeout, coll.ErrTimeout)
}

func (j *job) isPeerInThisProcess(rank int) bool {
	me, peer := j.ranks[j.Rank], j.ranks[rank]
	return rank != j.Rank && peer.Host == me.Host && peer.PID == me.PID
}

// hostKey is equal for ranks on one host.
func (j *job) hostKey(rank int) uint64 { return j.ranks[rank].Host }

// heapKey is equal for ranks that share memory, and 0 for a rank that shares none.
func (j *job) heapKey(rank int) uint64 {
	if !j.ranks[rank].Shm {
		return 0
	}
	return j.ranks[rank].Host
}

// numberByKey gives equal numbers to the members with equal keys, from 0 in order
// of first appearance. A key of 0 equals no other.
func numberByKey(members []int, keyOf func(rank int) uint64) []int {
	numbers := make([]int, len(members))
	numberOf := map[uint64]int{}
	next := 0
	for i, rank := range members {
		key := keyOf(rank)
		if _, seen := numberOf[key]; !seen || key == 0 {
			numberOf[key] = next
			next++
		}
		numbers[i] = numberOf[key]
	}
	return numbers
}
