package p2p

import (
	"encoding/binary"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
)

// maxAhead is the most messages to one peer whose bodies were sent, and not yet accepted.
const maxAhead = 256

// maxFrames is the most frames that a link moves each way in one round, which holds the lock.
const maxFrames = 64

// A link has the messages between this rank and one other, or itself.
type link struct {
	endpoint *Endpoint
	rank     int
	pipe     Pipe      // nil if the peer is this rank
	shared   *shm.Pipe // the same, if it is in shared memory
	window   int
	active   bool // it is in Endpoint.active

	out outbound
	in  inbound
}

func (e *Endpoint) link(rank int) *link {
	if l := e.links[rank]; l != nil {
		return l
	}
	return e.newLink(rank)
}

func (e *Endpoint) newLink(rank int) *link {
	l := &link{endpoint: e, rank: rank}
	if rank != e.cfg.Rank {
		l.pipe = e.cfg.Connect(rank)
		l.shared, _ = l.pipe.(*shm.Pipe)
		l.window = l.pipe.Window()
	}
	e.links[rank] = l
	return l
}

// activate has a link polled, until it has nothing left to do.
func (e *Endpoint) activate(l *link) {
	if !l.active && l.pipe != nil {
		l.active = true
		e.active = append(e.active, l)
	}
}

// cost is what a body takes of the window. One that was asked for may be larger than that.
func (l *link) cost(size int) uint32 { return uint32(min(size, l.window)) }

func (l *link) fail(err error) { l.endpoint.fail(coll.WithPeer(l.rank, err)) }

// A frameKind says what follows a frame's header.
type frameKind uint32

const (
	noFrame    frameKind = iota
	eagerFrame           // the body
	offerFrame           // a coll.Location, which matters only on a shared GPU
	bodyFrame            // the body of an offer
)

// A header begins a frame. Both ends number a link's offers from 1.
//
//	bytes 0 to 7     the message's digest
//	bytes 8 to 11    its tag; in a bodyFrame, the id of its offer
//	bytes 12 to 15   the frameKind
//	bytes 16 to 31   only in an offerFrame, the location
type header [offerSize]byte

const (
	headerSize = 16
	offerSize  = 32
)

func (h *header) set(kind frameKind, digest uint64, tagOrID uint32) {
	h.start().set(kind, digest, tagOrID)
}
func (h *header) start() *shortHeader { return (*shortHeader)(h[:]) }
func (h *header) kind() frameKind     { return h.start().kind() }

// A shortHeader is the part of a header that all frames have.
type shortHeader [headerSize]byte

func (h *shortHeader) set(kind frameKind, digest uint64, tagOrID uint32) {
	binary.LittleEndian.PutUint64(h[0:], digest)
	binary.LittleEndian.PutUint64(h[8:], uint64(kind)<<32|uint64(tagOrID))
}

func (h *shortHeader) digest() uint64  { return binary.LittleEndian.Uint64(h[0:]) }
func (h *shortHeader) tagOrID() uint32 { return binary.LittleEndian.Uint32(h[8:]) }
func (h *shortHeader) kind() frameKind { return frameKind(binary.LittleEndian.Uint32(h[12:])) }

func (h *header) size() int {
	if h.kind() == offerFrame {
		return offerSize
	}
	return headerSize
}

func (h *header) setLocation(at coll.Location) {
	binary.LittleEndian.PutUint64(h[16:], at.Block)
	binary.LittleEndian.PutUint64(h[24:], at.Offset)
}

func (h *header) location() coll.Location {
	return coll.Location{Block: binary.LittleEndian.Uint64(h[16:]), Offset: binary.LittleEndian.Uint64(h[24:])}
}

// nextOffer returns the id after one. No offer has id 0.
func nextOffer(id uint32) uint32 { return max(id+1, 1) }

// bodySize returns the bytes that a message has on the pipe.
func bodySize(digest uint64) int {
	s := coll.SendOf(digest, 0, 0)
	if s.OnGPU {
		return 0
	}
	return s.Count * s.Type.Size()
}
