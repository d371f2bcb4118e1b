package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Pipe is a stream of bytes to a peer and one from it. It implements p2p.Pipe. Each stream
// has a connection of its own, which the sender dials, so that a send needs nothing of a peer
// that is busy. Receipts go back on that connection.
type Pipe struct {
	local   *Endpoint
	route   mesh.Route
	window  int
	out, in *Socket

	ahead, aheadBuf []byte // what was read before it was asked for, and its memory

	receipt  coll.Receipt
	receipts []byte // the start of one that has come in part, with room for many

	lastOut    coll.Receipt // the last that was begun
	receiptOut [receiptSize]byte
	unsent     []byte // the end of receiptOut, if the socket had no room for that
	receiptErr error  // of a write of one
}

const (
	// readAhead is the least that a Read asks the kernel for, so that a header and a short body take one system call.
	readAhead   = 2 << 10
	receiptSize = 16
)

// Pipe returns the streams to and from the peer of a route, in a group of so many ranks.
func (e *Endpoint) Pipe(route mesh.Route, ranks int) *Pipe {
	// A window is about what the kernel would buffer, unless all peers' together would be too much.
	return &Pipe{local: e, route: route, window: min(max((64<<20)/ranks, 64<<10), 4<<20)}
}

// Window implements p2p.Pipe.
func (p *Pipe) Window() int { return p.window }

// Write implements p2p.Pipe.
func (p *Pipe) Write(head, body []byte) (int, error) {
	if p.out == nil {
		p.out = p.local.Open(p.route, true)
		p.receipts = make([]byte, 0, readAhead)
	}
	return p.out.Write(head, body)
}

// Read implements p2p.Pipe.
func (p *Pipe) Read(dst []byte) (int, error) {
	if p.in == nil {
		p.in = p.local.Open(p.route, false)
		p.aheadBuf = make([]byte, readAhead)
	}
	if len(p.ahead) == 0 {
		if len(dst) >= readAhead {
			return p.in.Read(dst)
		}
		n, err := p.in.Read(p.aheadBuf)
		if n == 0 {
			return 0, err
		}
		p.ahead = p.aheadBuf[:n]
	}
	n := copy(dst, p.ahead)
	p.ahead = p.ahead[n:]
	return n, nil
}

// SendReceipt implements p2p.Pipe.
func (p *Pipe) SendReceipt(r coll.Receipt) (sent bool) {
	if len(p.unsent) > 0 && !p.writeReceipt() {
		return false
	}
	if r == p.lastOut { // the peer may close once it has that, and its kernel would answer a copy with a reset
		return true
	}
	p.lastOut = r
	binary.LittleEndian.PutUint32(p.receiptOut[0:], r.Accepted)
	binary.LittleEndian.PutUint32(p.receiptOut[4:], r.Bytes)
	binary.LittleEndian.PutUint32(p.receiptOut[8:], r.Wanted)
	binary.LittleEndian.PutUint32(p.receiptOut[12:], r.OnNCCL)
	p.unsent = p.receiptOut[:]
	return p.writeReceipt()
}

// writeReceipt reports whether the receipt is out. A few hundred can fill the socket, since
// the kernel counts each packet's overhead until the peer's host has acknowledged it.
func (p *Pipe) writeReceipt() bool {
	n, err := p.in.Write(p.unsent, nil)
	if err != nil { // the message has come all the same
		p.receiptErr = err
		n = len(p.unsent)
	}
	p.unsent = p.unsent[n:]
	return len(p.unsent) == 0
}

// ReceiptInTransit implements p2p.Pipe.
func (p *Pipe) ReceiptInTransit() (bool, error) {
	if p.receiptErr != nil || p.in == nil || p.in.fd < 0 || !hasUnacknowledged(p.in.fd) {
		return false, p.receiptErr
	}
	// The bytes may have been acknowledged just before the connection broke, so look again.
	if isBroken(p.in.fd) && hasUnacknowledged(p.in.fd) {
		return false, errReset
	}
	return true, nil
}

var errReset = fmt.Errorf("%w: the connection was reset", coll.ErrPeerLost)

// Receipt implements p2p.Pipe. The caller must have sent a message that is not yet accepted.
func (p *Pipe) Receipt() (coll.Receipt, error) {
	buf := p.receipts
	n, err := p.out.Read(buf[len(buf):cap(buf)])
	buf = buf[:len(buf)+n]
	whole := len(buf) - len(buf)%receiptSize
	if whole > 0 {
		last := buf[whole-receiptSize:]
		p.receipt = coll.Receipt{
			Accepted: binary.LittleEndian.Uint32(last[0:]), Bytes: binary.LittleEndian.Uint32(last[4:]),
			Wanted: binary.LittleEndian.Uint32(last[8:]), OnNCCL: binary.LittleEndian.Uint32(last[12:]),
		}
	}
	p.receipts = append(buf[:0], buf[whole:]...)
	return p.receipt, err
}
