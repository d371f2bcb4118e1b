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
		l, began := sized(2), time.Now()
		var a, b, c conn
		leaveA, leaveB, leaveC := l.Enter(&a), l.Enter(&b), l.Enter(&c)
		if waited := time.Since(began); waited != grace || !a.closed || b.closed || c.closed {
			t.Errorf("after %v, closed: %v %v %v", waited, a, b, c)
		}
		if leaveA() || !leaveB() || !leaveC() {
			t.Error("only the first should hear that it was closed")
		}
	})
}

func TestBurstOfPromptPeersLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := sized(2)
		for i := range 100 {
			leave := l.Enter(new(conn))
			time.AfterFunc(grace/2, func() {
				if !leave() {
					t.Errorf("connection %d was closed", i)
				}
			})
		}
		time.Sleep(grace)
	})
}
