package monitor

import (
	"context"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A oneLink is a network whose only peer has answered the dial.
type oneLink struct{ conn net.Conn }

func (n oneLink) DialControl(context.Context, int) (net.Conn, error) { return n.conn, nil }
func (oneLink) Accepted() <-chan mesh.Incoming                       { return nil }

func TestDeathRightAfterTheStartIsKnownAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go io.Copy(io.Discard, far) //nolint:errcheck // it ends with the pipe
		// The peer's roster starts late.
		late := time.AfterFunc(300*time.Millisecond, func() { _, _ = far.Write(heartbeat) })
		r := Start(t.Context(), Config{Hosts: []string{"a", "b"}, Network: oneLink{near}, Logger: slog.New(slog.DiscardHandler)})
		defer r.Close()
		if late.Stop() {
			t.Error("Start returned before the peer's roster had the link")
		}
		far.Close()
		time.Sleep(500 * time.Millisecond)
		if f := r.Verdict(); f == nil || f.Reason != fault.Died {
			t.Errorf("the verdict is %v", f)
		}
	})
}
