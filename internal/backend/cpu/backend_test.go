package cpu

import (
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A lateVerdict is a watchdog whose verdict, io.EOF, comes at a given time.
type lateVerdict struct {
	coll.Watchdog
	at time.Time
}

func (w lateVerdict) Err() error {
	if time.Now().Before(w.at) {
		return nil
	}
	return io.EOF
}

func TestFailedSenderIsReportedByItsOwnVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			err   error
			after time.Duration
			want  error
		}{
			{withPeer(1, errSenderFailed), time.Second, io.EOF},
			{withPeer(1, errSenderFailed), time.Hour, errSenderFailed},
			{withPeer(1, coll.ErrMismatch), time.Second, coll.ErrMismatch},
		} {
			if got := preferVerdict(lateVerdict{at: time.Now().Add(c.after)}, c.err); !errors.Is(got, c.want) {
				t.Errorf("%+v: got %v", c, got)
			}
		}
	})
}

func TestCoresAreCountedOnce(t *testing.T) {
	if n := CountCores([][]byte{{0b0011}, {0b0110, 0, 1}, nil, {1}}); n != 4 {
		t.Errorf("the union has %d cores, want 4", n)
	}
	if n := CountCores([][]byte{Cores(), Cores()}); n != runtime.NumCPU() {
		t.Errorf("this process has %d cores, want %d", n, runtime.NumCPU())
	}
}
