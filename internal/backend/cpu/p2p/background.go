package p2p

import (
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
)

const (
	// napTime is how long the background goroutine stays away while the program is busy with
	// messages. To wake it for each would cost more than a short message does.
	napTime = time.Millisecond
	// busyRounds is how many rounds during a nap show that the program is polling by itself.
	busyRounds = 64
	// checkInterval is the time between two looks at the verdict, the contexts and the watchdogs.
	checkInterval = 20 * time.Millisecond
	// checkIntervalPerRequest adds to that, so that those looks take only a small share of the time.
	checkIntervalPerRequest = time.Microsecond
)

// A state is what the background goroutine is doing.
type state int

const (
	notStarted state = iota
	running
	napping   // it comes back after napTime
	parked    // it waits to be woken, or for a long time
	onFutex   // it sleeps on the shared memory
	onSockets // it sleeps on the sockets
)

// background is the state of the goroutine that makes calls progress while no other does.
type background struct {
	running sync.WaitGroup
	state   state
	hurried bool // a goroutine relies on it now, so it must not nap

	// Only that goroutine changes these.
	wake      chan struct{}
	timer     *time.Timer
	sleeper   *tcp.Sleeper // nil until needed
	waiter    spin.Waiter
	polling   bool // the round in progress is its own
	streaming bool // data has moved lately, so more is likely to come soon
	checkedAt time.Time
}

// handOver makes sure that the unfinished calls go on soon, after the caller has stopped polling.
func (e *Endpoint) handOver() {
	if e.background.state != napping && len(e.requests.live) > 0 {
		e.wakeBackground()
	}
}

// hurryBackground has the unfinished calls go on at once.
func (e *Endpoint) hurryBackground() {
	if !e.progress.driven {
		e.background.hurried = true
		e.wakeBackground()
	}
}

// unparkBackground wakes the background goroutine if it would not come back by itself.
func (e *Endpoint) unparkBackground() {
	if state := e.background.state; state == parked || state == notStarted {
		e.wakeBackground()
	}
}

func (e *Endpoint) wakeBackground() {
	b := &e.background
	switch b.state {
	case notStarted:
		b.wake = make(chan struct{}, 1)
		b.running.Go(e.runBackground)
	case running:
	case napping, parked:
		b.wake <- struct{}{}
	case onFutex:
		e.cfg.Shm.Wake()
	case onSockets:
		b.sleeper.Wake()
	}
	b.state = running
}

func (e *Endpoint) runBackground() {
	b := &e.background
	b.timer = time.NewTimer(time.Hour)
	b.waiter = spin.NewWaiter(e.cfg.Wait)
	e.mu.Lock()
	defer e.mu.Unlock()
	rounds, lastID := e.progress.rounds, uint64(0) // as of the last turn
	for e.checkRequests(); e.err == nil; e.checkRequests() {
		programPolls := e.progress.driven || !b.hurried && e.progress.rounds-rounds >= busyRounds
		b.hurried = false
		if !programPolls && len(e.requests.live) > 0 {
			e.progressInBackground()
			rounds = e.progress.rounds
			continue
		}
		flushed := e.flushReceipts()
		e.endBackgroundWait()
		inUse := programPolls || !flushed || e.requests.lastID != lastID
		rounds, lastID = e.progress.rounds, e.requests.lastID
		if inUse {
			e.pause(napping, napTime)
		} else {
			e.pause(parked, 0)
		}
	}
	b.timer.Stop()
	if b.sleeper != nil {
		b.sleeper.Close()
	}
	e.failRequests()
}

// flushReceipts reports whether all receipts have been sent.
func (e *Endpoint) flushReceipts() bool {
	for _, l := range e.active {
		if l.owesReceipt() {
			l.flushReceipt()
		}
	}
	return !slices.ContainsFunc(e.active, (*link).owesReceipt)
}

