package p2p

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A countingPipe stands in for TCP. It has messages to read, and keeps the receipts.
type countingPipe struct {
	Pipe
	messages bytes.Buffer
	receipts []coll.Receipt
}

func (p *countingPipe) Read(dst []byte) (int, error) { return p.messages.Read(dst) }
func (p *countingPipe) Window() int                  { return 1 << 20 }

func (p *countingPipe) SendReceipt(r coll.Receipt) bool {
	p.receipts = append(p.receipts, r)
	return true
}

type healthyJob struct{}

func (healthyJob) Verdict() error                          { return nil }
func (healthyJob) Fail(_ context.Context, err error) error { return err }

// receiptsFor makes blocking receives of so many messages, with no time between them. It returns
// the receipts that were sent at once, and all that were sent after one nap.
func receiptsFor(t *testing.T, messages int, mayExit bool) (atOnce, afterNap []coll.Receipt) {
	pipe := new(countingPipe)
	e := New(Config{
		Size: 2, Job: healthyJob{}, Wait: spin.Config{SleepOnly: true}, TCP: tcp.New(nil), MayExit: mayExit,
		Connect: func(int) Pipe { return pipe },
	})
	defer e.Abort()
	receipts := func() []coll.Receipt {
		synctest.Wait()
		e.mu.Lock()
		defer e.mu.Unlock()
		return pipe.receipts
	}
	recv := []coll.Call{{Signature: coll.Signature{Kind: coll.Recv, Type: elem.Float32, Root: 1}}}
	var frame shortHeader
	frame.set(eagerFrame, recv[0].MessageDigest(), 0)
	pipe.messages.Write(bytes.Repeat(frame[:], messages))
	for range messages {
		if err := e.Run(nil, recv); err != nil {
			t.Fatal(err)
		}
		atOnce = receipts()
	}
	time.Sleep(napTime)
	return atOnce, receipts()
}

func TestMessagesInARowShareReceipts(t *testing.T) {
	const messages = maxAhead / 4
	synctest.Test(t, func(t *testing.T) {
		atOnce, afterNap := receiptsFor(t, messages, false)
		if len(atOnce) != wakeEvery {
			t.Errorf("%d messages got %d receipts at once, want %d", messages, len(atOnce), wakeEvery)
		}
		if last := afterNap[len(afterNap)-1]; last.Accepted != messages {
			t.Errorf("after a nap, the last receipt is for %d messages, want %d", last.Accepted, messages)
		}
	})
}

func TestRankThatMayExitSendsEachReceiptAtOnce(t *testing.T) {
	const messages = 3 * wakeEvery
	synctest.Test(t, func(t *testing.T) {
		if atOnce, _ := receiptsFor(t, messages, true); len(atOnce) != messages {
			t.Errorf("%d messages got %d receipts at once", messages, len(atOnce))
		}
	})
}
