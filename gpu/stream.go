package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/allsum-go/allsum"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/engine"
)

// A Stream puts a group's calls on a GPU's stream without waiting for them, as a C
// program does with NCCL. It has a communicator of its own, so its calls are not
// ordered with the group's Do, and it uses NCCL even if the ranks share a GPU.
//
// The ranks compare their calls behind the scenes. A failure ends the job as usual,
// and lets the stream drain; Sync and later calls return it. So results count only
// once Sync has succeeded.
//
// One goroutine at a time uses a Stream.
type Stream struct {
	calls   *engine.Stream     // checks and compares the calls
	stream  *gpubackend.Stream // launches them
	device  *gpubackend.Device
	handle  driver.Stream
	destroy func() error
}

// NewStream returns a new stream for a group that has a GPU. All its ranks call
// NewStream or AttachStream together.
func NewStream(ctx context.Context, g *allsum.Group) (*Stream, error) {
	return newStream(ctx, g, 0, true)
}

// AttachStream is NewStream for a stream that the caller owns: a CUstream,
// cudaStream_t or hipStream_t in the primary context of the group's GPU. It must
// outlive the Stream. Zero is the driver's null stream.
func AttachStream(ctx context.Context, g *allsum.Group, handle uintptr) (*Stream, error) {
	return newStream(ctx, g, driver.Stream(handle), false)
}

func newStream(ctx context.Context, g *allsum.Group, handle driver.Stream, own bool) (*Stream, error) {
	if ctx == nil || g == nil {
		return nil, fmt.Errorf("%w: the context or the group is nil", allsum.ErrArgument)
	}
	s := &Stream{handle: handle, destroy: func() error { return nil }}
	connect := func(dev coll.Device, w coll.Watchdog, group coll.GroupInfo) (_ coll.StreamBackend, err error) {
		s.device = dev.(*gpubackend.Device) // Open makes no other
		if own {
			if s.handle, err = s.device.NewStream(); err != nil {
				return nil, err
			}
			s.destroy = sync.OnceValue(func() error { return s.device.DestroyStream(s.handle) })
		}
		s.stream, err = s.device.ConnectStream(w, group, s.handle)
		return s.stream, err
	}
	var err error
	if s.calls, err = (*engine.Group)(g).NewStream(ctx, connect); err != nil {
		_ = s.destroy() // the first error tells more
		return nil, err
	}
	return s, nil
}

// Enqueue puts calls on the stream, behind what is there and the kernels launched on
// the device so far. Their buffers must be on the GPU, and be left alone by whatever
// is not ordered on the stream.
//
// Calls that are given together share a launch, and run in no order: none may write
// what another uses, and all ranks give the same collectives together.
//
// Enqueue waits for the peers only if this rank is far ahead, or if a launch may need
// connections. That is the first AllToAllV, whatever its counts; the first message to or
// from a rank; and the first of any other collective with its sizes.
func (s *Stream) Enqueue(calls ...allsum.Call) error {
	return s.calls.Enqueue(calls)
}

// Launch is [Kernel.Launch] on this stream.
func (s *Stream) Launch(k *Kernel, grid Grid, args ...Arg) error {
	if k == nil || k.device != s.device {
		return fmt.Errorf("%w: the kernel is nil, or another device's", allsum.ErrArgument)
	}
	return s.explain(k.launch(s.stream.LaunchKernel, grid, args))
}

// explain returns the job's verdict, if there is one, in place of an error.
func (s *Stream) explain(err error) error {
	if err == nil || errors.Is(err, allsum.ErrArgument) {
		return err
	}
	return cmp.Or(s.calls.Err(), err)
}

// Sync waits until the stream is done, and the peers have made the same calls. If
// ctx ends first, the job ends. Memory that was freed while the stream had work is
// not given back before then.
func (s *Stream) Sync(ctx context.Context) error {
	if err := s.stream.CheckNotCapturing(); err != nil {
		return err
	}
	return s.calls.Sync(ctx)
}

// Handle returns the driver's stream, for other libraries to put work on.
func (s *Stream) Handle() uintptr { return uintptr(s.handle) }

// Transports is like [allsum.Group.Transports].
func (s *Stream) Transports() []string { return s.calls.Transports() }

// Close waits as Sync does, and frees the communicator, the graphs, and a stream
// that NewStream made. It returns the verdict, if there is one, and can be repeated.
// Closing the joined group closes its Streams too.
func (s *Stream) Close() error {
	if err := s.stream.CheckNotCapturing(); err != nil {
		return err
	}
	return cmp.Or(s.calls.Close(), s.destroy())
}

// A Graph is calls and kernels that were captured once, and are launched as one.
// Its Arrays cannot be freed until it is closed.
type Graph struct {
	stream *Stream
	graph  *gpubackend.Graph
}

// Capture returns a graph of what record puts on the stream, none of which runs.
// All ranks capture the same calls. Within record the stream cannot be waited for.
func (s *Stream) Capture(record func() error) (*Graph, error) {
	graph, err := s.stream.Capture(record)
	if err != nil {
		return nil, s.explain(err)
	}
	return &Graph{s, graph}, nil
}

// Launch puts the graph on its stream, as Enqueue would its calls.
func (g *Graph) Launch() error {
	return g.stream.stream.Replay(g.graph, func() error { return g.stream.Enqueue() })
}

// Close frees the graph. Launches that are under way go on. It can be repeated.
func (g *Graph) Close() error { return g.stream.stream.CloseGraph(g.graph) }
