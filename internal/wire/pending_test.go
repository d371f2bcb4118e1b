package wire

import (
	"testing"
	"testing/synctest"
	"time"
)

type conn struct{ closed bool }

func (c *conn) Close() error {
	c.closed = true
	return nil
}

func TestOldestMakesRoomAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pending, began := newPendingConns(2), time.Now()
		var a, b, c conn
		keepA, keepB, keepC := pending.add(&a), pending.add(&b), pending.add(&c)
		if waited := time.Since(began); waited != grace || !a.closed || b.closed || c.closed {
			t.Errorf("after %v, closed: %v %v %v", waited, a, b, c)
		}
		if keepA() || !keepB() || !keepC() {
			t.Error("only the first should hear that it was closed")
		}
	})
}

func TestBurstOfPromptPeersLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pending := newPendingConns(2)
		for i := range 100 {
			keep := pending.add(new(conn))
			time.AfterFunc(grace/2, func() {
				if !keep() {
					t.Errorf("connection %d was closed", i)
				}
			})
		}
		time.Sleep(grace)
	})
}
