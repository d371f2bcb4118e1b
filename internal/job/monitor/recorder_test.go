package monitor

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

func callOf(kind coll.Kind, peer int) coll.Call {
	return coll.Call{Signature: coll.Signature{Kind: kind, Root: peer}}
}

// newRecorder returns that of a group of ranks 2, 0 and 1, whose monitor has no links.
func newRecorder(t testing.TB) *Recorder {
	m := Start(t.Context(), Config{Hosts: make([]string, 3), TimeoutOnly: true})
	t.Cleanup(m.Close)
	return m.NewRecorder(7, []int{2, 0, 1})
}

type fixedMessages coll.MessageStatus

func (m *fixedMessages) Status(time.Duration) coll.MessageStatus {
	return coll.MessageStatus{Transfers: slices.Clone(m.Transfers)}
}

func (*fixedMessages) Waits(time.Duration, bool) coll.PostedWaits { return coll.PostedWaits{} }

// wantHistory takes a snapshot, and compares the number, state and site of each of its last calls.
func wantHistory(t *testing.T, r *Recorder, want ...string) *Snapshot {
	t.Helper()
	s := new(Snapshot)
	if err := json.Unmarshal(r.monitor.SnapshotJSON(), s); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range s.History {
		got = append(got, fmt.Sprint(e.Seq, " ", e.State, " ", e.Site))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the history is %q, want %q", got, want)
	}
	return s
}

func TestHistoryFollowsABatch(t *testing.T) {
	r := newRecorder(t)
	barrier := callOf(coll.Barrier, 0)
	r.SetCallSite("a")
	r.SetPhase("split", true)
	r.Begin([]coll.Call{barrier, barrier}, r.monitor.Timeout)
	r.End()
	r.SetPhase("", false)

	r.SetCallSite("b")
	batch := []coll.Call{barrier, callOf(coll.Recv, 0), callOf(coll.Send, 2), barrier, barrier}
	messages := &fixedMessages{Transfers: []coll.Transfer{{Signature: batch[1].Signature}, {Signature: batch[2].Signature, Peer: 2}}}
	r.SetMessages(messages)
	r.Begin(batch, 0)
	wantHistory(t, r, "1 done a", "2 in progress b", "0 in progress b", "0 in progress b", "3 queued b")

	r.Next(batch[3].Digest)
	r.monitor.postAndWait(func() { messages.Transfers = messages.Transfers[:1] })
	g := wantHistory(t, r, "1 done a", "2 done b", "0 in progress b", "0 done b", "3 in progress b", "4 queued b").Status.Groups[0]
	if !g.InCall || g.Done != 3 || g.Issued != 4 || g.P2P.Signature.Kind != coll.Recv || len(g.Transfers) != 1 || g.Transfers[0].Peer != 2 {
		t.Errorf("during the batch, the status is %+v", g)
	}

	r.monitor.postAndWait(func() { messages.Transfers = nil })
	r.End()
	g = wantHistory(t, r, "1 done a", "2 done b", "0 done b", "0 done b", "3 done b", "4 done b").Status.Groups[0]
	if g.InCall || g.Done != 5 || g.P2P.Signature.Kind != coll.Send {
		t.Errorf("after the batch, the status is %+v", g)
	}
}

func TestRecorderKeepsAllUnconfirmedCalls(t *testing.T) {
	r := newRecorder(t)
	for issued := 1; issued <= 5*maxRunAhead; issued++ {
		r.Begin([]coll.Call{callOf(coll.Broadcast, 0)}, r.monitor.Timeout)
		r.End()
		r.monitor.postAndWait(func() {
			recent := r.status(time.Now()).Recent
			if want := min(issued, issued%maxRunAhead+statusExtra); len(recent) != want || recent[want-1].Index != uint64(issued) {
				t.Errorf("after %d calls, the status has %d of them, want the last %d", issued, len(recent), want)
			}
		})
	}
}
