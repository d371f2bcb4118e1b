package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// piped returns a client, and the end of its connection where a server would be.
func piped(t *testing.T) (*Client, peer) {
	near, far := net.Pipe()
	c := newClient(near)
	t.Cleanup(func() { c.Close() })
	return c, peer{far, t}
}

const (
	keyHex  = " 0200000000000000 2f6b " // "/k"
	waitHex = " 06 0100000000000000" + keyHex
)

func TestClientBytes(t *testing.T) {
	c, server := piped(t)
	done := background(func() error {
		if err := c.Set(t.Context(), "k", []byte("v1")); err != nil {
			return err
		}
		if value, err := c.Get(t.Context(), "k"); string(value) != "v1" {
			return errors.Join(fmt.Errorf("got %q", value), err)
		}
		return c.CountWorker(t.Context())
	})
	server.receive("01" + keyHex + "0200000000000000 7631  07")
	server.send("0100000000000000")
	server.receive(waitHex)
	server.send("00")
	server.receive("03" + keyHex)
	server.send("0200000000000000 7631")
	server.receive("04 0500000000000000 696e69742f 0100000000000000")
	server.send("0100000000000000")
	check(t, done())
}

func TestWaitWinsOverItsCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, server := piped(t)
		done := background(func() error { return c.Wait(within(t, time.Second), "k") })
		server.receive(waitHex + "0c")
		server.send("00 01")
		check(t, done())

		time.Sleep(2 * finishTimeout)
		done = background(func() error { return c.Wait(t.Context(), "k") })
		server.receive(waitHex)
		server.send("00")
		check(t, done())
	})
}

func TestWaitOnFrozenServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, server := piped(t)
		start := time.Now()
		done := background(func() error { return c.Wait(within(t, time.Minute), "k") })
		server.receive(waitHex)
		wantErr(t, done(), context.DeadlineExceeded, ErrBroken)
		expect(t, time.Minute+finishTimeout)(time.Since(start), nil)
		wantErr(t, c.Ping(t.Context()), ErrBroken)
	})
}

func TestLateReplyIsNotTakenForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, server := piped(t)
		start := time.Now()
		_, err := c.NumKeys(within(t, time.Minute))
		wantErr(t, err, context.DeadlineExceeded)
		expect(t, time.Minute)(time.Since(start), nil)

		var n int
		done := background(func() (err error) { n, err = c.NumKeys(t.Context()); return err })
		server.receive("07")
		server.send("0100000000000000")
		server.receive("07")
		server.send("0200000000000000")
		check(t, done())
		expect(t, 2)(n, nil)

		_, err = c.NumKeys(within(t, time.Minute))
		wantErr(t, err, context.DeadlineExceeded)
		wantErr(t, c.Ping(t.Context()), ErrBroken)
	})
}

func TestCallsBehindAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, server := piped(t)
		waited := background(func() error { return c.Wait(t.Context(), "k") })
		server.receive(waitHex)
		wantErr(t, c.Ping(within(t, time.Hour)), context.DeadlineExceeded)
		pinged := background(func() error { return c.Ping(t.Context()) })
		synctest.Wait()
		check(t, c.Close())
		wantErr(t, waited(), ErrBroken, net.ErrClosed)
		wantErr(t, pinged(), ErrBroken, net.ErrClosed)
	})
}

func TestOversizedReply(t *testing.T) {
	c, server := piped(t)
	done := background(func() error { _, err := c.ListKeys(t.Context()); return err })
	server.receive("11")
	server.send("0100000000000000 ffffffffffffff7f")
	wantErr(t, done(), ErrBroken, ErrTooLarge)
}

func TestOversizedRequestsAreNotSent(t *testing.T) {
	ctx, c := t.Context(), dial(t, newServer(t).Addr().String())
	value := make([]byte, MaxValueLen+1)
	many := map[string][]byte{}
	for i := range MaxRequestLen / MaxValueLen {
		many[fmt.Sprint(i)] = value[:MaxValueLen]
	}
	wantErr(t, c.Set(ctx, strings.Repeat("k", MaxKeyLen), nil), ErrTooLarge)
	wantErr(t, c.Set(ctx, "k", value), ErrTooLarge)
	wantErr(t, c.Wait(ctx, make([]string, MaxRequestKeys+1)...), ErrTooLarge)
	wantErr(t, c.MultiSet(ctx, many), ErrTooLarge)
	expect(t, 0)(c.NumKeys(ctx))
}

// Contexts end at all points of a call, and each goroutine must still get its own replies.
func TestSharedClientMatchesRepliesToRequests(t *testing.T) {
	c := dial(t, newServer(t).Addr().String())
	var callers sync.WaitGroup
	for id := range 4 {
		key := fmt.Sprint("key", id)
		check(t, c.Set(t.Context(), key, []byte(key)))
		callers.Go(func() {
			for i := range 200 {
				ctx := within(t, time.Duration(i)*5*time.Microsecond)
				value, err := c.Get(ctx, key)
				if err == nil && string(value) != key {
					t.Errorf("%s holds %q", key, value)
				}
				if ok, _ := c.Check(ctx, "absent"); ok || c.Wait(ctx, "absent") == nil {
					t.Error("an absent key exists")
				}
			}
		})
	}
	callers.Wait()
	if err := c.Ping(t.Context()); !errors.Is(err, errFrozen) { // as it may be, on a starved machine
		check(t, err)
	}
}

func TestDialRefused(t *testing.T) {
	// The port of an outgoing connection is ours, and nothing listens on it.
	unused := connect(t, newServer(t)).LocalAddr()
	_, err := Dial(t.Context(), unused.String())
	wantErr(t, err, syscall.ECONNREFUSED)
	if errors.Is(err, ErrNotStore) {
		t.Errorf("%v: there was no listener", err)
	}
}

func TestDialOtherListeners(t *testing.T) {
	for name, answer := range map[string]func(net.Conn){
		"hangs up":       func(net.Conn) {},
		"echoes":         func(c net.Conn) { _, _ = io.Copy(c, c) },
		"sends a banner": func(c net.Conn) { _, _ = io.WriteString(c, "SSH-2.0\r\n"); _, _ = io.Copy(io.Discard, c) },
		"one zero":       func(c net.Conn) { _, _ = c.Write([]byte{0}); _, _ = io.Copy(io.Discard, c) },
	} {
		t.Run(name, func(t *testing.T) {
			l := loopback(t)
			go func() {
				if conn, err := l.Accept(); err == nil {
					answer(conn)
					conn.Close()
				}
			}()
			_, err := Dial(t.Context(), l.Addr().String())
			wantErr(t, err, ErrNotStore)
		})
	}
	t.Run("web server", func(t *testing.T) {
		web := httptest.NewServer(http.NotFoundHandler())
		defer web.Close()
		_, err := Dial(t.Context(), web.Listener.Addr().String())
		if !errors.Is(err, ErrNotStore) || !strings.Contains(err.Error(), "HTTP/1.1 400") {
			t.Fatalf("got %v, want ErrNotStore with the answer", err)
		}
	})
	t.Run("silent", func(t *testing.T) {
		l := loopback(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		dialed := background(func() error { _, err := Dial(ctx, l.Addr().String()); return err })
		conn, err := l.Accept()
		check(t, err)
		defer conn.Close()
		peer{conn, t}.receive(validateHex)
		cancel()
		wantErr(t, dialed(), ErrNotStore, context.Canceled)
	})
}
