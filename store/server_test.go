package store

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestServerBytes(t *testing.T) {
	client := connect(t, newServer(t))
	client.send(validateHex + "01" + keyHex + "0200000000000000 7631" + "03" + keyHex +
		"04 0500000000000000 696e69742f 0100000000000000")
	client.receive("0200000000000000 7631  0100000000000000")
}

func TestServerReadsOnDuringAWait(t *testing.T) {
	client := connect(t, newServer(t))
	client.send(validateHex + "0c") // with nothing to cancel
	client.receive("01")
	client.send(waitHex + "0d 01020304" + "03" + keyHex)
	client.receive("01020304 0000000000000000")
	client.send("02" + keyHex + "0100000000000000 78 0000000000000000") // fails, and wakes nobody
	client.receive("0100000000000000 78")
	client.send("01" + keyHex + "0000000000000000" + "0c")
	client.receive("00 01")
}

func TestServerRefusals(t *testing.T) {
	s := newServer(t)
	for name, sent := range map[string]string{
		"no handshake":      "07",
		"health check":      fmt.Sprintf("%x", "GET / HTTP/1.1\r\n\r\n"),
		"wrong magic":       "00 00000000 07",
		"unknown operation": validateHex + "13",
		"long key":          validateHex + "03 0120000000000000",
		"long value":        validateHex + "01" + keyHex + "0100800000000000",
		"negative length":   validateHex + "03 ffffffffffffffff",
		"many keys":         validateHex + "05 0100020000000000",
		"two waits":         validateHex + waitHex + waitHex,
	} {
		t.Run(name, func(t *testing.T) {
			client := connect(t, s)
			client.send(sent)
			client.receiveEnd()
		})
	}
	expect(t, 0)(dial(t, s.Addr().String()).NumKeys(t.Context()))
}

func TestStoreLimit(t *testing.T) {
	const room = 4096
	s := serve(loopback(t), newTable(room))
	defer s.Close()
	ctx, addr := t.Context(), s.Addr().String()
	c, value := dial(t, addr), make([]byte, room*2/3)
	for range 3 { // each way of removing a value returns its room
		check(t, c.Set(ctx, "k", value))
		check(t, c.Set(ctx, "k", value))
		expect(t, true)(c.Delete(ctx, "k"))
		check(t, c.QueuePush(ctx, "k", value))
		_, _, err := c.QueuePop(ctx, "k")
		check(t, err)
	}
	awaitTable(t, s, func(t *table) bool { return t.room == room && len(t.queues) == 0 })
	check(t, c.Set(ctx, "k", value))
	wantErr(t, dial(t, addr).Set(ctx, "other", value), ErrBroken)
	wantErr(t, dial(t, addr).Append(ctx, "k", value), ErrBroken)
	wantErr(t, dial(t, addr).QueuePush(ctx, "k", value), ErrBroken)
	expect(t, value)(c.Get(ctx, "k"))
}

func TestClientsShareALimit(t *testing.T) {
	const pool = 100 << 10
	s := newServer(t)
	s.pending.Store(pool)
	ctx, addr, value := t.Context(), s.Addr().String(), make([]byte, pool*2/3)
	for range 3 { // a request that is answered holds nothing
		check(t, dial(t, addr).Set(ctx, "k", value))
	}
	waiter := connect(t, s)
	waiter.send(validateHex + "06 0002000000000000" + strings.Repeat("0200000000000000 2f77", 512) + "0d 01020304")
	waiter.receive("01020304")
	wantErr(t, dial(t, addr).Set(ctx, "k", value), ErrBroken)
	check(t, dial(t, addr).Set(ctx, "small", value[:100]))
	waiter.Close()
	awaitTable(t, s, func(*table) bool { return s.pending.Load() == pool })

	s.clients.Add(MaxClients)
	_, err := Dial(ctx, addr)
	wantErr(t, err, ErrNotStore)
}

func TestAppendKeepsValuesReadable(t *testing.T) {
	c := dial(t, newServer(t).Addr().String())
	check(t, c.Set(t.Context(), "k", make([]byte, MaxValueLen)))
	wantErr(t, c.Append(t.Context(), "k", []byte{0}), ErrBroken)
}

