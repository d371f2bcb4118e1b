package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/allsum-go/allsum/internal/wire"
)

// Dial connects to the store at addr, a host and a port. It tries once, and ctx
// matters only until it returns.
//
// If no connection comes about, the error wraps the one from [net.Dialer]. If
// the listener answers wrongly, hangs up, or stays silent until ctx ends, the
// error wraps [ErrNotStore], and in the last case also ctx.Err().
func Dial(ctx context.Context, addr string) (*Client, error) {
	dialer := net.Dialer{Control: wire.SmallSegments}
	conn, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	c := newClient(conn)
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err = c.handshake()
	if !stop() {
		err = fmt.Errorf("it accepted the connection and did not answer: %w", ctx.Err())
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("store %s: %w: %w", addr, ErrNotStore, err)
	}
	return c, nil
}

// handshake sends the opValidate, and checks that the listener is a store.
//
// Every version of the server answers a CompareSet on a missing key with the expected
// value, and stores nothing. No client writes this key, which lacks the leading "/".
// The value's line ends make a web server, or any other that reads lines, answer at once.
func (c *Client) handshake() error {
	const probe = "allsum\r\n\r\n"
	_, err := c.conn.Write(encode(
		request{op: opValidate, word: magic},
		request{op: opCompareSet, keys: []string{"probe/"}, values: [][]byte{[]byte(probe), nil}},
	))
	if err != nil {
		return err
	}
	for _, want := range appendBlob(nil, probe) {
		got, err := c.in.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			return errors.New("it closed the connection")
		case err != nil:
			return err
		case got != want:
			rest, _ := c.in.Peek(min(c.in.Buffered(), 31))
			return fmt.Errorf("it answered %q", append([]byte{got}, rest...))
		}
	}
	return nil
}
