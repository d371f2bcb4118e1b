package driver

import "unsafe"

func (g *gpu) BeginCapture(s Stream) error {
	if g.graphInstantiate.Func == 0 {
		return g.unsupported("graphs")
	}
	const relaxed = 2 // the other modes tie a capture to one thread
	return g.check(&g.beginCapture, g.beginCapture.Call(uintptr(s), relaxed))
}

func (g *gpu) EndCapture(s Stream) (Graph, error) {
	var captured uintptr
	if err := g.check(&g.endCapture, g.endCapture.Call(uintptr(s), uintptr(unsafe.Pointer(&captured)))); err != nil {
		return 0, err
	}
	defer g.graphDestroy.Call(captured)
	var graph Graph
	err := g.check(&g.graphInstantiate, g.graphInstantiate.Call(uintptr(unsafe.Pointer(&graph)), captured, 0))
	return graph, err
}

func (g *gpu) LaunchGraph(graph Graph, s Stream) error {
	return g.check(&g.graphLaunch, g.graphLaunch.Call(uintptr(graph), uintptr(s)))
}

func (g *gpu) DestroyGraph(graph Graph) error {
	return g.check(&g.graphExecDestroy, g.graphExecDestroy.Call(uintptr(graph)))
}
