package engine

import (
	"context"
	"time"
)

// CallOptions are for a host language, whose own means of ending a call are no contexts.
type CallOptions struct {
	// Timeout replaces Config.Timeout. Zero leaves that, and a negative value means no limit.
	Timeout time.Duration
	// Interrupt, if not nil, is called every 20 to 40 ms while Do or Await blocks, on the blocked
	// goroutine. An error ends the job, as would a context that is canceled with that cause.
	Interrupt func() error
	// Site is the file and line of the call, in that language.
	Site string
}

type optionsContext struct {
	context.Context
	options CallOptions
}

// WithOptions returns a context that gives options to the calls that are issued with it.
// Contexts that are derived from it have none.
func WithOptions(ctx context.Context, options CallOptions) context.Context {
	return &optionsContext{ctx, options}
}

// optionsOf returns nil if there are none.
func optionsOf(ctx context.Context) *CallOptions {
	if c, ok := ctx.(*optionsContext); ok {
		return &c.options
	}
	return nil
}

func interruptOf(ctx context.Context) func() error {
	if options := optionsOf(ctx); options != nil {
		return options.Interrupt
	}
	return nil
}

// timeoutOf returns the timeout for the calls of a context. Zero means none.
func (j *job) timeoutOf(ctx context.Context) time.Duration {
	if options := optionsOf(ctx); options != nil && options.Timeout != 0 {
		return max(options.Timeout, 0)
	}
	return j.Timeout
}

// InterruptInterval is the least time between two calls of CallOptions.Interrupt.
const InterruptInterval = 20 * time.Millisecond

// An interrupter calls CallOptions.Interrupt during one wait.
type interrupter struct {
	hook func() error
	next time.Time // zero before the first poll
}

// poll returns a context that was canceled by the hook, or nil.
func (i *interrupter) poll() context.Context {
	now := time.Now()
	if now.Before(i.next) {
		return nil
	}
	first := i.next.IsZero()
	i.next = now.Add(InterruptInterval)
	if first {
		return nil
	}
	err := i.hook()
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(background)
	cancel(err)
	return ctx
}
