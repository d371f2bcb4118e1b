package shm

// A ring allocates a ring buffer to the bodies that a member sends, and frees them in
// the same order. Positions count bytes without end, and are taken modulo its size.
type ring struct {
	mem            []byte // its size is a power of two
	start          uint64 // of mem, in the member's bodies
	copier         copier
	head           uint64 // the position for the next body
	last           uint64 // the position of the last one
	refs           [1024]ringRef
	oldest, newest uint32 // refs[oldest:newest], modulo its length, are in use
}

// A ringRef keeps the ring, from a position on, until a peer has consumed a message.
type ringRef struct {
	position uint64
	peer     *Peer
	seq      uint64
}

func (r *ring) offset(position uint64) uint64 { return position & uint64(len(r.mem)-1) }

// put copies a body into the ring, and reports whether there was room for it and for a reference.
func (r *ring) put(body []byte) bool {
	if !r.hasRoomForRef() {
		return false
	}
	size, ringSize := uint64(len(body)+127)&^127, uint64(len(r.mem))
	position := r.head
	if r.offset(position)+size > ringSize { // a body does not wrap around
		position += ringSize - r.offset(position)
	}
	for r.oldest != r.newest && position+size-r.ref(r.oldest).position > ringSize {
		if !r.dropOldestRef() {
			return false
		}
	}
	r.copier.copy(r.mem[r.offset(position):], body)
	r.last, r.head = position, position+size
	return true
}

func (r *ring) hasRoomForRef() bool {
	return r.newest-r.oldest < uint32(len(r.refs)) || r.dropOldestRef()
}

func (r *ring) ref(i uint32) *ringRef { return &r.refs[i%uint32(len(r.refs))] }

// dropOldestRef reports false, and drops nothing, until the oldest message has been consumed.
func (r *ring) dropOldestRef() bool {
	ref := r.ref(r.oldest)
	if !ref.peer.hasConsumed(ref.seq) {
		return false
	}
	r.oldest++
	return true
}

// addRef keeps the last body for one more message, and returns its offset in the member's bodies.
func (r *ring) addRef(peer *Peer, seq uint64) uint64 {
	*r.ref(r.newest) = ringRef{r.last, peer, seq}
	r.newest++
	return r.start + r.offset(r.last)
}
