// Package p2p carries the point-to-point calls of a group, Send and Recv, apart from its
// collectives. It matches messages by sender and tag, in order.
//
// Between two ranks, each direction has a [Pipe]: a stream of frames one way, and receipts
// the other way. A message that fits the sender's window is sent eagerly, as one frame.
// Any other is offered: its header goes first, and its body once the receiver has asked
// for it or the window has room. So a receiver can always read past the messages that it
// does not want yet, and keeps at most one window of their bodies.
//
// A goroutine that waits for a message polls the pipes itself, which gives the lowest
// latency. Whenever none does, the endpoint's background goroutine takes over. Only that
// one sleeps on the pipes.
package p2p

import (
	"cmp"
	"context"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Pipe carries the messages to one peer and those from it. None of its methods waits.
type Pipe interface {
	// Write sends as much as fits of head and then body, and returns how much.
	Write(head, body []byte) (int, error)
	// Read fills as much of dst, which is not empty, as has come, and returns how much.
	Read(dst []byte) (int, error)
	// SendReceipt is about the messages from the peer. If there is no room, the caller must try again later.
	SendReceipt(coll.Receipt) (sent bool)
	// ReceiptInTransit reports whether a receipt that was sent may not have reached the peer's host yet.
	// It returns an error if one never will.
	ReceiptInTransit() (bool, error)
	// Receipt returns the latest one about the messages to the peer.
	Receipt() (coll.Receipt, error)
	// Window returns the most bytes of bodies that may be sent before their receives. Both ends get the same.
	Window() int
}

// A Job is how an Endpoint takes part in the job's failure.
type Job interface {
	// Verdict returns the job's verdict, or nil while there is none.
	Verdict() error
	// Fail ends the job, and returns what calls are to return. If err is that of a context, ctx is that one.
	Fail(ctx context.Context, err error) error
}

// A Config describes one rank and its group.
type Config struct {
	Rank, Size int
	Job        Job
	Wait       spin.Config

	Shm *shm.Pipes    // nil if this rank has no local peers
	TCP *tcp.Endpoint // for this endpoint alone, which closes it
	// Connect returns the pipe to another rank.
	Connect func(rank int) Pipe
	// MayExit says that a rank's process may end without Close. So no receipt can wait, and
	// a peer's connection may be reset at its end.
	MayExit bool
}

// An Endpoint has one rank's sends and receives in one group. Its methods are safe from any goroutine.
type Endpoint struct {
	cfg   Config
	mover coll.MessageMover // nil unless the ranks share a GPU; set before the first call

	mu       sync.Mutex // guards all that follows, and the pipes. It is never held during a wait
	requests requests
	links    []*link // by rank; nil until needed
	active   []*link // those that may have something to do

	wildcards     byTag // the receives from any rank that have no message yet
	numWildcards  int
	numUnexpected int       // of all links
	order         uint64    // numbers receives and arrivals, so that the oldest can be told
	freeArrivals  *transfer // a list, for reuse

	copies  queue // matched receives whose data must be copied from the sender's buffer
	copying bool  // a goroutine is making one of those copies, without the lock

	progress   progress
	background background

	closing *Request // what Close waits for; nil before Close
	err     error    // once it is set, nothing touches the pipes or the buffers
	errCtx  context.Context
	verdict error // what unfinished calls return; the background goroutine sets it some time after err
}

// New returns an endpoint. It starts no goroutine until it needs one.
func New(cfg Config) *Endpoint {
	e := &Endpoint{cfg: cfg, links: make([]*link, cfg.Size)}
	e.progress.waiter = spin.NewWaiter(cfg.Wait)
	return e
}

// SetMover has the data of messages on the GPU copied by a mover. Without one it travels by
// NCCL, and the endpoint only compares the calls.
func (e *Endpoint) SetMover(m coll.MessageMover) { e.mover = m }

// Mover returns what SetMover was given, or nil.
func (e *Endpoint) Mover() coll.MessageMover { return e.mover }

// Close waits for the posted calls, and until the peers have accepted all that they were sent.
// The caller must then call Abort.
func (e *Endpoint) Close(w coll.Watchdog) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil {
		return e.err
	}
	for _, r := range e.requests.live {
		r.awaited = coll.ByWait
	}
	e.closing = e.newRequest(&notPosted, 0)
	h := e.closing.handle()
	for _, l := range e.links {
		if l != nil {
			e.activate(l)
		}
	}
	return e.wait(h, w)
}

// tryClose ends Close's wait, if all else has ended. While a message has come that no receive
// has taken, the wait goes on, and the monitor soon names that message.
func (e *Endpoint) tryClose() {
	onlyClose := len(e.requests.live) == 1 && e.requests.live[0] == e.closing
	if !onlyClose || e.numUnexpected > 0 || len(e.active) > 0 {
		return
	}
	switch inTransit, lost := e.receiptsInTransit(); {
	case lost != nil:
		e.fail(lost)
	case !inTransit:
		e.finish(e.closing)
	}
}

// receiptsInTransit reports whether a peer may be waiting for a receipt that is on its way, and returns
// the error of a connection that has lost one. If this rank left in either case, it would seem not to
// have received the message.
func (e *Endpoint) receiptsInTransit() (inTransit bool, lost error) {
	for _, l := range e.links {
		if l == nil || l.pipe == nil {
			continue
		}
		onItsWay, err := l.pipe.ReceiptInTransit()
		inTransit = inTransit || onItsWay || l.owesReceipt()
		if err != nil && !e.cfg.MayExit {
			lost = coll.WithPeer(l.rank, err)
		}
	}
	return inTransit, lost
}

// Abort closes the connections without waiting for any peer. If there are unfinished calls, the
// job must have its verdict. Once Abort returns, nothing touches their buffers.
func (e *Endpoint) Abort() {
	e.mu.Lock()
	e.fail(coll.ErrClosed)
	e.mu.Unlock()
	e.background.running.Wait()
	e.cfg.TCP.Close()
}

// fail stops all work. The background goroutine then ends the job and the unfinished calls.
func (e *Endpoint) fail(err error) { e.failWithContext(context.Background(), err) }

func (e *Endpoint) failWithContext(ctx context.Context, err error) {
	if e.err == nil {
		e.err, e.errCtx = err, ctx
		if e.background.state != notStarted || len(e.requests.live) > 0 {
			e.wakeBackground()
		}
	}
}

// refusal returns why no call can begin, or nil.
func (e *Endpoint) refusal() error {
	if e.closing != nil {
		return cmp.Or(e.err, coll.ErrClosed)
	}
	return e.err
}
