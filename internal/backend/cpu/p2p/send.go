package p2p

import "github.com/allsum-go/allsum/internal/coll"

// outbound is a link's state as a sender.
type outbound struct {
	queue   queue // the sends that have a frame to write; only the first may have begun
	header  header
	body    []byte // of the first's frame
	written int    // of that frame, with its header
	tries   int    // see maxTries

	offers    map[uint32]*transfer // by id; those whose body is not yet in the queue
	lastOffer uint32
	pushed    uint32 // no offer up to this id waits for room in the window

	receipt       coll.Receipt // the peer's, as it was last read
	bodies, bytes uint32       // how many bodies were sent or queued, and their cost; the receipt counts the same
	lastDigest    uint64       // of the last of those
	lastTag       int32

	onNCCL        queue // written sends whose data travels by NCCL, until they have met their receives
	matchedOnNCCL uint32
}

func (e *Endpoint) send(t *transfer) {
	l := e.link(t.Peer)
	t.link = l
	if t.onGPU() && e.mover != nil {
		t.location = e.mover.Locate(t.gpuBuffer())
	}
	if l.pipe == nil {
		e.sendToSelf(t)
		return
	}
	l.out.queue.push(t)
	if l.out.queue.first == t {
		l.writeFrames()
	}
	if l.sending() {
		e.activate(l)
	}
}

// sending reports whether the link has work as a sender.
func (l *link) sending() bool { return l.out.queue.first != nil || l.awaitsReceipt() }

func (l *link) awaitsReceipt() bool {
	o := &l.out
	return len(o.offers) > 0 || o.onNCCL.first != nil || l.endpoint.closing != nil && o.unaccepted() > 0
}

func (o *outbound) unaccepted() int { return int(o.bodies - o.receipt.Accepted) }

// progressSends does what can be done without waiting.
func (l *link) progressSends() {
	if l.awaitsReceipt() {
		l.readReceipt()
		l.releaseOffers()
		l.completeOnNCCL()
	}
	l.writeFrames()
}

func (l *link) readReceipt() {
	receipt, err := l.pipe.Receipt()
	if err != nil {
		l.fail(err)
	} else if receipt != l.out.receipt {
		l.out.receipt = receipt
		l.endpoint.progress.moved = true
	}
}

// releaseOffers queues the body that the receiver wants, and the oldest ones that now fit the window.
func (l *link) releaseOffers() {
	o := &l.out
	if t := o.offers[o.receipt.Wanted]; t != nil {
		l.queueBody(t)
	}
	for o.pushed != o.lastOffer {
		t := o.offers[nextOffer(o.pushed)]
		if t != nil && l.mayGoAhead(t) {
			if !l.hasRoom(&t.Message) {
				return
			}
			l.queueBody(t)
		}
		o.pushed = nextOffer(o.pushed)
	}
}

func (l *link) queueBody(t *transfer) {
	delete(l.out.offers, t.offer)
	l.takeRoom(&t.Message)
	l.out.queue.push(t)
}

// mayGoAhead reports whether a message can ever be sent before its receive. On a shared GPU the
// receiver copies from the sender's buffer, and then asks for the body, which is empty.
func (l *link) mayGoAhead(t *transfer) bool { return len(t.Body) <= l.window && !t.onGPU() }

func (l *link) hasRoom(m *Message) bool {
	o := &l.out
	return o.unaccepted() < maxAhead && int(o.bytes-o.receipt.Bytes)+len(m.Body) <= l.window
}

func (l *link) takeRoom(m *Message) {
	o := &l.out
	o.bodies++
	o.bytes += l.cost(len(m.Body))
	o.lastDigest, o.lastTag = m.Digest, m.Tag
}

func (l *link) travelsByNCCL(t *transfer) bool { return t.onGPU() && l.endpoint.mover == nil }

// completeOnNCCL ends the sends that have met their receives. They cannot end sooner, or the
// device could wait forever for a rank that disagrees. They have no tags, and so meet them in order.
func (l *link) completeOnNCCL() {
	for o := &l.out; o.onNCCL.first != nil && o.matchedOnNCCL != o.receipt.OnNCCL; o.matchedOnNCCL++ {
		l.endpoint.complete(o.onNCCL.pop())
	}
}

func (l *link) writeFrames() {
	o := &l.out
	for i := 0; i < maxFrames && o.queue.first != nil && l.endpoint.err == nil; i++ {
		if o.header.kind() == noFrame && !l.beginFrame(o.queue.first) {
			return
		}
		head := o.header[:o.header.size()]
		n, err := l.pipe.Write(head[min(o.written, len(head)):], o.body[max(o.written-len(head), 0):])
		if err != nil {
			l.fail(err)
			return
		}
		if n > 0 {
			l.endpoint.progress.moved = true
		}
		o.written += n
		if o.written < len(head)+len(o.body) {
			return
		}
		l.endFrame(o.queue.pop())
	}
}

// maxTries is how often a blocking send looks for room in the window, before it is offered. In a
// stream of short messages the room soon comes, and an offer would cost more than the message.
const maxTries = 32

// beginFrame reports false if the send is to wait for room a little longer.
func (l *link) beginFrame(t *transfer) bool {
	o := &l.out
	switch {
	case t.offer != 0:
		o.header.set(bodyFrame, t.Digest, t.offer)
		o.body = t.Body
	case l.isEager(t):
		l.takeRoom(&t.Message)
		o.header.set(eagerFrame, t.Digest, uint32(t.Tag))
		o.body = t.Body
	case l.mayGoAhead(t) && o.tries < maxTries && !t.request.posted() && !l.endpoint.background.polling:
		o.tries++
		return false
	default:
		o.header.set(offerFrame, t.Digest, uint32(t.Tag))
		o.header.setLocation(t.location)
	}
	o.tries = 0
	return true
}

func (l *link) isEager(t *transfer) bool {
	if !l.mayGoAhead(t) {
		return l.travelsByNCCL(t)
	}
	if !l.hasRoom(&t.Message) {
		l.readReceipt()
	}
	return l.hasRoom(&t.Message)
}

func (l *link) endFrame(t *transfer) {
	o := &l.out
	kind := o.header.kind()
	o.header.set(noFrame, 0, 0)
	o.body, o.written = nil, 0
	switch {
	case kind == offerFrame:
		if o.offers == nil {
			o.offers = map[uint32]*transfer{}
		}
		o.lastOffer = nextOffer(o.lastOffer)
		t.offer = o.lastOffer
		o.offers[t.offer] = t
	case l.travelsByNCCL(t):
		o.onNCCL.push(t)
	default:
		l.endpoint.complete(t)
	}
}
