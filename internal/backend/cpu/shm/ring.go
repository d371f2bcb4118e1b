package shm

// A ring allocates a member's ring buffer to the bodies that it sends, and frees them in
// the same order. Positions count bytes without end, and are taken modulo RingSize.
type ring struct {
	mem            []byte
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

// put copies a body into the ring, and reports whether there was room.
func (r *ring) put(body []byte) bool {
	size := uint64(len(body)+127) &^ 127
	position := r.head
	if position%RingSize+size > RingSize { // a body does not wrap around
		position += RingSize - position%RingSize
	}
	for r.oldest != r.newest && position+size-r.ref(r.oldest).position > RingSize {
		if !r.dropOldestRef() {
			return false
		}
	}
	r.copier.copy(r.mem[position%RingSize:], body)
	r.last, r.head = position, position+size
	return true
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

// addRef keeps the last body for one more message, and returns its offset.
func (r *ring) addRef(peer *Peer, seq uint64) uint64 {
	*r.ref(r.newest) = ringRef{r.last, peer, seq}
	r.newest++
	return r.last % RingSize
}
