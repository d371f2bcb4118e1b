package p2p

import (
	"errors"
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
)

// inbound is a link's state as a receiver.
type inbound struct {
	posted        byTag // the receives that name this peer, and have no message yet
	receives      int   // how many need this link: those, and those whose message is not complete
	unexpected    byTag // the arrivals that have no receive yet
	numUnexpected int
	arrived       uint32 // counts the messages

	header  header
	read    int       // of the header
	current *transfer // the receive or the arrival whose body is being read
	rest    []byte    // what is missing of that body
	closed  bool      // the peer has closed its connection

	offers    map[uint32]*transfer // by id; the receives and arrivals whose body has not begun
	lastOffer uint32
	wanted    []uint32 // offers to ask for, one at a time; those before asked are done
	asked     int

	receipt, sentReceipt coll.Receipt
	earlyReceipts        uint // counts those that were sent at once, though not urgent
}

var errDamaged = fmt.Errorf("%w: its message is damaged", coll.ErrMismatch)

// receiving reports whether the pipe may hold something that a receive waits for. Otherwise
// it is not read, so that most messages go straight from there to their receive's buffer.
func (l *link) receiving() bool {
	return l.in.receives > 0 || l.endpoint.numWildcards > 0 && !l.in.closed
}

// progressReceives does what can be done without waiting.
func (l *link) progressReceives() {
	for i := 0; i < maxFrames && l.receiving() && l.endpoint.err == nil; i++ {
		if l.shared != nil && l.in.current == nil {
			record := l.shared.Peek()
			if len(record) == 0 {
				break
			}
			if l.receiveShort(record) {
				continue
			}
		}
		if !l.readFrame() {
			break
		}
	}
	l.sendReceipt()
}

// readFrame reads on, and reports whether it has come to the end of a frame.
func (l *link) readFrame() bool {
	in := &l.in
	if in.current == nil {
		if !l.readHeader() {
			return false
		}
		l.beginMessage()
		if in.current == nil {
			return true
		}
	}
	if len(in.rest) > 0 {
		in.rest = in.rest[l.read(in.rest):]
		if len(in.rest) > 0 {
			return false
		}
	}
	t := in.current
	in.current, in.rest = nil, nil
	if !t.isArrival() {
		l.accept(t)
	}
	return true
}

func (l *link) readHeader() bool {
	in := &l.in
	if in.read < headerSize {
		in.read += l.read(in.header[in.read:headerSize])
	}
	if in.read >= headerSize && in.read < in.header.size() {
		in.read += l.read(in.header[in.read:])
	}
	if in.read < headerSize || in.read < in.header.size() {
		return false
	}
	in.read = 0
	return true
}

func (l *link) read(dst []byte) int {
	n, err := l.pipe.Read(dst)
	switch {
	case n > 0:
		l.endpoint.progress.moved = true
	case err == nil:
	case l.in.receives == 0 && (errors.Is(err, tcp.ErrClosed) || l.endpoint.cfg.MayExit && errors.Is(err, coll.ErrPeerLost)):
		l.in.closed = true // only receives from any rank were looking, and another rank can serve those
	default:
		l.fail(err)
	}
	return n
}

// beginMessage acts on a header. If a body follows, it sets current and rest.
func (l *link) beginMessage() {
	e, in := l.endpoint, &l.in
	h := in.header.start()
	if h.kind() == bodyFrame {
		l.beginOfferedBody(in.offers[h.tagOrID()])
		return
	}
	a := e.newArrival()
	a.link, a.Tag, a.Digest = l, int32(h.tagOrID()), h.digest()
	in.arrived++
	a.number = in.arrived
	switch h.kind() {
	case eagerFrame:
		in.current = a
	case offerFrame:
		if in.offers == nil {
			in.offers = map[uint32]*transfer{}
		}
		in.lastOffer = nextOffer(in.lastOffer)
		a.offer, a.location = in.lastOffer, in.header.location()
		in.offers[a.offer] = a
	default:
		l.fail(errDamaged)
		return
	}
	if !e.arrive(a) && in.current == a {
		l.bufferBody(a)
	}
}

func (l *link) beginOfferedBody(t *transfer) {
	in := &l.in
	if t == nil {
		l.fail(errDamaged)
		return
	}
	delete(in.offers, t.offer)
	if in.receipt.Wanted == t.offer {
		l.askForNext()
	}
	t.offer = 0
	if t.isArrival() {
		l.bufferBody(t)
	} else {
		in.current, in.rest = t, t.Body
	}
}

// bufferBody has the body that follows read into an arrival's own buffer.
func (l *link) bufferBody(a *transfer) {
	size := bodySize(a.Digest)
	if size < 0 || size > l.window {
		l.fail(errDamaged)
		return
	}
	a.allocBody(size)
	l.in.current, l.in.rest = a, a.Body
}

// takeOver makes a receive go on with the arrival that it has matched.
func (l *link) takeOver(r, a *transfer) {
	in := &l.in
	switch {
	case a.offer != 0:
		r.offer, r.location = a.offer, a.location
		in.offers[r.offer] = r
		if r.onGPU() {
			l.endpoint.copies.push(r)
		} else {
			l.want(r)
		}
	case in.current == a:
		got := copy(r.Body, a.Body[:len(a.Body)-len(in.rest)])
		in.current, in.rest = r, r.Body[got:]
	default:
		copy(r.Body, a.Body)
		l.accept(r)
	}
}

// want asks for the body of a receive's offer, after those that are wanted already.
func (l *link) want(r *transfer) {
	l.in.wanted = append(l.in.wanted, r.offer)
	if l.in.receipt.Wanted == 0 {
		l.askForNext()
	}
}

// askForNext skips the offers whose bodies have come unasked.
func (l *link) askForNext() {
	in := &l.in
	in.receipt.Wanted = 0
	for ; in.asked < len(in.wanted) && in.receipt.Wanted == 0; in.asked++ {
		if id := in.wanted[in.asked]; in.offers[id] != nil {
			in.receipt.Wanted = id
		}
	}
	if 2*in.asked >= len(in.wanted) {
		in.wanted = append(in.wanted[:0], in.wanted[in.asked:]...)
		in.asked = 0
	}
}

// accept completes a receive that has all of its message.
func (l *link) accept(r *transfer) {
	in := &l.in
	in.receives--
	in.receipt.Accepted++
	in.receipt.Bytes += l.cost(len(r.Body))
	if l.travelsByNCCL(r) {
		in.receipt.OnNCCL++
	}
	l.endpoint.complete(r)
}
