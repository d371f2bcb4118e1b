package gpu

import gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"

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
