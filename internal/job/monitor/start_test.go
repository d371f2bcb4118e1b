package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

func TestDeathRightAfterTheStartIsKnownAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := newRanks(t, 2)
		ranks[1].accepted = make(chan mesh.Incoming, 2) // its port answers before its monitor starts
		var starting sync.WaitGroup
		starting.Go(func() {
			time.Sleep(300 * time.Millisecond)
			ranks[1].start(t)
		})
		began := time.Now()
		ranks[0].start(t)
		if time.Since(began) < 300*time.Millisecond {
			t.Error("Start returned before the peer's monitor had the link")
		}
		ranks[1].kill()
		time.Sleep(500 * time.Millisecond)
		if f := ranks[0].Verdict(); f == nil || f.Reason != fault.Died {
			t.Errorf("the verdict is %v", f)
		}
		starting.Wait()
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
