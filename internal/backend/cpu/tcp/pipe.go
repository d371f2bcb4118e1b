package tcp

import "github.com/allsum-go/allsum/internal/wire/mesh"

// A Pipe is a stream of bytes to a peer and one from it. Each has a connection
// of its own, which the sender dials, so that a send needs nothing of a peer
// that is busy. Acknowledgements go back on that connection, one byte each.
type Pipe struct {
	local   *Endpoint
	route   mesh.Route
	out, in *Socket
	acked   uint32
	acks    [256]byte
}

// Pipe returns the streams to and from the peer of a route.
func (e *Endpoint) Pipe(route mesh.Route) *Pipe { return &Pipe{local: e, route: route} }

// Write sends as much as fits of head and then body, and returns how much.
func (p *Pipe) Write(head, body []byte) (int, error) {
	if p.out == nil {
		p.out = p.local.Open(p.route, true)
	}
	return p.out.Write(head, body)
}

// Read fills as much of dst as has come, and returns how much.
func (p *Pipe) Read(dst []byte) (int, error) {
	if p.in == nil {
		p.in = p.local.Open(p.route, false)
	}
	return p.in.Read(dst)
}

// Ack tells the peer that one more of its messages was accepted.
func (p *Pipe) Ack() {
	// There is always room, since the sender's window is far smaller than a socket's
	// buffer. An error means that the sender is gone, but its message has come.
	_, _ = p.in.Write(p.acks[:1], nil)
}

// Acked returns how many of our messages the peer has accepted. The caller must
// have sent one that is not yet acknowledged.
func (p *Pipe) Acked() (uint32, error) {
	n, err := p.out.Read(p.acks[:])
	p.acked += uint32(n)
	return p.acked, err
}
