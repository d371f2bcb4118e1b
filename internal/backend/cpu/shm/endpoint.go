package shm

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// An Endpoint is one member's view of a group's region. One goroutine at a time uses it.
//
// Nothing but Sleep waits. The caller works in rounds: it calls NewRound, tries what it
// has to do, and then learns from Blocked whether any of that needs a peer to act first.
type Endpoint struct {
	heap   Heap
	base   uint64
	region []byte
	state  *state
	futex  Futex
	layout layout
	peers  []*Peer // by member; nil until needed
	member int
	awaits uint32 // the id of the peer that blocked this round, or anyPeer, or 0

	largeRing, smallRing ring
	lastRing             *ring // has the body of the last Send that needed a ring
	longBodies           uint  // that CopyIsFaster was asked about
}

// In a state word, 0 is no member, anyPeer is any member, and the members' ids follow.
const anyPeer = 1

func idOf(member int) uint32 { return anyPeer + 1 + uint32(member) }

// A Peer is the link to another member.
type Peer struct {
	local *Endpoint
	id    uint32
	state *state
	futex Futex

	out, in                 []slot // the queue in the peer's section, and the one in ours
	outCounters, inCounters *counters
	bodies                  []byte // the peer's

	received     uint32 // messages from the peer that were released
	sent         uint64 // messages to the peer
	consumed     uint64 // outCounters.consumed when it was last loaded, without the wrap
	lastZeroCopy uint64 // the number of the last zero-copy send
	readsInPlace bool   // the message that Peek returned is a zero-copy send
}

// Open maps the region at base, of RegionSize(members) bytes, as one member.
func Open(heap Heap, base uint64, member, members int) (*Endpoint, error) {
	region, err := heap.Map(base, RegionSize(members))
	if err != nil {
		return nil, err
	}
	e := &Endpoint{heap: heap, base: base, region: region, layout: layoutFor(members), member: member}
	e.peers = make([]*Peer, members)
	e.state = e.stateOf(member)
	e.futex = heap.Futex(&e.state.awaits)
	bodies := e.section(member)[e.layout.bodies:]
	e.largeRing.mem = bodies[:RingSize]
	e.largeRing.copier = newCopier(largeCopies)
	e.smallRing.mem = bodies[RingSize:]
	e.smallRing.start = RingSize
	e.smallRing.copier = newCopier(smallCopies)
	return e, nil
}

func (e *Endpoint) section(member int) []byte {
	return e.region[pageSize+member*e.layout.section:][:e.layout.section]
}

func (e *Endpoint) stateOf(member int) *state { return (*state)(unsafe.Pointer(&e.section(member)[0])) }

// link returns the shared memory for what one member sends to another.
func (e *Endpoint) link(from, to int) (c *counters, queue []slot, pipe []byte) {
	l, section := &e.layout, e.section(to)
	c = (*counters)(unsafe.Pointer(&section[stateSize+from*countersSize]))
	first := (*slot)(unsafe.Pointer(&section[l.queues+from*l.queueLen*slotSize]))
	return c, unsafe.Slice(first, l.queueLen), section[l.pipes+from*l.pipeSize:][:l.pipeSize]
}

// Peer returns the link to a member.
func (e *Endpoint) Peer(member int) *Peer {
	if p := e.peers[member]; p != nil {
		return p
	}
	p := &Peer{local: e, id: idOf(member), state: e.stateOf(member), bodies: e.section(member)[e.layout.bodies:]}
	p.futex = e.heap.Futex(&p.state.awaits)
	p.outCounters, p.out, _ = e.link(e.member, member)
	p.inCounters, p.in, _ = e.link(member, e.member)
	e.peers[member] = p
	return p
}

// NewRound forgets which peers blocked the last round.
func (e *Endpoint) NewRound() { e.awaits = 0 }

// Blocked reports whether a peer blocked this round.
func (e *Endpoint) Blocked() bool { return e.awaits != 0 }

// markAwaited notes that the peer blocked this round.
func (p *Peer) markAwaited() {
	if e := p.local; e.awaits == 0 {
		e.awaits = p.id
	} else if e.awaits != p.id {
		e.awaits = anyPeer
	}
}

// Arm asks the peers that blocked this round to wake this member. A peer has no fence
// between its store and its look at that request, so both could miss the other's store.
// The caller therefore keeps polling for some microseconds before it sleeps.
func (e *Endpoint) Arm() { atomic.StoreUint32(&e.state.awaits, e.awaits) }

// Armed reports whether that request still stands, and is for this round's peers.
func (e *Endpoint) Armed() bool { return atomic.LoadUint32(&e.state.awaits) == e.awaits }

// Disarm undoes Arm.
func (e *Endpoint) Disarm() { atomic.StoreUint32(&e.state.awaits, 0) }

// Sleep waits until a peer has answered Arm, or until the timeout.
func (e *Endpoint) Sleep(timeout time.Duration) { e.futex.Wait(e.awaits, timeout) }

// wake wakes the peer if it waits for this member.
func (p *Peer) wake() {
	if awaits := atomic.LoadUint32(&p.state.awaits); awaits != 0 {
		p.wakeSlow(awaits)
	}
}

func (p *Peer) wakeSlow(awaits uint32) {
	awaitsUs := awaits == anyPeer || awaits == idOf(p.local.member)
	if awaitsUs && atomic.CompareAndSwapUint32(&p.state.awaits, awaits, 0) {
		p.futex.Wake()
	}
}

// Fail tells the peers that the bodies of this member's zero-copy sends may change or be freed.
func (e *Endpoint) Fail() { atomic.StoreUint32(&e.state.failed, 1) }

// Failed reports whether the peer has called Fail.
func (p *Peer) Failed() bool { return atomic.LoadUint32(&p.state.failed) != 0 }

// Close unmaps the region. Peers can still read what was sent to them: the
// last member to close frees the memory. Call it once, and touch the region no
// more: it may soon be another group's, or an Array.
func (e *Endpoint) Close() error {
	closed := atomic.AddUint32((*uint32)(unsafe.Pointer(&e.region[0])), 1)
	return e.heap.Unmap(e.base, e.region, int(closed) == len(e.peers))
}
