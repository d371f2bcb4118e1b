package p2p

import "github.com/allsum-go/allsum/internal/backend/cpu/shm"

// This file has the fast path: a message that is one record of a pipe in shared memory,
// and whose receive is posted. It does what the general path would, in a third of the time.

// sendShort reports whether it has sent a message in host memory.
func (e *Endpoint) sendShort(m *Message) bool {
	l := e.links[m.Peer]
	if l == nil || l.shared == nil || l.out.queue.first != nil || !l.hasRoom(m) {
		return false
	}
	size := headerSize + len(m.Body)
	record := l.shared.Reserve(size)
	if len(record) < size {
		return false
	}
	// The receiver polls the record's first line, and would take it back if that were written first.
	body := m.Body
	if first := shm.FirstLine - headerSize; len(body) > first {
		copy(record[shm.FirstLine:], body[first:])
		body = body[:first]
	}
	copy(record[headerSize:], body)
	(*shortHeader)(record).set(eagerFrame, m.Digest, uint32(m.Tag))
	l.shared.Publish(size)
	l.takeRoom(m)
	return true
}

// receiveShort reports whether it has completed a receive with what has come, between two bodies.
func (l *link) receiveShort(record []byte) bool {
	in := &l.in
	if in.read > 0 || l.endpoint.numWildcards > 0 || len(record) < headerSize || (*shortHeader)(record).kind() != eagerFrame {
		return false
	}
	h := (*shortHeader)(record)
	receives := in.posted.at(int32(h.tagOrID()))
	r := receives.first
	if r == nil || r.Digest != h.digest() || len(record) < headerSize+len(r.Body) {
		return false
	}
	receives.pop()
	copy(r.Body, record[headerSize:])
	l.shared.Discard(headerSize + len(r.Body))
	in.arrived++
	l.endpoint.progress.moved = true
	l.accept(r)
	return true
}
