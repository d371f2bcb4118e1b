package ipc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Importer keeps other ranks' blocks mapped until they are recalled, or their
// lender is gone. It is safe from any goroutine.
type Importer struct {
	gpu     driver.GPU
	idle    func(f func()) bool
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	owners map[string]*Remote
}

// An Remote is a lender, as its borrower sees it.
type Remote struct {
	wire
	borrower *Importer
	pass     string
	local    bool
	gone     chan struct{}

	mu      sync.Mutex
	asked   uint64
	pending map[uint64]chan message
	mapped  map[uint64]*mapping
}

// A mapping is a block in this process. Each Import needs an Unmap, also if it
// returns an address that is mapped already.
type mapping struct {
	addr    uintptr
	size    int
	imports []uintptr
}

// NewImporter returns a borrower for a GPU. Idle must either run f, on a bound thread
// and while nothing uses a borrowed address, or else report false at once.
func NewImporter(gpu driver.GPU, idle func(f func()) bool) *Importer {
	b := &Importer{gpu: gpu, idle: idle, owners: map[string]*Remote{}}
	b.ctx, b.stop = context.WithCancel(context.Background())
	return b
}

// Connect connects to the lender with a name, unless that has been done. Local says
// that it is in this process.
func (b *Importer) Connect(name string, local bool) (*Remote, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if o := b.owners[name]; o != nil {
		return o, nil
	}
	socket, pass, _ := strings.Cut(name, " ")
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
	if err != nil {
		return nil, fmt.Errorf("%w: reaching its GPU memory: %w", coll.ErrPeerLost, err)
	}
	if err := shm.SameUser(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	o := &Remote{
		wire: wire{conn: conn}, borrower: b, pass: pass, local: local, gone: make(chan struct{}),
		pending: map[uint64]chan message{}, mapped: map[uint64]*mapping{},
	}
	b.owners[name] = o
	b.running.Go(func() {
		o.receive(o.take)
		close(o.gone)
		if b.whenIdle(o.unmapAll) {
			conn.Close()
			b.mu.Lock()
			defer b.mu.Unlock()
			delete(b.owners, name)
		}
	})
	return o, nil
}

// whenIdle runs f once it can, unless the borrower is closed first.
func (b *Importer) whenIdle(f func()) bool {
	for pause := 50 * time.Microsecond; b.ctx.Err() == nil; pause = min(pause+pause/8, 10*time.Millisecond) {
		if b.idle(f) {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

func (o *Remote) take(m message) {
	if m.Number == 0 { // the call that delays this may be waiting for an answer behind it
		o.borrower.running.Go(func() {
			if o.borrower.whenIdle(func() { o.unmap(m.Block) }) {
				o.send(message{Block: m.Block})
			}
		})
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if answer := o.pending[m.Number]; answer != nil {
		delete(o.pending, m.Number)
		answer <- m
	}
}

func (o *Remote) unmap(block uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.drop(block)
}

func (o *Remote) unmapAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for block := range o.mapped {
		o.drop(block)
	}
}

func (o *Remote) drop(block uint64) {
	if m := o.mapped[block]; m != nil {
		for _, addr := range m.imports {
			_ = o.borrower.gpu.Unmap(addr) // it fails in a broken context, which runs no more kernels
		}
	}
	delete(o.mapped, block)
}

// Address returns where size bytes of the owner's are in this process. The thread
// must be bound, and idle must be held off for as long as the address is used.
func (o *Remote) Address(w coll.Watchdog, p coll.Location, size int) (uintptr, error) {
	o.mu.Lock()
	m := o.mapped[p.Block]
	o.mu.Unlock()
	if m == nil {
		var err error
		if m, err = o.borrow(w, p.Block); err != nil {
			return 0, err
		}
	}
	if p.Offset > uint64(m.size) || size > m.size-int(p.Offset) {
		return 0, fmt.Errorf("%w: %d bytes from byte %d are outside its Array of %d", coll.ErrMismatch, size, p.Offset, m.size)
	}
	return m.addr + uintptr(p.Offset), nil
}

func (o *Remote) borrow(w coll.Watchdog, block uint64) (*mapping, error) {
	answer, err := o.ask(w, block)
	switch {
	case err != nil:
		return nil, err
	case answer.Trouble != "":
		return nil, fmt.Errorf("%w: it cannot lend its Array: %s", coll.ErrPeerLost, answer.Trouble)
	}
	m := &mapping{addr: answer.Addr, size: answer.Size}
	if !o.local {
		if m.addr, err = o.borrower.gpu.Import(answer.Handle); err != nil {
			return nil, fmt.Errorf("%w: mapping its Array: %w", coll.ErrPeerLost, err) // as when it has just died
		}
		m.imports = []uintptr{m.addr}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if other := o.mapped[block]; other != nil { // for another group, meanwhile
		m.imports = append(m.imports, other.imports...)
	}
	o.mapped[block] = m
	return m, nil
}

func (o *Remote) ask(w coll.Watchdog, block uint64) (message, error) {
	answer := make(chan message, 1)
	o.mu.Lock()
	o.asked++
	request := message{Number: o.asked, Block: block, Pass: o.pass, Local: o.local}
	o.pending[o.asked] = answer
	o.mu.Unlock()
	o.send(request)
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case m := <-answer:
			return m, nil
		case <-o.gone:
			return message{}, fmt.Errorf("%w: its GPU memory is gone", coll.ErrPeerLost)
		case <-tick.C:
			if err := w.Err(); err != nil {
				return message{}, err
			}
		}
	}
}

// Stop ends the borrower's goroutines, after which idle is not called again.
func (b *Importer) Stop() {
	b.stop()
	b.mu.Lock()
	for _, o := range b.owners {
		_ = o.conn.SetDeadline(time.Now()) // to hang up would tell the lender that nothing is mapped
	}
	b.mu.Unlock()
	b.running.Wait()
}

// Close unmaps everything, and so gives it back. It follows Stop, on a bound thread.
func (b *Importer) Close() {
	for name, o := range b.owners {
		o.unmapAll()
		o.conn.Close()
		delete(b.owners, name)
	}
}
