package monitor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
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
		// The peer's monitor starts late.
		late := time.AfterFunc(300*time.Millisecond, func() { _, _ = far.Write(encode(&message{})) })
		m := Start(t.Context(), Config{Hosts: []string{"a", "b"}, Network: oneLink{near}, Logger: slog.New(slog.DiscardHandler)})
		defer m.Close()
		if late.Stop() {
			t.Error("Start returned before the peer's monitor had the link")
		}
		far.Close()
		time.Sleep(500 * time.Millisecond)
		if f := m.Verdict(); f == nil || f.Reason != fault.Died {
			t.Errorf("the verdict is %v", f)
		}
	})
}

// An inboundOnly is the network of a rank whose peer is behind NAT.
type inboundOnly struct{ *simRank }

func (inboundOnly) DialControl(context.Context, int) (net.Conn, error) { return nil, net.ErrClosed }

// A lateDialer is the network of a rank whose dials wait for a signal.
type lateDialer struct {
	*simRank
	signal context.Context
}

func (n lateDialer) DialControl(ctx context.Context, rank int) (net.Conn, error) {
	<-n.signal.Done()
	return n.simRank.DialControl(ctx, rank)
}

func TestSignOfNATThatComesAfterTheFailedDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := newRanks(t, 2)
		arrived, arrive := context.WithCancel(t.Context())
		translation := func(int) string {
			if arrived.Err() == nil {
				return ""
			}
			return "the sign"
		}
		for rank, network := range []Network{inboundOnly{ranks[0]}, lateDialer{ranks[1], arrived}} {
			m := Start(t.Context(), Config{Rank: rank, Hosts: make([]string, 2), Network: network, Translation: translation, Logger: slog.New(slog.DiscardHandler)})
			defer m.Close()
			m.NewRecorder(0, []int{0, 1})
			ranks[rank].Monitor = m
		}
		time.AfterFunc(50*time.Millisecond, arrive)
		f := ranks[0].Report(Symptom{Reason: fault.LinkBroken, Peer: 1, Text: "network is unreachable"})
		if !strings.Contains(f.Text, "unreachable; the sign") {
			t.Errorf("the verdict is %v", f)
		}
	})
}

func TestSlackFollowsTheRanksOfAHost(t *testing.T) {
	spread := make([]string, 2048)
	for rank := range spread {
		spread[rank] = fmt.Sprint(rank / 8)
	}
	// If responses are lost with a rank that dies, it is named after one more round.
	if slack := slackFor(spread); roundTimeout+slack > time.Second {
		t.Errorf("256 hosts have a slack of %v", slack)
	}
	if slack := slackFor(make([]string, 256)); slack < time.Second {
		t.Errorf("256 ranks on one host have a slack of %v", slack)
	}
}
