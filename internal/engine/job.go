// Package engine joins a job and runs its calls. It knows no Go element types: a
// buffer here is an address, a count and an elem.Type.
//
// The public types allsum.Group, allsum.Array and gpu.Stream are thin fronts on
// the types of the same names here, and their documentation is the contract. A
// [Group] runs each call to its end. A [Stream] launches calls on a GPU's stream,
// and compares them with its peers' later. Both are built on a communicator: the
// members, their flight recorder, and a backend that moves the data. All
// communicators of a job share its connections and its monitor, and so end with
// the same verdict.
package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A job is what a joined group shares with all the communicators split from it.
type job struct {
	Config
	options     Options
	ranks       []rendezvous.RankInfo
	device      coll.Device     // nil without a GPU
	torchPeers  bool            // the other ranks are PyTorch's
	mesh        *mesh.Endpoint  // nil if no rank is reached by sockets
	met         *rendezvous.Job // what mesh serves; after Shrink it has only Key, Ranks and Store
	heap        shm.Heap        // nil without shared memory
	stopSharing func()          // ends the handing out of heap to other ranks; it can be repeated
	monitor     *monitor.Monitor
	cleanup     []func() // close calls these, the last first

	generation     uint32 // how many calls of Shrink have led to this job
	oldRanks       []int  // each rank's number in the job that was shrunk; nil in generation 0
	heapHandedOver bool   // the next generation closes heap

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
	return awake.WithTimeoutCause(ctx, j.Timeout, coll.ErrTimeout)
}

func (j *job) isPeerInThisProcess(rank int) bool {
	me, peer := j.ranks[j.Rank], j.ranks[rank]
	return rank != j.Rank && peer.Host == me.Host && peer.PID == me.PID
}

// numberHosts gives equal numbers to the members on one host, from 0 in order of first
// appearance. A member whose host is unknown gets a number of its own. With onlyShm, so
// does a member that shares no memory.
func (j *job) numberHosts(members []int, onlyShm bool) []int {
	numbers := make([]int, len(members))
	numberOf := map[uint64]int{}
	next := 0
	for i, rank := range members {
		host := j.ranks[rank].Host
		if onlyShm && !j.ranks[rank].Shm {
			host = 0
		}
		if _, seen := numberOf[host]; !seen || host == 0 {
			numberOf[host] = next
			next++
		}
		numbers[i] = numberOf[host]
	}
	return numbers
}
