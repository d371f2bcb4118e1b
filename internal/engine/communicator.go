package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/p2p"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/lists"
)

// A communicator is what a Group and a Stream have in common: a set of ranks, and
// the means to run checked calls among them. Go promotes its exported methods to
// allsum.Group, so any new one would be public.
type communicator struct {
	// The Group or Stream sets these, before init.
	drain             func()     // finishes the calls that were issued and have not yet run
	allowStreamMemory bool       // calls may use blocks that are ForStreams
	callSites         *callSites // nil if call sites are not recorded

	job      *job
	id       uint64 // joinedID for the joined group
	rank     int
	ranks    []int // the numbers from 0 to below the size
	members  []int // each rank's number in the job
	hosts    []int // each rank's host, numbered from 0
	heaps    []int // equal for ranks that share memory
	recorder *monitor.Recorder
	backend  coll.Backend
	messages *p2p.Endpoint // the backend's; nil among PyTorch's ranks

	issuing  fence.Lock // held while calls are issued, and for good by Close
	batch    batch      // guarded by issuing
	callSite string     // guarded by issuing; the user's file and line, if they are recorded
	watchdog watchdog   // of the calls that are running
	// expired is the context of a call that was still queued when its context ended.
	// That ends the running calls too.
	expired atomic.Pointer[context.Context]

	closing   atomic.Bool
	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error // published by closed
}

const joinedID = 0

// init registers the communicator with the job's monitor. Nil members means all ranks.
func (c *communicator) init(j *job, id uint64, members []int) {
	c.job = j
	c.id = id
	c.recorder = j.monitor.NewRecorder(id, members)
	c.members = members
	if members == nil {
		c.members = lists.UpTo(j.Size)
	}
	c.ranks = lists.UpTo(len(c.members))
	c.rank = slices.Index(c.members, j.Rank)
	c.hosts = j.numberHosts(c.members, false)
	c.heaps = j.numberHosts(c.members, true)
	c.watchdog.comm = c
	c.closed = make(chan struct{})
}

// peersIn returns the ranks whose number in hosts or heaps equals this rank's. They
// include this rank.
func (c *communicator) peersIn(numbers []int) []int {
	return slices.DeleteFunc(lists.UpTo(len(numbers)), func(rank int) bool { return numbers[rank] != numbers[c.rank] })
}

// Transports names what has carried this rank's data so far.
func (c *communicator) Transports() []string { return c.backend.Transports() }

// Err returns nil while calls can be issued, and then the error that they return.
func (c *communicator) Err() error {
	select {
	case <-c.closed:
		if c.closeErr != nil {
			return c.closeErr
		}
	default:
		if f := c.job.monitor.Verdict(); f != nil {
			return c.job.verdictError(f)
		}
	}
	if c.closing.Load() {
		return c.job.closedError()
	}
	return nil
}

// lockIssuing makes the caller the one goroutine that issues calls. The caller must
// defer the Unlock: otherwise a deferred Close would wait for ever, and hide a panic.
func (c *communicator) lockIssuing(ctx context.Context) error {
	if ctx == nil {
		return c.job.argumentError("", errNilContext)
	}
	if !c.closing.Load() && c.issuing.TryLock() {
		if c.callSites != nil {
			c.callSite = c.callSites.find(2)
		} else if options := optionsOf(ctx); options != nil {
			c.callSite = options.Site
		}
		return nil
	}
	if c.closing.Load() {
		return c.Err()
	}
	return c.job.argumentError("", errors.New("another goroutine is issuing a call to this group"))
}

var errNilContext = errors.New("the context is nil")

// Close finishes this rank's calls, and returns the verdict, if there is one.
// Closing the joined group closes all other communicators, and leaves the job.
func (c *communicator) Close() error {
	c.closeOnce.Do(c.close)
	return c.closeErr
}

func (c *communicator) close() {
	c.endCalls()
	c.leave()
}

// endCalls is the first half of Close. The job's monitor still runs afterwards.
func (c *communicator) endCalls() {
	c.closing.Store(true)
	for !c.issuing.TryLock() {
		time.Sleep(time.Millisecond) // another goroutine is in a call, whose timeout bounds this
	}
	c.drain()
	if c.id == joinedID {
		c.job.closeChildren()
	}
	c.disconnect()
}

// leave is the second half of Close.
func (c *communicator) leave() {
	if c.id == joinedID {
		c.job.close()
	} else {
		c.job.removeChild(c)
	}
	if f := c.job.monitor.Verdict(); f != nil {
		c.closeErr = c.job.verdictError(f)
	}
	close(c.closed)
}

// disconnect closes the backend, and waits until the peers have accepted this
// rank's last calls.
func (c *communicator) disconnect() {
	c.watchdog.ctx = background
	c.recorder.Closing()
	err := c.watchdog.Err()
	if err == nil {
		err = c.backend.Close(&c.watchdog)
	}
	if err != nil {
		_ = c.fail(c.watchdog.ctx, err) // Close returns the verdict
	}
	c.recorder.ConfirmLastCalls()
	c.recorder.Close()
}
