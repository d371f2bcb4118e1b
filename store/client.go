package store

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// finishTimeout is how long a server has to finish an operation whose context has ended.
const finishTimeout = time.Second

var (
	errHungUp = errors.New("the server has left, or has refused the request")
	errFrozen = fmt.Errorf("the server did not answer within %v of the end of a call", finishTimeout)
)

// A Client is one connection to a store. It is safe for concurrent use, but
// runs one operation at a time: a pending Wait delays all others.
//
// Like PyTorch's client, it puts "/" before every key.
//
// The end of a context does not end the connection. Wait, Get, MultiGet and
// Barrier then withdraw their wait, and return an error that wraps ctx.Err(),
// or their result if it won the race; so they can be polled with short contexts.
// Other operations return that error at once, and may still take effect. In
// either case, a server that does not answer within a second more is given up,
// and later calls fail with [ErrBroken].
type Client struct {
	conn net.Conn

	// busy is a lock that a context can stop waiting for. It guards in and arrived.
	busy    chan struct{}
	in      *bufio.Reader
	arrived map[string]bool // barriers that have counted this client, and not yet let it pass

	alive     context.Context // ends when the connection breaks, and its cause says why
	setBroken context.CancelCauseFunc
}

func newClient(conn net.Conn) *Client {
	c := &Client{conn: conn, busy: make(chan struct{}, 1), in: bufio.NewReader(conn), arrived: map[string]bool{}}
	c.alive, c.setBroken = context.WithCancelCause(context.Background())
	return c
}

// LocalAddr returns this end's address, which is on the interface that reaches the store.
func (c *Client) LocalAddr() net.Addr { return c.conn.LocalAddr() }

// RemoteAddr returns the store's address.
func (c *Client) RemoteAddr() net.Addr { return c.conn.RemoteAddr() }

// Close closes the connection. Pending and later calls fail with [ErrBroken]
// and [net.ErrClosed]. Close can be repeated, and returns nil.
func (c *Client) Close() error {
	c.abandon(net.ErrClosed)
	c.busy <- struct{}{}
	<-c.busy
	return nil
}

// abandon closes the connection. Later calls fail with the first cause that it was given.
func (c *Client) abandon(cause error) {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = errHungUp
	}
	c.setBroken(fmt.Errorf("%w: %w", ErrBroken, cause))
	c.conn.Close()
}

// err returns why the connection is broken, or nil.
func (c *Client) err() error { return context.Cause(c.alive) }

// An exchange is one operation's use of the connection. An error in its decoder
// breaks the connection.
type exchange struct {
	decoder
	conn net.Conn
}

func (x *exchange) send(b []byte) {
	if x.err == nil {
		_, x.err = x.conn.Write(b)
	}
}

// await reads the reply to an opWait or opBarrier, which it withdraws if ctx
// ends. It reports whether the wait was fulfilled.
func (x *exchange) await(ctx context.Context) bool {
	withdrawn := make(chan error, 1)
	stop := context.AfterFunc(ctx, func() {
		_, err := x.conn.Write(encode(request{op: opCancelWait}))
		withdrawn <- err
	})
	ready := x.status() == replyReady
	if stop() {
		if !ready {
			x.fail(errors.New("the server canceled a wait unasked"))
		}
	} else {
		x.fail(<-withdrawn)
		if ready && x.status() != replyCanceled {
			x.fail(errors.New("the server answered a wait twice"))
		}
	}
	return ready && x.err == nil
}

// begin checks a request against the limits, and takes the client's lock.
func (c *Client) begin(ctx context.Context, r request) error {
	if err := cmp.Or(r.checkLimits(), c.err(), ctx.Err()); err != nil {
		return err
	}
	select {
	case c.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// run calls op, and releases the lock that begin took.
func (c *Client) run(ctx context.Context, op func(*exchange)) error {
	defer func() { <-c.busy }()
	finished := make(chan struct{})
	defer close(finished)
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(finishTimeout):
			c.abandon(errFrozen)
		}
	})
	defer stop()

	x := exchange{decoder{r: c.in, budget: MaxStoreLen, err: c.err()}, c.conn}
	op(&x)
	if x.err == nil {
		return nil
	}
	c.abandon(x.err)
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w, and %w", err, c.err())
	}
	return c.err()
}

// roundTrip sends r, followed by the other requests, and reads the reply. If ctx ends
// first, a goroutine stays behind to read it, so that the next request does not take
// it for its own reply.
func roundTrip[T any](ctx context.Context, c *Client, name string, reply func(*exchange) T, r request, others ...request) (T, error) {
	var none T
	if err := c.begin(ctx, r); err != nil {
		return none, c.describe(name, r, err)
	}
	message := append(encode(r), encode(others...)...)
	var result T
	done := make(chan error, 1)
	go func() {
		done <- c.run(ctx, func(x *exchange) {
			x.send(message)
			result = reply(x)
		})
	}()
	select {
	case err := <-done:
		if err != nil {
			return none, c.describe(name, r, err)
		}
		return result, nil
	case <-ctx.Done():
		return none, c.describe(name, r, ctx.Err())
	}
}

// block runs an operation that waits on the server. The function op reports whether
// the wait was fulfilled: it returns false only if ctx has ended or the exchange has failed.
func (c *Client) block(ctx context.Context, name string, r request, op func(*exchange) bool) error {
	fulfilled := false
	err := c.begin(ctx, r)
	if err == nil {
		err = c.run(ctx, func(x *exchange) { fulfilled = op(x) })
	}
	if err == nil && !fulfilled {
		err = ctx.Err()
	}
	if err != nil {
		return c.describe(name, r, err)
	}
	return nil
}

func (c *Client) describe(name string, r request, err error) error {
	if len(r.keys) > 0 {
		name += fmt.Sprintf(" %.200q", r.keys[0])
	}
	if len(r.keys) > 1 {
		name += fmt.Sprintf(" and %d more", len(r.keys)-1)
	}
	return fmt.Errorf("store %v: %s: %w", c.RemoteAddr(), name, err)
}
