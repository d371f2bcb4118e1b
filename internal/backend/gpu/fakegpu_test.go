package gpu_test

import (
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// A fakeGPU is a driver with one GPU, whose memory is on the host and whose
// streams are chains of goroutines. Like a real one, it may do queued work
// late, and it fails the test where a real one could hang or crash.
type fakeGPU struct {
	driver.GPU // nil: what these tests do not use

	t    *testing.T
	uuid string

	mu      sync.Mutex
	blocks  map[uintptr][]byte // by the high bits of their addresses
	next    uintptr
	streams map[driver.Stream]chan struct{} // closed when the stream's last work is done
	kernel  func(params []byte)

	collectives atomic.Int32 // queued or running
}

const blockBits = 36

func newFakeGPU(t *testing.T) *fakeGPU {
	return &fakeGPU{t: t, uuid: rand.Text(), blocks: map[uintptr][]byte{}, streams: map[driver.Stream]chan struct{}{}}
}

// memory returns device memory, and panics outside of what is allocated.
func (g *fakeGPU) memory(addr uintptr, size int) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.blocks[addr>>blockBits][addr&(1<<blockBits-1):][:size]
}

func (g *fakeGPU) allocated() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.blocks)
}

func (g *fakeGPU) tail(s driver.Stream) chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.streams[s]
}

func (g *fakeGPU) queue(s driver.Stream, work func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	before, done := g.streams[s], make(chan struct{})
	if before == nil {
		return errors.New("no such stream")
	}
	g.streams[s] = done
	go func() {
		<-before
		work()
		close(done)
	}()
	return nil
}

func (g *fakeGPU) Vendor() driver.Vendor        { return driver.NVIDIA }
func (g *fakeGPU) File() string                 { return "" }
func (g *fakeGPU) Stub() string                 { return "" }
func (g *fakeGPU) Version() driver.Version      { return 13000 }
func (g *fakeGPU) Release() string              { return "" }
func (g *fakeGPU) Count() int                   { return 1 }
func (g *fakeGPU) BusID(int) (string, error)    { return g.Info().BusID, nil }
func (g *fakeGPU) Open(int) (driver.GPU, error) { return g, nil }
func (g *fakeGPU) Info() driver.Info            { return driver.Info{UUID: g.uuid, Card: g.uuid} }
func (g *fakeGPU) Bind() error                  { return nil }
func (g *fakeGPU) Unload(driver.Kernel) error   { return nil }

func (g *fakeGPU) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.blocks)+len(g.streams) > 0 {
		g.t.Errorf("%d blocks and %d streams are left on a closed GPU", len(g.blocks), len(g.streams))
	}
	return nil
}

func (g *fakeGPU) Alloc(size int) (uintptr, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.next++
	g.blocks[g.next] = make([]byte, size)
	g.blocks[g.next][0] = 0xee // a driver does not clear memory
	return g.next << blockBits, nil
}

func (g *fakeGPU) Free(addr uintptr) error {
	if g.collectives.Load() > 0 {
		g.t.Error("Free would wait for a collective")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.blocks, addr>>blockBits)
	return nil
}

func (g *fakeGPU) Zero(dst uintptr, size int, s driver.Stream) error {
	return g.queue(s, func() { clear(g.memory(dst, size)) })
}

func (g *fakeGPU) Copy(dst, src uintptr, size int, s driver.Stream) error {
	return g.queue(s, func() { copy(g.memory(dst, size), g.memory(src, size)) })
}

func (g *fakeGPU) Upload(dst uintptr, src []byte, s driver.Stream) error {
	return g.queue(s, func() { copy(g.memory(dst, len(src)), src) })
}

func (g *fakeGPU) Download(dst []byte, src uintptr, s driver.Stream) error {
	return g.queue(s, func() { copy(dst, g.memory(src, len(dst))) })
}

func (g *fakeGPU) NewStream() (driver.Stream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.next++
	idle := make(chan struct{})
	close(idle)
	g.streams[driver.Stream(g.next)] = idle
	return driver.Stream(g.next), nil
}

func (g *fakeGPU) DestroyStream(s driver.Stream) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.streams, s)
	return nil
}

func (g *fakeGPU) AwaitStream(s, other driver.Stream) error {
	event := g.tail(other)
	return g.queue(s, func() { <-event })
}

func (g *fakeGPU) Done(s driver.Stream) (bool, error) {
	select {
	case <-g.tail(s):
		return true, nil
	default:
		return false, nil
	}
}

func (g *fakeGPU) Sync(s driver.Stream) error {
	<-g.tail(s)
	return nil
}

// Load returns a kernel that takes a byte, a pointer and an int32.
func (g *fakeGPU) Load(string, ...string) ([]driver.Kernel, error) {
	return []driver.Kernel{{Params: []int{1, 8, 4}}}, nil
}

func (g *fakeGPU) Launch(_ driver.Kernel, _ driver.Grid, params []byte, s driver.Stream) error {
	return g.queue(s, func() {
		time.Sleep(20 * time.Millisecond) // whatever does not wait for the kernel gets ahead of it
		g.kernel(params)
	})
}
