package shm

// An outbox hands out a member's ring, oldest space first. Places count bytes
// without end, and wrap onto the ring.
type outbox struct {
	ring   []byte
	copier copier
	head   uint64 // where the next body goes
	last   uint64 // where the last one went
	claims [1024]claim
	oldest uint32 // claims[oldest:newest], modulo its length, are in force
	newest uint32
}

// A claim keeps the ring, from a place on, until a peer has read a letter.
type claim struct {
	place  uint64
	peer   *Peer
	letter uint64
}

// put copies a body into the ring, and reports whether there was room.
func (o *outbox) put(body []byte) bool {
	size := uint64(len(body)+127) &^ 127
	place := o.head
	if place%RingSize+size > RingSize {
		place += RingSize - place%RingSize
	}
	for o.oldest != o.newest && place+size-o.at(o.oldest).place > RingSize {
		if !o.retire() {
			return false
		}
	}
	o.copier.copy(o.ring[place%RingSize:], body)
	o.head, o.last = place+size, place
	return true
}

func (o *outbox) at(i uint32) *claim { return &o.claims[i%uint32(len(o.claims))] }

// retire drops the oldest claim if its letter has been read.
func (o *outbox) retire() bool {
	c := o.at(o.oldest)
	if !c.peer.hasRead(c.letter) {
		return false
	}
	o.oldest++
	return true
}

// canClaim reports whether there is room for another claim.
func (o *outbox) canClaim() bool { return o.newest-o.oldest < uint32(len(o.claims)) || o.retire() }

// claim keeps the last body for one more letter, and returns its offset.
func (o *outbox) claim(peer *Peer, letter uint64) uint64 {
	*o.at(o.newest) = claim{o.last, peer, letter}
	o.newest++
	return o.last % RingSize
}
