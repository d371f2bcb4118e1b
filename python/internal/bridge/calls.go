package bridge

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/engine"
)

// names has the numbers that stand for kinds, types and operators in a request.
type names struct {
	Kinds   map[string]coll.Kind `json:"kinds"`
	Types   map[string]elem.Type `json:"types"`
	Ops     map[string]elem.Op   `json:"ops"`
	AnyRank int                  `json:"any_rank"`
}

func constants() names {
	n := names{map[string]coll.Kind{}, map[string]elem.Type{}, map[string]elem.Op{}, coll.AnyRank}
	for _, kind := range []coll.Kind{
		coll.Barrier, coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.AllGatherV, coll.ReduceScatter,
		coll.ReduceScatterV, coll.AllToAllV, coll.Gather, coll.Scatter, coll.Send, coll.Recv,
	} {
		n.Kinds[kind.String()] = kind
	}
	for _, t := range elem.AllTypes {
		n.Types[t.String()] = t
	}
	for _, op := range elem.Ops {
		n.Ops[op.String()] = op
	}
	return n
}

// words are the rest of a request.
type words []byte

func (w *words) next() int {
	word := binary.NativeEndian.Uint64(*w)
	*w = (*w)[8:]
	return int(word)
}

// list reads a length, and so many words.
func (w *words) list() []int {
	n := w.next()
	if n == 0 {
		return nil
	}
	list := make([]int, n)
	for i := range list {
		list[i] = w.next()
	}
	return list
}

// contexts keeps those that were made, so that a repeated call allocates nothing.
var contexts struct {
	sync.Mutex
	made map[contextKey]context.Context
}

type contextKey struct {
	timeout       time.Duration
	site          int64
	interruptible bool
}

// context returns one with the options for a request's calls.
func (r *Request) context(timeout time.Duration, site int64) context.Context {
	key := contextKey{timeout, site, r.Interrupt != nil}
	contexts.Lock()
	defer contexts.Unlock()
	if ctx, ok := contexts.made[key]; ok {
		return ctx
	}
	const most = 4096 // a program may give each call another timeout
	if contexts.made == nil || len(contexts.made) == most {
		contexts.made = map[contextKey]context.Context{}
	}
	name, _ := sites.get(site)
	contexts.made[key] = engine.WithOptions(context.Background(), engine.CallOptions{Timeout: timeout, Interrupt: r.Interrupt, Site: name})
	return contexts.made[key]
}

// issue takes a timeout in nanoseconds, the handle of a site, whether the buffers are on
// the GPU, and calls as readCall takes them. Except for "do", it returns the handle of a work.
func (g *group) issue(r *Request) Reply {
	if r.InSignalHandler {
		return fail(errInHandler)
	}
	w := words(r.Data)
	timeout := time.Duration(w.next())
	site := int64(w.next())
	onGPU := w.next() != 0
	ctx := r.context(timeout, site)
	calls := make([]engine.Call, 0, 1)
	for len(w) > 0 {
		call, err := g.readCall(&w, onGPU)
		if err != nil {
			return fail(err)
		}
		calls = append(calls, call)
	}
	if r.Function == "post" {
		return g.addWork(g.Post(ctx, calls))
	}
	if err := g.lock(r); err != nil {
		return fail(err)
	}
	defer g.unlock()
	if r.Function == "start" {
		return g.addWork(g.Start(ctx, calls))
	}
	return g.result(g.Do(ctx, calls))
}

// readCall reads a kind, a type, an operator, a root and a tag; the address and the length
// of dst, and of src; and two lists of counts.
func (g *group) readCall(w *words, onGPU bool) (call engine.Call, err error) {
	kind := coll.Kind(w.next())
	typ := elem.Type(w.next())
	op := elem.Op(w.next())
	root := w.next()
	tag := w.next()
	var buffers [2]coll.Ref
	for i := range buffers {
		address := w.next()
		length := w.next()
		if !onGPU {
			buffers[i] = coll.SliceRef(unsafe.Add(nil, address), length, typ)
		} else if buffers[i], err = g.gpuRef(uintptr(address), length, typ); err != nil {
			return call, err
		}
	}
	if kind.Reduces() && typ.Info().OnlyNCCL {
		return call, fmt.Errorf("%w: %v cannot be reduced", coll.ErrArgument, typ)
	}
	counts := w.list()
	srcCounts := w.list()
	call = engine.NewCallV(kind, buffers[0], buffers[1], counts, srcCounts, op, root)
	if kind.PointToPoint() {
		call = call.Tagged(tag)
	}
	return call, nil
}

// A work is calls that were started or posted.
type work struct {
	engine.Work
	group *group
}

// addWork reports at once if the calls were refused.
func (g *group) addWork(w engine.Work) Reply {
	if w.Finished() {
		if err := w.Wait(); err != nil {
			return g.result(err)
		}
	}
	return Reply{Number: works.add(work{w, g})}
}

// invokeOnWork serves three functions. Two threads may wait for one work, so one that
// has been released counts as finished.
//
//   - "wait" takes a timeout in nanoseconds, or 0, and returns the source of a receive.
//   - "finished" returns 1 or 0. It takes whether the program is waiting, by asking again and again.
//   - "release" gives up the handle.
func invokeOnWork(r *Request) Reply {
	w, _ := works.get(r.Handle)
	data := words(r.Data)
	switch r.Function {
	case "release":
		works.remove(r.Handle)
	case "finished":
		if w.Finished() {
			return Reply{Number: 1}
		}
		if data.next() != 0 {
			w.Done() // starts the timeout of posted calls
		}
	case "wait":
		return w.wait(r, time.Duration(data.next()))
	}
	return Reply{}
}

func (w work) wait(r *Request, timeout time.Duration) Reply {
	if w.group == nil {
		return Reply{Number: -1}
	}
	if r.InSignalHandler && !w.Finished() {
		return fail(errInHandler)
	}
	ctx := r.context(0, 0)
	if timeout > 0 {
		limited, cancel := awake.WithTimeoutCause(ctx, timeout, context.DeadlineExceeded)
		defer cancel()
		ctx = engine.WithOptions(limited, engine.CallOptions{Interrupt: r.Interrupt})
	}
	if err := w.group.Await(ctx, w.Work); err != nil {
		return w.group.result(err)
	}
	return Reply{Number: int64(w.Source())}
}
