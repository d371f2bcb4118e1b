package allsum

import (
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A job is what a joined group shares with all the groups split from it.
type job struct {
	Config
	cards   []rendezvous.RankInfo // by rank
	device  coll.Device           // nil without a GPU
	torch   bool                  // the other ranks are PyTorch's
	mesh    *mesh.Endpoint        // nil if no rank is reached by sockets
	heap    shm.Heap              // nil without shared memory
	roster  *monitor.Monitor
	cleanup []func() // what close undoes, last first

	mu     sync.RWMutex
	groups []*Group // the split ones that are open
	closed bool
}

func (j *job) close() {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	for _, undo := range slices.Backward(j.cleanup) {
		undo()
	}
}

// adopt lists a split group, so that it is closed with the joined one.
func (j *job) adopt(g *Group) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.groups = append(j.groups, g)
}

func (j *job) disown(g *Group) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.groups = slices.DeleteFunc(j.groups, func(o *Group) bool { return o == g })
}

// newest returns the open group that was split last, or nil.
func (j *job) newest() *Group {
	j.mu.RLock()
	defer j.mu.RUnlock()
	if len(j.groups) == 0 {
		return nil
	}
	return j.groups[len(j.groups)-1]
}

// alloc returns a block for an Array, and its address if it is host memory.
func (j *job) alloc(size int) (*coll.Block, unsafe.Pointer, error) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	block := &coll.Block{Size: size}
	switch {
	case j.closed:
		return nil, nil, ErrClosed
	case j.device != nil:
		addr, err := j.device.Alloc(size)
		block.Device, block.Addr, block.Free = j.device, addr, func() error { return j.device.Free(addr) }
		return block, nil, err
	case uint64(size) > shm.HostMemory():
		return nil, nil, fmt.Errorf("%d bytes are more memory than this host has", size)
	case j.heap == nil || size == 0:
		return block, unsafe.Pointer(unsafe.SliceData(shm.AlignedBytes(size))), nil
	}
	heap := j.heap
	base, err := heap.Reserve(size)
	if err != nil {
		return nil, nil, err
	}
	mem, err := heap.Map(base, size)
	if err != nil {
		return nil, nil, err
	}
	block.Heap, block.Base, block.Free = heap.ID(), base, func() error { return heap.Unmap(base, mem, true) }
	return block, unsafe.Pointer(&mem[0]), nil
}

// numbering gives equal numbers to the members with equal keys, from 0 in order
// of first appearance. A key of 0 equals no other.
func numbering(members []int, key func(rank int) uint64) []int {
	numbers := make([]int, len(members))
	seen, next := map[uint64]int{}, 0
	for i, rank := range members {
		n, ok := seen[key(rank)]
		if !ok || key(rank) == 0 {
			n, seen[key(rank)] = next, next
			next++
		}
		numbers[i] = n
	}
	return numbers
}

func (j *job) hostOf(rank int) uint64 { return j.cards[rank].Host }

func (j *job) heapOf(rank int) uint64 {
	if !j.cards[rank].Shm {
		return 0
	}
	return j.cards[rank].Host
}
