package launch

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// settleTime is how long Python ranks may go on after a failure, before a node looks at
// them and stops them. The rank that exits first is often a victim of one that is still
// writing its exception.
const settleTime = 500 * time.Millisecond

// A nodeWatch is an agent's view of its ranks in one attempt.
type nodeWatch struct {
	hook  *hook.Node
	ranks []*rank

	looking sync.Mutex  // each reply continues the one before, so they must go out in order
	idle    atomic.Bool // some rank was, at the last look
	ended   atomic.Bool // the last look has begun, or was not needed
	last    *hook.Reply // from it
}

func (n *node) newWatch(s start) *nodeWatch {
	w := &nodeWatch{hook: hook.NewNode(s.FirstRank, n.planOf(s).procs, s.Size)}
	w.ended.Store(s.Preflight)
	if n.Job.Watch.On() && !s.Preflight {
		w.hook.Install(n.plan.path, n.plan.argv[1:])
	}
	return w
}

// started returns what the agent knows of its ranks. Only the node's goroutine may call it.
func (w *nodeWatch) started() []hook.Started {
	var all []hook.Started
	for _, r := range w.ranks {
		s := hook.Started{Host: r.Host, PID: r.PID, Stdout: r.readers[0].tail.bytes, Stderr: r.readers[1].tail.bytes}
		if !r.exitedAt.IsZero() {
			s.Exit = &judge.Exit{Code: r.Code, Signal: r.Signal, Stopped: r.Stopped, At: r.exitedAt}
		}
		all = append(all, s)
	}
	return all
}

// answer replies to the coordinator's request, in the background.
func (w *nodeWatch) answer(request hook.Request, conn *coordinatorConn) {
	started := w.started()
	go func() {
		w.looking.Lock()
		defer w.looking.Unlock()
		if w.ended.Load() {
			return
		}
		reply := w.hook.Look(request, started)
		w.idle.Store(slices.Max(reply.Idle) >= watch.IdleAfter)
		conn.send(message{Reply: reply})
	}()
}

// delay returns how long to wait before the last look.
func (w *nodeWatch) delay(cause *Failure) time.Duration {
	if cause.Reason == fault.Died && w.hook.Used() {
		return settleTime
	}
	return 0
}

// end takes the last look, unless it has been called before. The cause is nil if all ranks have exited.
func (w *nodeWatch) end(cause *Failure) {
	if w.ended.Swap(true) {
		return
	}
	// A signal must reach a job that is running at once: its ranks may have little time to save their state.
	if cause == nil || cause.Reason == fault.Died || cause.Reason == fault.Canceled && w.idle.Load() {
		w.looking.Lock()
		defer w.looking.Unlock()
		w.last = w.hook.Look(hook.Request{Depth: hook.Stacks}, w.started())
	}
}

func (w *nodeWatch) close() {
	w.looking.Lock()
	defer w.looking.Unlock()
	w.hook.Close()
}
