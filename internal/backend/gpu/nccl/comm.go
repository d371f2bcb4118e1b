package nccl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/elem"
)

var funcNames = [...]string{
	AllReduce: "ncclAllReduce", Reduce: "ncclReduce", Broadcast: "ncclBroadcast", AllGather: "ncclAllGather",
	ReduceScatter: "ncclReduceScatter", Send: "ncclSend", Recv: "ncclRecv",
}

type comm struct {
	lib    *library
	handle uintptr
	args   dl.Args // kept here, so that enqueue allocates nothing

	mu         sync.Mutex
	transports []string // sorted
	used       bool     // Connect has succeeded
}

func (l *library) Init(id ID, rank, size int) (Comm, error) {
	c := &comm{lib: l}
	began := time.Now()
	l.log.editNotes(func(n *Notes) { n.Starting = true })
	defer l.log.editNotes(func(n *Notes) {
		n.Starting = false
		n.StartTime = time.Since(began)
	})
	// Before 2.22, NCCL made the collectives' connections here.
	err := c.observe(func() error { return l.check("ncclCommInitRank", c.initRank(&id, rank, size)) })
	if err != nil {
		return nil, err
	}
	return c, nil
}

// initRank passes the id by value, as C's calling convention has it: on arm64
// by a pointer to a copy, and on amd64 on the stack, past the six registers.
func (c *comm) initRank(id *ID, rank, size int) uintptr {
	f := c.lib.commInitRank
	if runtime.GOARCH == "arm64" {
		return f.Call(uintptr(unsafe.Pointer(&c.handle)), uintptr(size), uintptr(unsafe.Pointer(id)), uintptr(rank))
	}
	var w [16]uintptr
	for i := range w {
		w[i] = uintptr(binary.NativeEndian.Uint64(id[8*i:]))
	}
	return f.Call(uintptr(unsafe.Pointer(&c.handle)), uintptr(size), uintptr(rank), 0, 0, 0,
		w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15])
}

// observe runs step, and records the transports of the connections that NCCL logs meanwhile
// as those of c. The log itself does not say which communicator a connection is for.
func (c *comm) observe(step func() error) error {
	before := c.lib.log.connections()
	if err := step(); err != nil {
		return err
	}
	c.lib.log.forgetFailures()
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.lib.log.connections() {
		if at, known := slices.BinarySearch(c.transports, name); n > before[name] && !known {
			c.transports = slices.Insert(c.transports, at, name)
		}
	}
	return nil
}

func (c *comm) Connect(ops []Op, s driver.Stream) error {
	err := c.observe(func() error { return c.Launch(ops, s) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = c.used || err == nil
	return err
}

func (c *comm) Launch(ops []Op, s driver.Stream) error {
	l := c.lib
	defer l.log.relayNew()
	if len(ops) == 1 {
		return c.enqueue(&ops[0], s)
	}
	if err := l.check("ncclGroupStart", l.groupStart.Apply(&c.args)); err != nil {
		return err
	}
	for i := range ops {
		if err := c.enqueue(&ops[i], s); err != nil {
			l.groupEnd.Call() // discards the group, so that the thread can start another
			return err
		}
	}
	return l.check("ncclGroupEnd", l.groupEnd.Apply(&c.args))
}

func (c *comm) enqueue(o *Op, s driver.Stream) error {
	var op uintptr
	as := o.Type
	if o.Func == AllReduce || o.Func == Reduce || o.Func == ReduceScatter {
		if !o.Op.InNCCL(o.Type) {
			return fmt.Errorf("%w: NCCL cannot compute the %v of %v", errors.ErrUnsupported, o.Op, o.Type)
		}
		var with elem.Op
		with, as = o.Op.ForNCCL(o.Type)
		op = uintptr(*with.Info().NCCL)
	} else if as.Info().NCCL == nil { // a type that NCCL lacks can still be moved, as bytes
		as = elem.Int8
	}
	count, typ := uintptr(o.Count*o.Type.Size()>>as.Shift()), uintptr(*as.Info().NCCL)
	peer, comm, stream := uintptr(o.Peer), c.handle, uintptr(s)
	switch o.Func {
	case AllReduce, ReduceScatter:
		c.args = dl.Args{o.Src, o.Dst, count, typ, op, comm, stream}
	case Reduce:
		c.args = dl.Args{o.Src, o.Dst, count, typ, op, peer, comm, stream}
	case Broadcast:
		c.args = dl.Args{o.Src, o.Dst, count, typ, peer, comm, stream}
	case AllGather:
		c.args = dl.Args{o.Src, o.Dst, count, typ, comm, stream}
	case Send:
		c.args = dl.Args{o.Src, count, typ, peer, comm, stream}
	case Recv:
		c.args = dl.Args{o.Dst, count, typ, peer, comm, stream}
	}
	if result := c.lib.ops[o.Func].Apply(&c.args); int32(result) != 0 {
		return c.lib.check(funcNames[o.Func], result)
	}
	return nil
}

func (c *comm) Register(addr uintptr, size int) (handle uintptr, err error) {
	err = c.lib.check("ncclCommRegister", c.lib.register.Call(c.handle, addr, uintptr(size), uintptr(unsafe.Pointer(&handle))))
	return handle, err
}

func (c *comm) Deregister(handle uintptr) error {
	return c.lib.check("ncclCommDeregister", c.lib.deregister.Call(c.handle, handle))
}

func (c *comm) Err() error {
	var state int32
	result := c.lib.commAsyncError.Call(c.handle, uintptr(unsafe.Pointer(&state)))
	if err := c.lib.check("ncclCommGetAsyncError", result); err != nil {
		return err
	}
	return c.lib.check("NCCL", uintptr(state))
}

// Transports gives plain "nccl" when the log shows no connection, as with one rank.
func (c *comm) Transports() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.used:
		return nil
	case len(c.transports) == 0:
		return []string{"nccl"}
	}
	return slices.Clone(c.transports)
}

func (c *comm) Destroy() error {
	defer c.lib.Flush()
	return c.lib.check("ncclCommDestroy", c.lib.commDestroy.Call(c.handle))
}

func (c *comm) Abort() {
	c.lib.commAbort.Call(c.handle)
	c.lib.log.takeWarnings() // they are about the abort
}
