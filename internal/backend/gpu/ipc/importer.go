package ipc

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// An Importer keeps other ranks' blocks mapped until they are revoked, or their
// exporter is gone. It is safe from any goroutine.
type Importer struct {
	gpu     driver.GPU
	tryIdle func(f func()) bool
	stopped atomic.Bool
	running sync.WaitGroup

	mu      sync.Mutex
	remotes map[Endpoint]*Remote
}

// A Remote is an exporter, as its importer sees it.
type Remote struct {
	importer *Importer
	conn     net.Conn
	requests *wire.Writer[request]
	local    bool
	ready    chan struct{} // closed once the handshake has succeeded
	gone     chan struct{} // closed once the connection has ended
	err      error         // why it has; set before gone is closed

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]chan response // by ID; each has room for its response
	mapped  map[uint64]*mapping      // by block
}

// A mapping is a block in this process. Each Import needs an Unmap, also if it
// returns an address that is mapped already.
type mapping struct {
	addr    uintptr
	size    int
	imports []uintptr
}

// NewImporter returns an importer for a GPU. TryIdle must either run f, on a bound thread
// and while nothing uses an imported address, or else report false at once.
func NewImporter(gpu driver.GPU, tryIdle func(f func()) bool) *Importer {
	return &Importer{gpu: gpu, tryIdle: tryIdle, remotes: map[Endpoint]*Remote{}}
}

// Connect connects to an exporter, unless that has been done. Local says that it is
// in this process. The handshake goes on in the background, since the exporter's
// process may be frozen.
func (im *Importer) Connect(to Endpoint, local bool) (*Remote, error) {
	im.mu.Lock()
	defer im.mu.Unlock()
	if r := im.remotes[to]; r != nil {
		return r, nil
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: to.Socket})
	if err != nil {
		return nil, unreachable("reaching its GPU memory: %w", err)
	}
	if err := auth.SameUser(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	r := &Remote{
		importer: im, conn: conn, requests: wire.NewWriter[request](conn), local: local,
		ready: make(chan struct{}), gone: make(chan struct{}),
		pending: map[uint64]chan response{}, mapped: map[uint64]*mapping{},
	}
	im.remotes[to] = r
	im.running.Go(func() {
		r.err = r.receive(auth.FromToken(to.Token))
		close(r.gone)
		if im.whenIdle(r.unmapAll) {
			conn.Close()
			im.mu.Lock()
			defer im.mu.Unlock()
			delete(im.remotes, to)
		}
	})
	return r, nil
}

// whenIdle runs f as soon as tryIdle allows. It reports false if Stop comes first.
func (im *Importer) whenIdle(f func()) bool {
	pause := 50 * time.Microsecond
	for !im.stopped.Load() {
		if im.tryIdle(f) {
			return true
		}
		time.Sleep(pause)
		pause = min(pause+pause/8, 10*time.Millisecond)
	}
	return false
}

// Stop ends the importer's goroutines, after which tryIdle is not called again.
func (im *Importer) Stop() {
	im.stopped.Store(true)
	im.mu.Lock()
	for _, r := range im.remotes {
		_ = r.conn.SetDeadline(time.Now()) // to hang up would tell the exporter that nothing is mapped
	}
	im.mu.Unlock()
	im.running.Wait()
}

// Close unmaps everything, and hangs up. It follows Stop, on a bound thread.
func (im *Importer) Close() {
	for _, r := range im.remotes {
		r.unmapAll()
		r.conn.Close()
	}
	clear(im.remotes)
}

// receive makes the handshake, and handles responses until the connection ends.
func (r *Remote) receive(key auth.Key) error {
	if err := key.Connect(r.conn, nil); err != nil {
		return unreachable("reaching its GPU memory: %w", err)
	}
	close(r.ready)
	responses := wire.NewReader[response](r.conn, maxMessage)
	for {
		resp, err := responses.Read()
		switch {
		case err != nil:
			return unreachable("its GPU memory is gone")
		case resp.Revoke != 0:
			// It waits for the running call, which may itself wait for a later response.
			r.importer.running.Go(func() { r.revoke(resp.Revoke) })
		default:
			r.deliver(resp)
		}
	}
}

func (r *Remote) deliver(resp response) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reply := r.pending[resp.ID]; reply != nil {
		delete(r.pending, resp.ID)
		reply <- resp
	}
}

// revoke unmaps a block once nothing uses it, and tells the exporter.
func (r *Remote) revoke(block uint64) {
	unmap := func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.unmapLocked(block)
	}
	if r.importer.whenIdle(unmap) {
		_ = r.requests.Write(request{Block: block, Unmapped: true}) // if it fails, so does receive
	}
}

func (r *Remote) unmapAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for block := range r.mapped {
		r.unmapLocked(block)
	}
}

func (r *Remote) unmapLocked(block uint64) {
	if m := r.mapped[block]; m != nil {
		for _, addr := range m.imports {
			_ = r.importer.gpu.Unmap(addr) // it fails in a broken context, which runs no more kernels
		}
	}
	delete(r.mapped, block)
}

// Address returns where size bytes of the exporter's memory are in this process. The
// thread must be bound, and tryIdle must report false for as long as the address is used.
func (r *Remote) Address(w coll.Watchdog, at coll.Location, size int) (uintptr, error) {
	r.mu.Lock()
	m := r.mapped[at.Block]
	r.mu.Unlock()
	if m == nil {
		var err error
		if m, err = r.mapBlock(w, at.Block); err != nil {
			return 0, err
		}
	}
	if at.Offset > uint64(m.size) || size > m.size-int(at.Offset) {
		return 0, fmt.Errorf("%w: %d bytes from byte %d are outside its Array of %d", coll.ErrMismatch, size, at.Offset, m.size)
	}
	return m.addr + uintptr(at.Offset), nil
}

func (r *Remote) mapBlock(w coll.Watchdog, block uint64) (*mapping, error) {
	if _, err := await(w, r, r.ready); err != nil {
		return nil, err
	}
	resp, err := await(w, r, r.sendRequest(block))
	if err != nil {
		return nil, err
	}
	if resp.Error != "" {
		return nil, unreachable("it cannot export its Array: %s", resp.Error)
	}
	m := &mapping{addr: resp.Addr, size: resp.Size}
	if !r.local {
		if m.addr, err = r.importer.gpu.Import(resp.Handle); err != nil {
			return nil, unreachable("mapping its Array: %w", err)
		}
		m.imports = []uintptr{m.addr}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if other := r.mapped[block]; other != nil { // another group has mapped it meanwhile
		m.imports = append(m.imports, other.imports...)
	}
	r.mapped[block] = m
	return m, nil
}

func (r *Remote) sendRequest(block uint64) <-chan response {
	reply := make(chan response, 1)
	r.mu.Lock()
	r.lastID++
	id := r.lastID
	r.pending[id] = reply
	r.mu.Unlock()
	_ = r.requests.Write(request{ID: id, Block: block, Local: r.local}) // if it fails, so does receive
	return reply
}

// await receives from c, unless the connection ends or w fails first.
func await[T struct{} | response](w coll.Watchdog, r *Remote, c <-chan T) (value T, err error) {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for err == nil {
		select {
		case value = <-c:
			return value, nil
		case <-r.gone:
			return value, r.err
		case <-tick.C:
			err = w.Err()
		}
	}
	return value, err
}
