package monitor

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Ranks abort, die and are cut off within moments of each other, so that the
// initiator of the query is often among them.
func TestSurvivorsShareOneVerdict(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				ranks := startRanks(t, 2+random.IntN([]int{16, 48}[seed%2]))
				faulty := random.Perm(len(ranks))[:1+random.IntN(min(len(ranks)-1, 6))]
				for _, rank := range faulty {
					n := ranks[rank]
					if random.IntN(2) == 0 {
						go func() { _ = n.Report(Symptom{Reason: fault.Aborted}) }()
					}
					time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
					[]func(){n.kill, n.disconnect}[random.IntN(2)]()
				}
				time.Sleep(silence + 3*time.Second)

				var first *fault.Fault
				for _, n := range ranks {
					if slices.Contains(faulty, n.rank) {
						continue
					}
					v := n.Verdict()
					if v == nil || len(v.Culprits) == 0 || slices.ContainsFunc(v.Culprits, func(rank int) bool { return !slices.Contains(faulty, rank) }) {
						t.Fatalf("rank %d of %d has %#v; the faulty are %v", n.rank, len(ranks), v, faulty)
					}
					if first == nil {
						first = v
					} else if !reflect.DeepEqual(v, first) {
						t.Fatalf("rank %d has %q, and another %q", n.rank, v, first)
					}
				}
			})
		})
	}
}

func TestSurvivorsThatAreNotNeighborsFindEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := startRanks(t, 9)
		for _, rank := range []int{1, 2, 4, 5, 6, 7, 8} {
			ranks[rank].kill()
		}
		time.Sleep(time.Second)
		seen := []int{1, 2, 4, 5, 7, 8} // rank 6 had a link to neither
		if a, b := ranks[0].Verdict(), ranks[3].Verdict(); a == nil || !slices.Equal(a.Culprits, seen) || !reflect.DeepEqual(a, b) {
			t.Errorf("rank 0 has %#v, and rank 3 %#v", a, b)
		}
	})
}

// An initiator that gets no core for longer than its timeout still waits for the responses.
func TestStarvedInitiatorDoesNotJudgeAlone(t *testing.T) {
	for range 10 { // the event loop picks at random among the events that are ready
		synctest.Test(t, func(t *testing.T) {
			ranks := startRanks(t, 5)
			for _, n := range ranks[:2] {
				n.post(func() {
					n.report(&Symptom{Reason: fault.Aborted})
					if n.rank == 0 {
						time.Sleep(minPause)
					}
				})
			}
			time.Sleep(time.Second)
			for _, n := range ranks {
				if v := n.Verdict(); v == nil || !slices.Equal(v.Culprits, []int{0, 1}) {
					t.Fatalf("rank %d has %#v", n.rank, v)
				}
			}
		})
	}
}

func TestAllOfADeadHalfAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := startRanks(t, 100)
		for _, n := range ranks[50:] {
			n.kill()
		}
		time.Sleep(roundTimeout)
		for _, n := range ranks[:50] {
			if v := n.Verdict(); v == nil || v.Reason != fault.Died || len(v.Culprits) != 50 || v.Culprits[0] != 50 {
				t.Fatalf("rank %d has %#v", n.rank, v)
			}
		}
	})
}

// Whatever a neighbor sends before it hangs up, the monitor comes to a verdict.
func FuzzControlLink(f *testing.F) {
	waitsFor := func(peer int) []blame.GroupStatus {
		return []blame.GroupStatus{{InCall: true, Age: time.Minute, Transfers: []blame.Transfer{{Peer: peer}}}}
	}
	calls := func(kind coll.Kind) []blame.GroupStatus {
		return []blame.GroupStatus{{InCall: true, Issued: 1, Recent: []blame.Record{{Index: 1, Signature: coll.Signature{Kind: kind}}}}}
	}
	for _, statuses := range [][]blame.Status{
		{{Rank: 1, Dead: []int{3}}, {Rank: 2, Gone: blame.RangesOf([]int{3})}},
		{{Rank: 1, Groups: waitsFor(2), Symptom: &Symptom{Reason: fault.Timeout}}, {Rank: 2, Groups: waitsFor(1)}, {Rank: 3}},
		{{Rank: 1, Groups: calls(coll.Barrier)}, {Rank: 2, Groups: calls(coll.Barrier)}, {Rank: 3, Groups: calls(coll.Gather)}},
		{{Rank: 1, Symptom: &Symptom{Reason: fault.Mismatch, Peer: 2}}, {Rank: 9}},
		{{Rank: 1, Symptom: &Symptom{Reason: fault.Silent, Peer: 2}, DownInterface: "eth0"}, {Rank: 2, Paused: time.Minute}},
	} {
		var lines []byte
		for _, s := range statuses {
			lines = append(lines, encode(&message{Response: &response{request{Fatal: true, Serial: 1}, encode(&s)}})...)
		}
		f.Add(lines)
	}
	for _, m := range []*message{
		{Request: &request{true, 1<<64 - 1, 2}},
		{Result: &result{Silent: []int{-1, 9}}},
		{Goodbye: &goodbye{Gone: blame.RangesOf([]int{0, 2}), Closed: []blame.ClosedGroup{{Issued: 1}}}},
		{Goodbye: &goodbye{Gone: blame.Ranges{{First: -1, Count: 1 << 40, Step: 1}}}},
		{Verdict: &fault.Fault{Culprits: []int{-1, 4}}},
	} {
		f.Add(encode(m))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		synctest.Test(t, func(t *testing.T) {
			ranks := newRanks(t, 4)
			for _, n := range ranks[1:] {
				n.disconnect()
			}
			n := ranks[0]
			n.start(t)
			near, far := net.Pipe()
			n.accepted <- mesh.Incoming{Peer: 1, Conn: far}
			go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the link
			go func() { _ = n.Report(Symptom{Reason: fault.Timeout}) }()
			synctest.Wait()
			_, _ = near.Write(lines) // the monitor may hang up first
			near.Close()
			time.Sleep(10 * time.Second)
			if v := n.Verdict(); v == nil || slices.ContainsFunc(v.Culprits, func(rank int) bool { return rank < 0 || rank >= len(ranks) }) {
				t.Errorf("the verdict is %#v", v)
			}
		})
	})
}

// Ranks that leave at the same moment cannot pass on each other's goodbyes. In a job of over
// 16 ranks, the last one then has no link to some of them, and has heard nothing of them.
func TestLastRankLearnsThatAllOthersHaveLeft(t *testing.T) {
	for _, size := range []int{8, 19, 70} {
		test := func(t *testing.T) {
			ranks := startRanks(t, size)
			broadcast := func(n *simRank) *Recorder {
				r := n.NewRecorder(blame.JoinedGroup, nil)
				r.Begin([]coll.Call{{Signature: coll.Signature{Kind: coll.Broadcast}}}, 0)
				r.End()
				return r
			}
			r := broadcast(ranks[0])
			var leaving sync.WaitGroup
			for _, n := range ranks[1:] {
				leaving.Go(func() {
					broadcast(n).Close()
					n.Close()
					n.kill()
				})
			}
			leaving.Wait()
			r.Closing()
			defer time.AfterFunc(time.Minute, func() { _ = ranks[0].Report(Symptom{Reason: fault.Timeout}) }).Stop()
			r.ConfirmLastCalls()
			if verdict := ranks[0].Verdict(); verdict != nil {
				t.Errorf("%d ranks: %v", size, verdict)
			}
		}
		t.Run(fmt.Sprint(size), func(t *testing.T) { synctest.Test(t, test) })
	}
}
