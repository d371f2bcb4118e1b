package driver

import (
	"time"
	"unsafe"
)

func (g *gpu) NewStream() (Stream, error) {
	const nonBlocking = 1
	var s Stream
	err := g.check(&g.streamCreate, g.streamCreate.Call(uintptr(unsafe.Pointer(&s)), nonBlocking))
	return s, err
}

func (g *gpu) DestroyStream(s Stream) error {
	return g.check(&g.streamDestroy, g.streamDestroy.Call(uintptr(s)))
}

func (g *gpu) AwaitStream(s, other Stream) error {
	const noTiming = 2
	e, err := g.newEvent(noTiming)
	if err != nil {
		return err
	}
	defer g.eventDestroy.Call(uintptr(e)) // the driver keeps it until it has fired
	if err := g.Record(e, other); err != nil {
		return err
	}
	return g.Await(s, e)
}

func (g *gpu) Done(s Stream) (bool, error) { return g.query(&g.streamQuery, uintptr(s)) }

func (g *gpu) query(f *function, handle uintptr) (bool, error) {
	result := f.Call(handle)
	if int32(result) == notReady {
		return false, nil
	}
	return int32(result) == 0, g.check(f, result)
}

func (g *gpu) Sync(s Stream) error {
	return g.check(&g.streamSynchronize, g.streamSynchronize.Call(uintptr(s)))
}

func (g *gpu) NewEvent() (Event, error) { return g.newEvent(0) }

func (g *gpu) newEvent(flags uintptr) (Event, error) {
	var e Event
	err := g.check(&g.eventCreate, g.eventCreate.Call(uintptr(unsafe.Pointer(&e)), flags))
	return e, err
}

func (g *gpu) DestroyEvent(e Event) error {
	return g.check(&g.eventDestroy, g.eventDestroy.Call(uintptr(e)))
}

func (g *gpu) Record(e Event, s Stream) error {
	return g.check(&g.eventRecord, g.eventRecord.Call(uintptr(e), uintptr(s)))
}

func (g *gpu) Await(s Stream, e Event) error {
	return g.check(&g.streamWaitEvent, g.streamWaitEvent.Call(uintptr(s), uintptr(e), 0))
}

func (g *gpu) Reached(e Event) (bool, error) { return g.query(&g.eventQuery, uintptr(e)) }

func (g *gpu) Elapsed(from, to Event) (time.Duration, error) {
	var ms float32
	err := g.check(&g.eventElapsed, g.eventElapsed.Call(uintptr(unsafe.Pointer(&ms)), uintptr(from), uintptr(to)))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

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
