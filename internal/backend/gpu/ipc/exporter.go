package ipc

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// A Exporter lets other ranks map a device's blocks. It is safe from any goroutine.
type Exporter struct {
	// Name is that of its socket, which anyone can see, a space, and a password.
	// Only the ranks learn it, so the job's token guards this memory too.
	Name string

	pass     string
	export   func(addr uintptr) (driver.Handle, error)
	listener *net.UnixListener
	running  sync.WaitGroup

	mu      sync.Mutex
	last    uint64
	offered map[uintptr]*loan
	loans   map[uint64]*loan // those offered, and those recalled but not yet back
	wires   map[*wire]bool   // nil once closed
}

// A loan is a block that has been offered. Its number is never used again, so a
// rank that is late for a failed call cannot reach what now has that address.
type loan struct {
	number  uint64
	addr    uintptr
	size    int
	holders map[*wire]bool
	back    chan struct{} // nil until it is recalled
}

// NewExporter starts to answer borrowers. It calls export from its own goroutines.
func NewExporter(export func(addr uintptr) (driver.Handle, error)) (*Exporter, error) {
	socket, pass := "@allsum-gpu-"+rand.Text(), rand.Text()
	l := &Exporter{
		Name: socket + " " + pass, pass: pass, export: export,
		offered: map[uintptr]*loan{}, loans: map[uint64]*loan{}, wires: map[*wire]bool{},
	}
	var err error
	if l.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: socket}); err != nil {
		return nil, err
	}
	l.running.Go(l.accept)
	return l, nil
}

// Export returns the number by which a block can be borrowed, until it is recalled.
func (l *Exporter) Export(addr uintptr, size int) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.offered[addr]
	if o == nil {
		l.last++
		o = &loan{number: l.last, addr: addr, size: size, holders: map[*wire]bool{}}
		l.offered[addr], l.loans[o.number] = o, o
	}
	return o.number
}

// Revoke withdraws a block. It returns a channel that is closed once no borrower
// maps it, or nil if it was never offered.
func (l *Exporter) Revoke(addr uintptr) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.offered[addr]
	if o == nil {
		return nil
	}
	delete(l.offered, addr)
	o.back = make(chan struct{})
	for w := range o.holders {
		l.running.Go(func() { w.send(message{Block: o.number}) }) // a frozen borrower reads nothing
	}
	l.release(o, nil)
	return o.back
}

// release strikes a holder off a loan.
func (l *Exporter) release(o *loan, w *wire) {
	if delete(o.holders, w); o.back != nil && len(o.holders) == 0 {
		delete(l.loans, o.number)
		close(o.back)
	}
}

func (l *Exporter) accept() {
	for {
		conn, err := l.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		w := &wire{conn: conn}
		l.mu.Lock()
		if l.wires != nil && shm.SameUser(conn) == nil {
			l.wires[w] = true
			l.running.Go(func() { l.serve(w) })
		} else {
			conn.Close()
		}
		l.mu.Unlock()
	}
}

// serve answers one borrower. One that hangs up has ended, or unmapped everything.
func (l *Exporter) serve(w *wire) {
	defer w.conn.Close()
	w.receive(func(m message) {
		if m.Number != 0 {
			w.send(l.answer(w, m))
			return
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if o := l.loans[m.Block]; o != nil {
			l.release(o, w)
		}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wires == nil { // it was this end that hung up
		return
	}
	delete(l.wires, w)
	for _, o := range l.loans {
		l.release(o, w)
	}
}

func (l *Exporter) answer(w *wire, m message) message {
	if subtle.ConstantTimeCompare([]byte(m.Pass), []byte(l.pass)) == 0 {
		m.Trouble = "the password is wrong"
		return m
	}
	l.mu.Lock()
	o := l.loans[m.Block]
	if o == nil || o.back != nil {
		l.mu.Unlock()
		m.Trouble = "it has been freed"
		return m
	}
	o.holders[w] = true
	l.mu.Unlock()
	if m.Addr, m.Size = o.addr, o.size; !m.Local {
		var err error
		if m.Handle, err = l.export(o.addr); err != nil {
			m.Trouble = err.Error()
		}
	}
	return m
}

// Close hangs up on the borrowers, which then unmap what they still have.
func (l *Exporter) Close() {
	l.listener.Close()
	l.mu.Lock()
	for w := range l.wires {
		w.conn.Close()
	}
	l.wires = nil
	l.mu.Unlock()
	l.running.Wait()
}
