package shm

import (
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"
)

// RingSize is the bytes in which one rank's outgoing messages wait.
const RingSize = 2 << 20

// A group's region has a first page, then one home for each member:
//
//	door                   the member's state
//	one desk per sender    counters
//	one mailbox per sender a queue of letters
//	one pipe per sender    the bytes of Send and Recv
//	ring                   the bodies of the letters that this member sends
//
// Mailboxes and pipes shrink as the members grow in number, so a home stays
// near 7 MiB; and a page costs nothing until it is touched.
type layout struct {
	letters, pipe                       int // in one mailbox; bytes in one pipe
	desks, mailboxes, pipes, ring, home int // offsets in a home, and its size
}

const pageSize = 4096

func layoutFor(members int) layout {
	share := func(total, least, most int) int { return min(max(total>>bits.Len(uint(members-1)), least), most) }
	pages := func(size int) int { return (size + pageSize - 1) &^ (pageSize - 1) }
	l := layout{letters: share(2048, 2, 128), pipe: share(4<<20, 256, 256<<10), desks: int(unsafe.Sizeof(door{}))}
	l.mailboxes = l.desks + members*int(unsafe.Sizeof(desk{}))
	l.pipes = pages(l.mailboxes + members*l.letters*int(unsafe.Sizeof(letter{})))
	l.ring = pages(l.pipes + members*l.pipe)
	l.home = l.ring + RingSize
	return l
}

// RegionSize returns the bytes that a group with so many members on a host reserves.
func RegionSize(members int) int { return pageSize + members*layoutFor(members).home }

// apart pads a word to two cache lines, which processors fetch in pairs.
type apart [124]byte

// A door shows its owner's state. Peers read it often, and it seldom changes.
type door struct {
	// The owner sets asleep before it sleeps, to the name of the member that it
	// waits for, or to anyone. That member clears it, and rings.
	asleep uint32
	failed uint32 // the owner sets it before it takes back what it lent
	_      [120]byte
}

// A desk holds the counters between one sender and the home's owner.
type desk struct {
	read uint32 // by the owner: letters that it is done with, bodies and loans too
	_    apart

	drained uint32 // by the owner: bytes taken from the pipe
	acked   uint32 // by the owner: messages accepted from the pipe
	_       [120]byte

	filled uint32 // by the sender: publishes the bytes put in the pipe
	_      apart
}

// A Port is one member's end of a region. One goroutine at a time uses it.
type Port struct {
	heap    Heap
	base    uint64
	region  []byte
	door    *door
	bell    Bell
	layout  layout
	peers   []*Peer // by member; nil until needed
	member  int
	name    uint32
	awaited uint32 // the name of the peer that held this round up
	outbox  outbox
	loans   loans
}

// A Peer is the link to another member.
type Peer struct {
	port *Port
	name uint32
	door *door
	bell Bell

	out, in         []letter // the mailbox in the peer's home, and in ours
	outDesk, inDesk *desk
	ring            []byte // the peer's
	taken           uint32
	posted          uint64
	readSeen        uint64 // outDesk.read when last loaded
	lastLoan        uint64 // posted, as of the last loan
	borrowed        bool   // the letter in hand is a loan

	pipe Pipe
}

// Open maps the region at base, of RegionSize(members) bytes, as one member.
func Open(heap Heap, base uint64, member, members int) (*Port, error) {
	region, err := heap.Map(base, RegionSize(members))
	if err != nil {
		return nil, err
	}
	p := &Port{
		heap: heap, base: base, region: region, layout: layoutFor(members), member: member, peers: make([]*Peer, members),
		name: uint32(member + 2), loans: loans{blocks: map[uint64]*borrowed{}},
	}
	p.door = p.doorOf(member)
	p.bell = heap.Bell(&p.door.asleep)
	p.outbox.ring, p.outbox.copier.epoch = p.home(member)[p.layout.ring:], time.Now()
	return p, nil
}

func (p *Port) home(m int) []byte  { return p.region[pageSize+m*p.layout.home:][:p.layout.home] }
func (p *Port) doorOf(m int) *door { return (*door)(unsafe.Pointer(&p.home(m)[0])) }

// Peer returns the link to a member.
func (p *Port) Peer(m int) *Peer {
	if p.peers[m] != nil {
		return p.peers[m]
	}
	l, me := p.layout, p.member
	deskOf := func(from, to int) *desk {
		return (*desk)(unsafe.Pointer(&p.home(to)[l.desks+from*int(unsafe.Sizeof(desk{}))]))
	}
	mailbox := func(from, to int) []letter {
		return unsafe.Slice((*letter)(unsafe.Pointer(&p.home(to)[l.mailboxes+from*l.letters*int(unsafe.Sizeof(letter{}))])), l.letters)
	}
	pipe := func(from, to int) []byte { return p.home(to)[l.pipes+from*l.pipe:][:l.pipe] }
	peer := &Peer{
		port: p, name: uint32(m + 2), door: p.doorOf(m), bell: p.heap.Bell(&p.doorOf(m).asleep), ring: p.home(m)[l.ring:],
		out: mailbox(me, m), in: mailbox(m, me), outDesk: deskOf(me, m), inDesk: deskOf(m, me),
	}
	peer.pipe = Pipe{peer: peer, out: pipe(me, m), in: pipe(m, me)}
	p.peers[m] = peer
	return peer
}

// A member's name on a door is its number plus 2.
const anyone = 1

// Forget starts a new round of attempts.
func (p *Port) Forget() { p.awaited = 0 }

// Stuck reports whether a peer held this round up.
func (p *Port) Stuck() bool { return p.awaited != 0 }

// holdsUp notes that this round waits for the peer. It returns false.
func (e *Peer) holdsUp() bool {
	if p := e.port; p.awaited == 0 {
		p.awaited = e.name
	} else if p.awaited != e.name {
		p.awaited = anyone
	}
	return false
}

// Arm asks the peers that held this round up to ring from now on. They look for
// the request without a fence, so the caller keeps polling for some microseconds
// before it sleeps.
func (p *Port) Arm() { atomic.StoreUint32(&p.door.asleep, p.awaited) }

// Armed reports whether that request stands, and is for this round's peers.
func (p *Port) Armed() bool { return atomic.LoadUint32(&p.door.asleep) == p.awaited }

// Disarm undoes Arm.
func (p *Port) Disarm() { atomic.StoreUint32(&p.door.asleep, 0) }

// Sleep waits until a peer has rung since Arm, for at most the nanoseconds given.
func (p *Port) Sleep(nanos int64) { p.bell.Sleep(p.awaited, nanos) }

func (e *Peer) wake() {
	if awaited := atomic.LoadUint32(&e.door.asleep); awaited != 0 {
		e.ringBell(awaited)
	}
}

func (e *Peer) ringBell(awaited uint32) {
	if (awaited == anyone || awaited == e.port.name) && atomic.CompareAndSwapUint32(&e.door.asleep, awaited, 0) {
		e.bell.Ring()
	}
}

// Fail tells the peers that what this member lent can no longer be trusted.
func (p *Port) Fail() { atomic.StoreUint32(&p.door.failed, 1) }

// Close unmaps the region. Peers can still read what was sent to them: the
// last member to close frees the memory.
func (p *Port) Close() error {
	p.loans.sweep(p.heap, true)
	closed := atomic.AddUint32((*uint32)(unsafe.Pointer(&p.region[0])), 1)
	return p.heap.Unmap(p.base, p.region, int(closed) == len(p.peers))
}
