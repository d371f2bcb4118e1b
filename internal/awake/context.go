package awake

import (
	"context"
	"time"
)

// WithTimeout is context.WithTimeout, except that each pause moves the deadline. It has
// a timer of its own, which ends with the context, so that a library may use it.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(parent, d, context.DeadlineExceeded)
}

// WithTimeoutCause is [WithTimeout] with a cause for when the time is up.
func WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(parent)
	now := time.Now()
	c := &timeoutContext{Context: inner, history: history{seen: now}, deadline: now.Add(d), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		if c.awaitDeadline() {
			c.expired = true
			cancel(cause)
		}
	}()
	return c, func() {
		cancel(nil)
		<-c.done
	}
}

// A timeoutContext has a Done channel of its own, or else the contexts that are derived
// from it would get the inner one's error, which is never context.DeadlineExceeded.
type timeoutContext struct {
	context.Context
	history  history
	deadline time.Time // without any pause
	done     chan struct{}
	expired  bool // set before done is closed
}

// awaitDeadline reports false if the inner context ends first.
func (c *timeoutContext) awaitDeadline() bool {
	for {
		left := c.deadline.Sub(c.history.now())
		if left <= 0 {
			return c.Context.Err() == nil
		}
		select {
		case <-time.After(min(left, tickInterval)):
		case <-c.Context.Done():
			return false
		}
	}
}

func (c *timeoutContext) Deadline() (time.Time, bool) {
	deadline := c.deadline.Add(c.history.pausedSoFar())
	if parents, ok := c.Context.Deadline(); ok && parents.Before(deadline) {
		return parents, true
	}
	return deadline, true
}

func (c *timeoutContext) Done() <-chan struct{} { return c.done }

func (c *timeoutContext) Err() error {
	err := c.Context.Err()
	if err == nil {
		return nil
	}
	<-c.done
	if c.expired {
		return context.DeadlineExceeded
	}
	return err
}
