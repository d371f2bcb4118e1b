package rdmalab

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A segment is a switch, or, if negative, a direct cable. Frames pass only between ports of one segment.
type segment int

const (
	mgmtSwitch segment = iota
	firstRailSwitch
)

// A fabric is all the switches and cables of a lab.
type fabric struct {
	running sync.WaitGroup

	mu      sync.Mutex
	ports   []*port
	learned map[[6]byte]*port // by MAC address
	routed  netip.Prefix      // if valid, the only sources that the rails' switches pass
	cables  int
}

// A port is where a NIC meets the fabric.
type port struct {
	conn  net.Conn // carries each frame after its length, in four bytes
	queue chan frame
	home  segment

	// The fabric's mutex guards the rest.
	segment            segment
	fault              PortFault
	roceSeen, longSeen int // packets to the host, for DropEvery and CorruptEvery
}

func (f *fabric) attach(conn net.Conn, home segment) *port {
	p := &port{conn: conn, queue: make(chan frame, 4096), home: home, segment: home}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ports = append(f.ports, p)
	closed := make(chan struct{})
	f.running.Go(func() { p.transmit(closed) })
	f.running.Go(func() {
		f.receive(p)
		close(closed)
	})
	return p
}

func (f *fabric) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.routed = netip.Prefix{}
	for _, p := range f.ports {
		p.segment = p.home
		p.fault = PortFault{}
	}
}

// receive forwards what the host sends, until the connection ends.
func (f *fabric) receive(p *port) {
	const burst = 10 * time.Millisecond // lets a paced port make up for a late timer
	in := bufio.NewReaderSize(p.conn, 64<<10)
	var due time.Time
	for {
		var length uint32
		if binary.Read(in, binary.BigEndian, &length) != nil {
			return
		}
		data := make(frame, length)
		if _, err := io.ReadFull(in, data); err != nil {
			return
		}
		if mbit := f.forward(p, data); mbit > 0 {
			wait := max(time.Until(due), -burst) + time.Duration(8*length)*time.Microsecond/time.Duration(mbit)
			due = time.Now().Add(wait)
			time.Sleep(wait)
		}
	}
}

// forward queues a frame at the ports that should get it, and returns the limit on the sender's rate.
func (f *fabric) forward(from *port, data frame) (mbit int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	unrouted := f.routed.IsValid() && from.segment >= firstRailSwitch && !f.routed.Contains(data.sourceIPv4())
	if len(data) < ethernetHeader || unrouted || from.fault.blocks(data) {
		return from.fault.Mbit
	}
	f.learned[data.sourceMAC()] = from
	targets := f.ports
	if known := f.learned[data.destinationMAC()]; known != nil && known.segment == from.segment {
		targets = []*port{known}
	}
	for _, to := range targets {
		if to != from && to.segment == from.segment && !to.fault.blocks(data) {
			to.enqueue(data)
		}
	}
	return from.fault.Mbit
}

func (p *port) enqueue(data frame) {
	if p.fault.DropEvery > 0 && data.isRoCE() {
		p.roceSeen++
		if p.roceSeen%p.fault.DropEvery == 0 {
			return
		}
	}
	if p.fault.CorruptEvery > 0 && data.isRoCE() && len(data) > 1000 {
		p.longSeen++
		if p.longSeen%p.fault.CorruptEvery == 0 {
			data = slices.Clone(data) // other ports may have it too
			data[len(data)/2] ^= 1
		}
	}
	select {
	case p.queue <- data:
	default: // a switch drops what its buffer cannot hold
	}
}

func (p *port) transmit(closed <-chan struct{}) {
	for {
		select {
		case data := <-p.queue:
			parts := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(data))), data}
			_, _ = parts.WriteTo(p.conn) // receive notices that the connection has ended
		case <-closed:
			return
		}
	}
}
