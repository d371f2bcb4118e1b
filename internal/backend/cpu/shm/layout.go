package shm

import (
	"math/bits"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
)

// RingSize is the bytes of the ring in which one rank's outgoing messages wait.
const RingSize = 2 << 20

// Small bodies go to a second ring while that has room. They would take hundreds of calls to go
// round the large one, and each of those calls would touch a new page in every rank.
const (
	smallRingSize = 512 << 10
	maxSmallBody  = 8 << 10
)

// A group's region starts with a page whose first word counts the members that have
// closed it. Then it has one section for each member, the section's owner:
//
//	state                    whether the owner sleeps or has failed
//	counters for each sender how far the owner and the sender have got
//	a queue for each sender  the slots of collectives' messages
//	a pipe for each sender   the bytes of Send and Recv
//	bodies                   two rings, for the longer bodies of the messages that the owner sends
//
// Queues and pipes shrink as the members grow in number, so a section stays
// under 8 MiB. A page costs nothing until it is touched.
type layout struct {
	queueLen              int // slots in one queue; a power of two
	window, pipeSize      int // bytes of bodies that may wait in one pipe, and its size
	queues, pipes, bodies int // offsets in a section
	section               int // its size
}

const (
	pageSize     = 4096
	stateSize    = int(unsafe.Sizeof(state{}))
	countersSize = int(unsafe.Sizeof(counters{}))
	slotSize     = int(unsafe.Sizeof(slot{}))
)

func layoutFor(members int) (l layout) {
	share := func(total, least, most int) int { return min(max(total>>bits.Len(uint(members-1)), least), most) }
	wholePages := func(size int) int { return (size + pageSize - 1) &^ (pageSize - 1) }
	l.queueLen = share(2048, 2, 128)
	l.window = share(4<<20, 256, 256<<10)
	l.pipeSize = l.window + max(l.window/8, 2*lineSize) // with room for headers and padding
	l.queues = stateSize + members*countersSize
	l.pipes = wholePages(l.queues + members*l.queueLen*slotSize)
	l.bodies = wholePages(l.pipes + members*l.pipeSize)
	l.section = l.bodies + RingSize + smallRingSize
	return l
}

// RegionSize returns the bytes that a group with so many members on a host reserves.
func RegionSize(members int) int { return pageSize + members*layoutFor(members).section }

// A state has a member's state words. Peers read them often, and they seldom change.
// Here and in counters, the padding is to two cache lines, which processors fetch in pairs.
type state struct {
	// awaits is the owner's futex word. Before the owner sleeps, it stores the id of the
	// member that it waits for, or anyPeer. That member clears the word, and wakes the owner.
	awaits uint32
	// awaitsPipes is the same for the owner's pipes. It is 1 while the owner sleeps on any of them.
	awaitsPipes uint32
	// The owner sets failed before it returns from a failed call, after which the
	// bodies of its zero-copy sends may change. A receiver loads it after such a body.
	failed uint32
	_      [116]byte
}

// counters are shared between one sender and the section's owner. Each has one writer,
// which stores it with fence.Release. The other end loads it atomically. They wrap around.
type counters struct {
	consumed uint32 // by the owner: messages that it is done with; frees their slots and bodies
	_        [124]byte

	pipeRead uint32       // by the owner: bytes read from the pipe; frees their room
	receipt  coll.Receipt // by the owner, field by field
	_        [108]byte
}