// checkRequests looks, now and then, for a reason why the unfinished calls must end.
func (e *Endpoint) checkRequests() {
	b := &e.background
	if n := len(e.requests.live); n == 0 || time.Since(b.checkedAt) < checkInterval+time.Duration(n)*checkIntervalPerRequest {
		return
	}
	if err := e.cfg.Job.Verdict(); err != nil {
		e.fail(err)
	}
	for _, r := range e.requests.live {
		if r.polled {
			r.changed.Broadcast()
		}
		if r.posted() && e.err == nil && r.posting.Context.Err() != nil {
			r.expire()
			e.failWithContext(r.posting.Context, r.posting.Context.Err())
		}
	}
	b.checkedAt = time.Now()
}

// progressInBackground makes one round, and then spins or sleeps once if nothing has moved.
func (e *Endpoint) progressInBackground() {
	b, p := &e.background, &e.progress
	finished := p.finished
	b.polling = true
	moved := e.round()
	b.polling = false
	e.startCopier()
	if moved {
		e.endBackgroundWait()
		b.streaming = p.finished == finished
		e.mu.Unlock() // for those who wait for the lock
		e.mu.Lock()
		return
	}
	if e.err != nil {
		return
	}
	onShm, onSockets, connecting := p.onShm, p.onSockets, p.connecting
	rounds, lastID := p.rounds, e.requests.lastID
	e.mu.Unlock()
	maySleep := !b.waiter.Spin(onSockets, connecting || !b.streaming)
	if maySleep && onShm && !onSockets {
		maySleep = b.waiter.Arm(e.cfg.Shm)
	}
	e.mu.Lock()
	unchanged := func() bool { return p.rounds == rounds && e.requests.lastID == lastID && e.err == nil }
	if maySleep && unchanged() {
		b.streaming = false
		e.sleep(b.waiter.SleepTime(onShm, onSockets, connecting))
	}
	if !unchanged() {
		e.endBackgroundWait()
	}
}

func (e *Endpoint) endBackgroundWait() {
	if e.background.waiter.Reset() {
		e.cfg.Shm.Disarm()
	}
}

// sleep waits for the pipes that blocked the last round, without the lock.
func (e *Endpoint) sleep(timeout time.Duration) {
	b := &e.background
	switch {
	case e.progress.onSockets:
		if b.sleeper == nil {
			var err error
			if b.sleeper, err = e.cfg.TCP.NewSleeper(); err != nil {
				e.fail(err)
				return
			}
		}
		b.sleeper.Watch()
		b.state = onSockets
		e.mu.Unlock()
		b.sleeper.Sleep(timeout)
		e.mu.Lock()
		if b.state == running {
			b.sleeper.Reset()
		}
	case e.progress.onShm:
		b.state = onFutex
		e.mu.Unlock()
		e.cfg.Shm.Sleep(timeout)
		e.mu.Lock()
	default:
		e.pause(parked, timeout)
	}
	b.state = running
}

// pause waits to be woken, without the lock. A timeout of 0 means none.
func (e *Endpoint) pause(s state, timeout time.Duration) {
	b := &e.background
	b.state = s
	e.mu.Unlock()
	var expired <-chan time.Time
	if timeout > 0 {
		b.timer.Reset(timeout)
		expired = b.timer.C
	}
	select {
	case <-b.wake:
	case <-expired:
	}
	e.mu.Lock()
	if len(b.wake) > 0 { // it was woken just after the timeout
		<-b.wake
	}
	b.state = running
}

// failRequests ends the job if there are unfinished calls, and gives them its verdict. They
// stay listed, for the flight recorder.
func (e *Endpoint) failRequests() {
	if len(e.requests.live) == 0 {
		return
	}
	e.mu.Unlock()
	verdict := e.cfg.Job.Fail(e.errCtx, e.err)
	e.mu.Lock()
	for e.copying { // its watchdog now fails too
		e.pause(napping, napTime)
	}
	e.verdict = verdict
	for _, r := range e.requests.live {
		r.end()
	}
}
