package launch

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// stdoutPatience is how long a job that has failed waits for a reader of stdout that takes nothing.
const stdoutPatience = 5 * time.Second

// Hooks connect a running job to its launcher. Each may be nil. The functions are called
// one at a time, except as StdoutApart says. While one blocks, ranks that write do too.
type Hooks struct {
	Stdin   *os.File           // shared by the ranks on this host
	Output  func(Output) error // what ranks write; see Console. An error fails the job, once it has ended
	Notice  func(string)       // progress, such as who is waited for and restarts
	Summary func(string)       // last, with Outcome.Summary if the job has failed

	// StdoutApart lets the calls of Output for Stdout run beside all others, so that
	// a reader of stdout that stalls holds up nothing else.
	StdoutApart bool
}

// A hookCaller calls the hooks in the background. The agents' windows bound what waits for it.
type hookCaller struct {
	Hooks
	stdout, others *callQueue // the same queue, unless StdoutApart

	mu   sync.Mutex
	lost *Failure // the first loss of output
}

func newHookCaller(hooks Hooks) *hookCaller {
	h := &hookCaller{Hooks: hooks, others: newCallQueue()}
	h.stdout = h.others
	if hooks.StdoutApart {
		h.stdout = newCallQueue()
	}
	return h
}

func (h *hookCaller) notice(text string) {
	if h.Notice != nil {
		h.others.add(func() { h.Notice(text) })
	}
}

// output shows what a rank wrote, and then tells the rank's agent.
func (h *hookCaller) output(from *agentConn, o Output) {
	queue := h.others
	if o.Stream == Stdout {
		queue = h.stdout
	}
	queue.add(func() {
		defer from.confirm(o.Stream, len(o.Text))
		if h.Output == nil {
			return
		}
		if err := h.Output(o); err != nil {
			h.lose(hostname(), err.Error())
		}
	})
}

// lose reports that some output could not be written, unless that has happened before.
// The job goes on: its work may be worth more than its output.
func (h *hookCaller) lose(host, why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lost == nil {
		h.lost = failf(LostOutput, host, "the ranks' output is incomplete on %s: %s", host, why)
		h.lost.Fix = "make room for the output, or send it elsewhere"
		h.notice(h.lost.Text)
	}
}

// finish makes the last calls, and gives the outcome a failure if output was lost.
//
// A job that has succeeded waits for its readers as any program does, until a signal.
// One that has failed gives up on a reader that has stalled. It has more patience with that
// of stderr, who would miss the cause.
func (h *hookCaller) finish(o *Outcome, stderrPatience time.Duration, signals <-chan os.Signal) {
	flush := func(q *callQueue, name string, patience time.Duration) {
		if o.Failure == nil {
			patience = 0
		}
		switch sig, stalled := q.flush(patience, signals); {
		case sig != nil:
			o.Failure = cmp.Or(o.Failure, interrupted(hostname(), sig.(syscall.Signal)))
			stderrPatience = min(stderrPatience, linger)
		case stalled:
			h.lose(hostname(), fmt.Sprintf("nothing was read from %s for %v", name, patience))
		}
	}
	if h.StdoutApart {
		flush(h.stdout, "stdout", stdoutPatience)
	}
	flush(h.others, "stderr", stderrPatience)
	h.mu.Lock()
	o.Failure = cmp.Or(o.Failure, h.lost)
	h.mu.Unlock()
	if summary := o.Summary(); summary != "" && h.Summary != nil {
		h.others.add(func() { h.Summary(summary) })
		flush(h.others, "stderr", stderrPatience)
	}
	h.stdout.close()
	h.others.close()
}

// A callQueue makes calls in order, on a goroutine of its own.
type callQueue struct {
	mu       sync.Mutex
	calls    []func() // the first is in progress
	closed   bool
	returned chan struct{} // receives after a call
}

func newCallQueue() *callQueue { return &callQueue{returned: make(chan struct{}, 1)} }

func (q *callQueue) add(call func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	q.calls = append(q.calls, call)
	if len(q.calls) == 1 {
		go q.run(call)
	}
}

func (q *callQueue) run(call func()) {
	for call != nil {
		call()
		call = q.next()
		select {
		case q.returned <- struct{}{}:
		default:
		}
	}
}

// next drops the call that has returned, and returns the one after it, or nil.
func (q *callQueue) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls[0] = nil // frees its text
	q.calls = q.calls[1:]
	if len(q.calls) == 0 || q.closed {
		return nil
	}
	return q.calls[0]
}

func (q *callQueue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.calls) > 0 && !q.closed
}

// close drops the calls that have not begun, and all later ones.
func (q *callQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// flush waits for all calls. It closes the queue instead if a signal arrives, or if one
// call takes longer than patience. Zero is no limit.
func (q *callQueue) flush(patience time.Duration, signals <-chan os.Signal) (sig os.Signal, stalled bool) {
	for q.busy() {
		var timeout <-chan time.Time
		if patience > 0 {
			timeout = time.After(patience)
		}
		select {
		case <-q.returned:
		case sig = <-signals:
			q.close()
		case <-timeout:
			stalled = true
			q.close()
		}
	}
	return sig, stalled
}
