package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Graph is work that a Stream has captured.
type Graph struct {
	exec     driver.Graph
	compare  []coll.LaunchedCall // the calls to compare at each launch
	retained []*coll.Block       // the memory that it uses
}

func (g *Graph) add(calls []coll.Call, compare []coll.LaunchedCall) {
	g.compare = append(g.compare, compare...)
	for i := range calls {
		g.retain(calls[i].Dst.Block)
		g.retain(calls[i].Src.Block)
	}
}

// retain keeps a block, if there is one, from being freed. The caller has retained it already.
func (g *Graph) retain(b *coll.Block) {
	if b != nil && b.Retain() {
		g.retained = append(g.retained, b)
	}
}

var errCapturing = fmt.Errorf("%w: the stream is being captured", coll.ErrArgument)

// CheckNotCapturing fails while the stream is being captured, and so cannot be waited for.
func (s *Stream) CheckNotCapturing() error {
	if s.capture != nil { // only the user's goroutine changes it
		return errCapturing
	}
	return nil
}

// Capture makes a graph of what record puts on the stream.
func (s *Stream) Capture(record func() error) (g *Graph, err error) {
	if err := s.CheckNotCapturing(); err != nil {
		return nil, err
	}
	g = new(Graph)
	err = s.enqueue(func() error {
		err := s.dev.GPU.BeginCapture(s.stream)
		if err == nil {
			s.capture = g
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	defer func() { // also after a panic, or the stream could never be closed
		s.busy.Lock()
		defer s.busy.Unlock()
		s.capture = nil
		s.graphs = append(s.graphs, g)
		endErr := s.dev.runBound(func() (err error) {
			g.exec, err = s.dev.GPU.EndCapture(s.stream)
			return err
		})
		err = cmp.Or(err, s.usable(), endErr)
		if err != nil {
			_ = s.destroyGraph(g) // the first error tells more
			g = nil
		}
	}()
	return g, record()
}

// Replay calls start, which must Plan and Launch an empty list of calls. Those two
// then launch the graph.
func (s *Stream) Replay(g *Graph, start func() error) error {
	if err := s.CheckNotCapturing(); err != nil {
		return err
	}
	s.busy.Lock()
	closed := !slices.Contains(s.graphs, g) && s.usable() == nil
	s.busy.Unlock()
	if closed {
		return fmt.Errorf("%w: the graph is closed", coll.ErrArgument)
	}
	s.replay = g
	defer func() { s.replay = nil }()
	return start()
}

// CloseGraph frees a graph, once its launches are done. It can be repeated.
func (s *Stream) CloseGraph(g *Graph) error {
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.destroyGraph(g)
}

func (s *Stream) destroyGraph(g *Graph) error {
	i := slices.Index(s.graphs, g)
	if i < 0 {
		return nil
	}
	s.graphs = slices.Delete(s.graphs, i, i+1)
	for _, b := range g.retained {
		b.Release()
	}
	if g.exec == 0 {
		return nil
	}
	return s.dev.runBound(func() error { return s.dev.GPU.DestroyGraph(g.exec) })
}

// destroyGraphs must precede the end of the communicator, since NCCL waits there
// until its graphs are destroyed.
func (s *Stream) destroyGraphs() {
	for len(s.graphs) > 0 {
		_ = s.destroyGraph(s.graphs[0]) // it fails in a broken context, as does what follows
	}
}
