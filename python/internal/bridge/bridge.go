// Package bridge is the Go side of the Python package. It has no cgo: package core
// passes each request from Python to [Invoke], and allsum/_library.py is the other side.
//
// Python knows Go's objects by handles. The requests for calls are 64-bit words, and all
// others are JSON.
package bridge

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/allsum-go/allsum/internal/coll"
)

// A Request is one call of a function from Python. Its memory is valid only until Invoke returns.
type Request struct {
	Function string
	Handle   int64
	Data     []byte
	// Interrupt runs Python's signal handlers, and returns ErrSignal if one has raised an
	// exception. It is nil on other threads than the main one, and otherwise always the same function.
	Interrupt func() error
	// InSignalHandler says that this request comes from such a handler. So the thread
	// is also inside another request, which cannot go on until this one returns.
	InSignalHandler bool
}

// A Reply is JSON if that is not nil, and otherwise a number. Any function may reply with a failure.
type Reply struct {
	Number int64
	JSON   []byte
}

// Invoke carries out a request. It is safe from any thread.
func Invoke(r *Request) Reply {
	switch r.Function {
	case "constants":
		return reply(constants())
	case "site":
		return Reply{Number: sites.add(string(r.Data))}
	case "join":
		return withJSON(r, beginJoin)
	case "continue_join":
		return withJSON(r, func(answer storeAnswer) Reply { return continueJoin(r, answer) })
	case "wait", "finished", "release":
		return invokeOnWork(r)
	}
	g, ok := groups.get(r.Handle)
	if !ok {
		return fail(errDestroyed)
	}
	switch r.Function {
	case "do", "start", "post":
		return g.issue(r)
	case "subgroup":
		return withJSON(r, func(s subgroupSettings) Reply { return g.subgroup(r, s) })
	case "abort":
		g.Abort(errors.New(string(r.Data)))
		return Reply{}
	case "close":
		return g.close(r)
	case "alloc":
		return withJSON(r, g.alloc)
	case "free":
		return withJSON(r, g.free)
	}
	return fail(fmt.Errorf("%w: there is no function %q", coll.ErrArgument, strings.Clone(r.Function)))
}

// ErrSignal is the error of Request.Interrupt.
var ErrSignal = errors.New("interrupted by a signal, such as Ctrl-C")

var (
	errDestroyed = fmt.Errorf("%w: the group has been destroyed", coll.ErrArgument)
	errInHandler = fmt.Errorf("%w: a signal handler cannot make a call while the one that it has interrupted is waiting", coll.ErrArgument)
)

func withJSON[T joinSettings | storeAnswer | subgroupSettings | int](r *Request, f func(T) Reply) Reply {
	var value T
	if err := json.Unmarshal(r.Data, &value); err != nil {
		return fail(fmt.Errorf("%w: %w", coll.ErrArgument, err))
	}
	return f(value)
}

func reply[T names | joinStep | groupInfo | failure](value T) Reply {
	text, _ := json.Marshal(value) // these types always can be
	return Reply{JSON: text}
}

// A table gives out handles, from 1. None is used twice.
type table[T work | *group | *joining | string] struct {
	mu     sync.Mutex
	last   int64
	values map[int64]T
}

var (
	groups table[*group]
	joins  table[*joining]
	works  table[work]
	sites  table[string] // files and lines; Python asks for each only once
)

func (t *table[T]) add(value T) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values == nil {
		t.values = map[int64]T{}
	}
	t.last++
	t.values[t.last] = value
	return t.last
}

func (t *table[T]) get(handle int64) (T, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.values[handle]
	return value, ok
}

func (t *table[T]) remove(handle int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.values, handle)
}
