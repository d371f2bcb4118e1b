package ipc

import (
	"context"
	"crypto/rand"
	"net"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// An Exporter lets other ranks map a device's blocks. It is safe from any goroutine.
type Exporter struct {
	Endpoint Endpoint

	handleOf func(addr uintptr) (driver.Handle, error)
	server   *wire.Server
	revoking sync.WaitGroup // the goroutines that send Revoke

	mu        sync.Mutex
	lastBlock uint64
	byAddr    map[uintptr]*export // those not revoked
	byBlock   map[uint64]*export  // also those revoked, but still mapped
}

// An export is a block that other ranks may map. Its number is never used again, so a
// rank that is late for a failed call cannot reach a new block at the same address.
type export struct {
	block     uint64
	addr      uintptr
	size      int
	importers map[client]bool // those that may have it mapped
	unmapped  chan struct{}   // nil until it is revoked
}

// A client is an importer, as its exporter sees it.
type client = *wire.Writer[response]

// NewExporter starts to serve importers. It calls handleOf from its own goroutines.
func NewExporter(handleOf func(addr uintptr) (driver.Handle, error)) (*Exporter, error) {
	e := &Exporter{
		Endpoint: Endpoint{Socket: "@allsum-gpu-" + rand.Text(), Token: rand.Text()},
		handleOf: handleOf,
		byAddr:   map[uintptr]*export{},
		byBlock:  map[uint64]*export{},
	}
	listener, err := net.Listen("unix", e.Endpoint.Socket)
	if err != nil {
		return nil, err
	}
	e.server = wire.Serve(listener, e.serve)
	return e, nil
}

// Export returns the number by which a block can be imported, until it is revoked.
func (e *Exporter) Export(addr uintptr, size int) uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	x := e.byAddr[addr]
	if x == nil {
		e.lastBlock++
		x = &export{block: e.lastBlock, addr: addr, size: size, importers: map[client]bool{}}
		e.byAddr[addr] = x
		e.byBlock[x.block] = x
	}
	return x.block
}

// Revoke withdraws a block. It returns a channel that is closed once no importer
// maps the block, or nil if it was never exported.
func (e *Exporter) Revoke(addr uintptr) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	x := e.byAddr[addr]
	if x == nil {
		return nil
	}
	delete(e.byAddr, addr)
	x.unmapped = make(chan struct{})
	for c := range x.importers {
		// The write can block, since a frozen importer reads nothing. If it fails, so does serve's read.
		e.revoking.Go(func() { _ = c.Write(response{Revoke: x.block}) })
	}
	e.release(x, nil)
	return x.unmapped
}

// release notes that an importer, if there is one, does not map x. It ends an export
// that is revoked and that nobody maps. The caller holds mu.
func (e *Exporter) release(x *export, c client) {
	delete(x.importers, c)
	if x.unmapped != nil && len(x.importers) == 0 {
		delete(e.byBlock, x.block)
		close(x.unmapped)
	}
}

// serve answers one importer.
func (e *Exporter) serve(ctx context.Context, conn net.Conn, keep func() bool) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// An importer does not dial again. So its connection is kept as soon as the kernel
	// has named its user, however slow it then is with the handshake.
	if auth.SameUser(conn.(*net.UnixConn)) != nil || !keep() {
		return
	}
	if auth.FromToken(e.Endpoint.Token).Accept(conn, nil) != nil {
		return
	}
	c := wire.NewWriter[response](conn)
	requests := wire.NewReader[request](conn, maxMessage)
	for {
		req, err := requests.Read()
		if err != nil {
			break
		}
		if req.Unmapped {
			e.unmapped(c, req.Block)
		} else {
			_ = c.Write(e.respond(c, req)) // if it fails, so does the next read
		}
	}
	// An importer that hangs up has ended, or has unmapped everything.
	// That does not follow if it was Close that ended the connection.
	if ctx.Err() != nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, x := range e.byBlock {
		e.release(x, c)
	}
}

func (e *Exporter) respond(c client, req request) response {
	e.mu.Lock()
	x := e.byBlock[req.Block]
	if x == nil || x.unmapped != nil {
		e.mu.Unlock()
		return response{ID: req.ID, Error: "it has been freed"}
	}
	x.importers[c] = true
	e.mu.Unlock()

	resp := response{ID: req.ID, Addr: x.addr, Size: x.size}
	if !req.Local {
		var err error
		if resp.Handle, err = e.handleOf(x.addr); err != nil {
			resp.Error = err.Error()
		}
	}
	return resp
}

func (e *Exporter) unmapped(c client, block uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if x := e.byBlock[block]; x != nil {
		e.release(x, c)
	}
}

// Close hangs up on the importers, which then unmap what they still have.
func (e *Exporter) Close() {
	e.server.Close()
	e.revoking.Wait()
}
