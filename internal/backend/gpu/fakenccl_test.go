package gpu_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/elem"
)

// A fakeNCCL is one rank's library. It enforces NCCL's rules: a group
// reads all its inputs before it writes any output, ranks must group their
// collectives alike, and only Connect may make connections.
type fakeNCCL struct {
	nccl.Library // nil: what these tests do not use

	gpu     *fakeGPU
	links   *sync.Map // shared by all ranks: a chan message for each link
	version nccl.Version

	settings nccl.Settings
	applied  bool

	// Faults that a test can set.
	stuckInit    chan struct{} // Init blocks until this is closed
	stuckConnect atomic.Bool   // Connect blocks until Abort
	stuckKernel  atomic.Bool   // kernels do nothing until Abort
	stuckLaunch  atomic.Bool   // Launch blocks until Abort
	stuckAbort   chan struct{} // Abort blocks until this is closed, once it has ended the kernels
	asyncErr     atomic.Pointer[error]

	connects, launches, aborts atomic.Int32
}

type link struct {
	comm     nccl.ID
	from, to int
	p2p      bool
}

type message struct {
	label string // what both ends must agree on
	data  []byte
}

func (l *fakeNCCL) Info() nccl.Info                 { return nccl.Info{Name: "nccl", Version: l.version} }
func (l *fakeNCCL) Settings() (nccl.Settings, bool) { return l.settings, l.applied }
func (l *fakeNCCL) Notes() nccl.Notes               { return nccl.Notes{} }
func (l *fakeNCCL) Flush()                          {}

func (l *fakeNCCL) Apply(s nccl.Settings) {
	if !l.applied {
		l.settings = s
		l.applied = true
	}
}

func (l *fakeNCCL) NewID() (id nccl.ID, err error) {
	_, err = rand.Read(id[:])
	return id, err
}

func (l *fakeNCCL) Init(id nccl.ID, rank, size int) (nccl.Comm, error) {
	if l.stuckInit != nil {
		<-l.stuckInit
	}
	return &fakeComm{fakeNCCL: l, id: id, rank: rank, size: size, connected: map[nccl.Op]bool{}, aborted: make(chan struct{})}, nil
}

type fakeComm struct {
	nccl.Comm // nil: what these tests do not use
	*fakeNCCL
	id         nccl.ID
	rank, size int
	connected  map[nccl.Op]bool
	aborted    chan struct{}
}

func shapeOf(o nccl.Op) nccl.Op {
	o.Dst, o.Src = 0, 0
	return o
}

// connectionOf leaves out of an op what does not decide the connections that it needs.
func connectionOf(o nccl.Op) nccl.Op {
	if isP2P(o) {
		return nccl.Op{Func: o.Func, Peer: o.Peer}
	}
	return shapeOf(o)
}

func isP2P(o nccl.Op) bool { return o.Func == nccl.Send || o.Func == nccl.Recv }

func (c *fakeComm) Connect(ops []nccl.Op, s driver.Stream) error {
	c.connects.Add(1)
	if c.stuckConnect.Load() {
		<-c.aborted
		return errors.New("aborted while connecting")
	}
	for _, o := range ops {
		c.connected[connectionOf(o)] = true
	}
	return c.Launch(ops, s)
}

func (c *fakeComm) Launch(ops []nccl.Op, s driver.Stream) error {
	c.launches.Add(1)
	if c.stuckLaunch.Load() {
		<-c.aborted
		return errors.New("aborted while launching")
	}
	var collectives []nccl.Op
	for _, o := range ops {
		if !c.connected[connectionOf(o)] {
			c.gpu.t.Errorf("Launch of %+v could block on a new connection", o)
		}
		if !isP2P(o) {
			collectives = append(collectives, shapeOf(o))
		}
	}
	ops, group := slices.Clone(ops), fmt.Sprint(collectives)
	c.gpu.collectives.Add(1)
	return c.gpu.queue(s, func() {
		defer c.gpu.collectives.Add(-1)
		if c.stuckKernel.Load() {
			<-c.aborted
			return
		}
		for _, o := range ops {
			c.sendInput(o, group)
		}
		for _, o := range ops {
			c.writeOutput(o, group)
		}
	})
}

func (c *fakeComm) link(from, to int, o nccl.Op) chan message {
	key := link{c.id, from, to, isP2P(o)}
	ch, ok := c.links.Load(key)
	if !ok {
		ch, _ = c.links.LoadOrStore(key, make(chan message, 4096))
	}
	return ch.(chan message)
}

func label(o nccl.Op, group string) string {
	if isP2P(o) {
		return fmt.Sprint(o.Count, o.Type)
	}
	return group
}

// sendInput sends an op's input to every rank that needs it.
func (c *fakeComm) sendInput(o nccl.Op, group string) {
	size := o.Count * o.Type.Size()
	for to := range c.size {
		src := o.Src
		switch {
		case o.Func == nccl.Recv,
			(o.Func == nccl.Send || o.Func == nccl.Reduce) && to != o.Peer,
			o.Func == nccl.Broadcast && c.rank != o.Peer:
			continue
		case o.Func == nccl.ReduceScatter:
			src += uintptr(to * size)
		}
		c.link(c.rank, to, o) <- message{label(o, group), slices.Clone(c.gpu.memory(src, size))}
	}
}

// writeOutput writes an op's output. Like a kernel, it hangs if the ranks disagree.
func (c *fakeComm) writeOutput(o nccl.Op, group string) {
	if o.Func == nccl.Send || o.Func == nccl.Reduce && c.rank != o.Peer {
		return
	}
	var inputs [][]byte
	var pointers []unsafe.Pointer
	for from := range c.size {
		if (o.Func == nccl.Recv || o.Func == nccl.Broadcast) && from != o.Peer {
			continue
		}
		select {
		case m := <-c.link(from, c.rank, o):
			if m.label != label(o, group) {
				<-c.aborted
				return
			}
			inputs = append(inputs, m.data)
			pointers = append(pointers, unsafe.Pointer(&m.data[0]))
		case <-c.aborted:
			return
		}
	}
	if o.Op == 0 {
		all := slices.Concat(inputs...)
		copy(c.gpu.memory(o.Dst, len(all)), all)
		return
	}
	reduction := elem.Reduction{Op: o.Op, In: o.Type, Out: o.Type}
	if o.Op == elem.Avg {
		reduction.Divisor = c.size
	}
	reduction.Run(unsafe.Pointer(&c.gpu.memory(o.Dst, len(inputs[0]))[0]), pointers, o.Count)
}

func (c *fakeComm) Err() error {
	if err := c.asyncErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *fakeComm) Transports() []string { return []string{"nccl/fake"} }

// Destroy and Abort panic on a communicator that has been freed, as NCCL may crash.
func (c *fakeComm) Destroy() error {
	close(c.aborted)
	return nil
}

func (c *fakeComm) Abort() {
	close(c.aborted)
	c.aborts.Add(1)
	if c.stuckAbort != nil {
		<-c.stuckAbort
	}
}