func TestStuckClientsDelayNobody(t *testing.T) {
	s := newServer(t)
	ctx, c := within(t, testTimeout), dial(t, s.Addr().String())
	connect(t, s)
	connect(t, s).send(validateHex + "01 0200")

	// This one waits for "/w", and asks for far more than its socket holds.
	check(t, c.Set(ctx, "k", make([]byte, 1<<20)))
	notReading := connect(t, s)
	notReading.send(validateHex + "06 0100000000000000 0200000000000000 2f77" + "0a 0001000000000000" + strings.Repeat(keyHex, 256))
	notReading.receive("0000100000000000")

	check(t, c.Set(ctx, "w", nil))
	check(t, c.Ping(ctx))
	check(t, s.Close())
}

func TestWaitersAreDropped(t *testing.T) {
	s := newServer(t)
	closing, canceling, atBarrier := connect(t, s), connect(t, s), connect(t, s)
	closing.send(validateHex + "06 0200000000000000" + keyHex + keyHex)
	canceling.send(validateHex + waitHex)
	atBarrier.send(validateHex + "12 0100000000000000 62 0200000000000000")
	awaitTable(t, s, func(t *table) bool { return len(t.awaited["/k"]) == 2 && len(t.barriers) == 1 })
	closing.Close()
	canceling.send("0c")
	atBarrier.Close()
	awaitTable(t, s, func(t *table) bool { return len(t.awaited) == 0 && len(t.barriers) == 0 })
}

func TestManyClients(t *testing.T) {
	const n = 100
	addr, ctx := newServer(t).Addr().String(), within(t, testTimeout)
	var clients sync.WaitGroup
	for i := range n {
		c := dial(t, addr)
		clients.Go(func() {
			_, errAdd := c.Add(ctx, "count", 1)
			errBarrier := c.Barrier(ctx, "barrier", n)
			if count, err := c.Get(ctx, "count"); string(count) != fmt.Sprint(n) {
				t.Errorf("client %d passed the barrier with %s arrived: %v, %v, %v", i, count, errAdd, errBarrier, err)
			}
		})
	}
	clients.Wait()
}

func TestListenOnBusyPort(t *testing.T) {
	_, err := Listen(loopback(t).Addr().String())
	wantErr(t, err, syscall.EADDRINUSE)
}

// A pipeListener accepts what a test hands it; nil stands for a lack of descriptors.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l pipeListener) Close() error   { close(l); return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	if conn := <-l; conn != nil {
		return conn, nil
	}
	return nil, syscall.EMFILE
}

func (l pipeListener) connect(t *testing.T) peer {
	near, far := net.Pipe()
	l <- far
	return peer{near, t}
}

func TestServerOutlastsAcceptErrorsAndSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := make(pipeListener)
		defer serve(l, newTable(MaxStoreLen)).Close()
		l <- nil
		l <- nil
		idle, silent := l.connect(t), l.connect(t)
		idle.send("00 ce")
		idle.send("f7853c")
		silent.receiveEnd()
		time.Sleep(time.Hour)
		idle.send("07")
		idle.receive("0000000000000000")
	})
}

func TestCloseFlushesReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := make(pipeListener)
		s := serve(l, newTable(MaxStoreLen))
		slow, notReading := l.connect(t), l.connect(t)
		slow.send(validateHex + "07")
		notReading.send(validateHex + "07")
		synctest.Wait()
		closed := background(s.Close)
		time.Sleep(flushTimeout / 2)
		expect(t, make([]byte, 8))(io.ReadAll(slow))
		check(t, closed())
		notReading.receiveEnd()
	})
}

// BenchmarkRendezvous has each client dial, publish a value, pass a barrier and
// read its neighbour's value. The time per client should not grow with their number.
func BenchmarkRendezvous(b *testing.B) {
	for _, n := range []int{200, 2000} {
		b.Run(fmt.Sprint(n, "clients"), func(b *testing.B) {
			for b.Loop() {
				s := newServer(b)
				var clients sync.WaitGroup
				for i := range n {
					clients.Go(func() {
						if err := rendezvous(b, s, i, n); err != nil {
							b.Error(err)
							s.Close()
						}
					})
				}
				clients.Wait()
				s.Close()
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/client")
		})
	}
}

func rendezvous(b *testing.B, s *Server, i, n int) error {
	ctx := b.Context()
	c, err := Dial(ctx, s.Addr().String())
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Set(ctx, fmt.Sprint(i), fmt.Append(nil, i)); err != nil {
		return err
	}
	if err := c.Barrier(ctx, "all", n); err != nil {
		return err
	}
	next := fmt.Sprint((i + 1) % n)
	value, err := c.Get(ctx, next)
	if err == nil && string(value) != next {
		err = fmt.Errorf("key %s holds %q", next, value)
	}
	return err
}
