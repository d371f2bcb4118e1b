package monitor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A node is a rank's place in a simulated network, on synctest's clock.
type node struct {
	*Monitor
	rank     int
	all      []*node
	arrivals chan mesh.Incoming

	life, reach context.Context // reach ends with life, or when the node is cut off
	kill, cut   context.CancelFunc
}

// latency is what each write takes, so that a fault can come in the middle of a survey.
const latency = time.Millisecond

type wire struct {
	net.Conn
	from, to *node
}

func (w wire) Write(p []byte) (int, error) {
	if time.Sleep(latency); w.from.reach.Err() != nil || w.to.reach.Err() != nil {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

// Close is not seen across a cut.
func (w wire) Close() error {
	if w.from.reach.Err() != nil || w.to.reach.Err() != nil {
		return w.SetDeadline(time.Now())
	}
	return w.Conn.Close()
}

func (n *node) Accepted() <-chan mesh.Incoming { return n.arrivals }

func (n *node) DialControl(ctx context.Context, rank int) (net.Conn, error) {
	peer := n.all[rank]
	time.Sleep(latency)
	if n.reach.Err() == nil && peer.reach.Err() == nil {
		near, far := net.Pipe()
		context.AfterFunc(n.life, func() { near.Close() })
		context.AfterFunc(peer.life, func() { far.Close() })
		select {
		case peer.arrivals <- mesh.Incoming{Peer: n.rank, Conn: wire{far, peer, n}}:
			return wire{near, n, peer}, nil
		case <-ctx.Done():
		}
	} else if n.reach.Err() == nil && peer.life.Err() != nil {
		return nil, mesh.ErrGone
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

const silence = 3 * time.Second

func newNodes(t *testing.T, size int) []*node {
	nodes := make([]*node, size)
	for rank := range nodes {
		n := &node{rank: rank, all: nodes, arrivals: make(chan mesh.Incoming)}
		n.life, n.kill = context.WithCancel(t.Context())
		n.reach, n.cut = context.WithCancel(n.life)
		nodes[rank] = n
	}
	return nodes
}

func (n *node) start(t *testing.T) {
	n.Monitor = Start(t.Context(), Config{Rank: n.rank, Hosts: make([]string, len(n.all)), Network: n, Silence: silence, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(n.Close)
}

func startNodes(t *testing.T, size int) []*node {
	nodes := newNodes(t, size)
	var starting sync.WaitGroup
	for _, n := range nodes {
		starting.Go(func() { n.start(t) })
	}
	starting.Wait()
	time.Sleep(10 * latency)
	return nodes
}

// Ranks abort, die and are cut off within moments of each other, so that the
// one that leads the survey is often among them.
func TestSurvivorsShareOneVerdict(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				nodes := startNodes(t, 2+random.IntN([]int{16, 48}[seed%2]))
				faulty := random.Perm(len(nodes))[:1+random.IntN(min(len(nodes)-1, 6))]
				for _, rank := range faulty {
					n := nodes[rank]
					if random.IntN(2) == 0 {
						go func() { _ = n.Report(Symptom{Reason: fault.Aborted}) }()
					}
					time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
					[]func(){n.kill, n.cut}[random.IntN(2)]()
				}
				time.Sleep(silence + 3*time.Second)

				var first *fault.Fault
				for _, n := range nodes {
					if slices.Contains(faulty, n.rank) {
						continue
					}
					v := n.Verdict()
					if v == nil || len(v.Culprits) == 0 || slices.ContainsFunc(v.Culprits, func(rank int) bool { return !slices.Contains(faulty, rank) }) {
						t.Fatalf("rank %d of %d has %#v; the faulty are %v", n.rank, len(nodes), v, faulty)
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

func TestSurvivorsThatAreNoNeighboursFindEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := startNodes(t, 9)
		for _, rank := range []int{1, 2, 4, 5, 6, 7, 8} {
			nodes[rank].kill()
		}
		time.Sleep(time.Second)
		seen := []int{1, 2, 4, 5, 7, 8} // rank 6 had a link to neither
		if a, b := nodes[0].Verdict(), nodes[3].Verdict(); a == nil || !slices.Equal(a.Culprits, seen) || !reflect.DeepEqual(a, b) {
			t.Errorf("rank 0 has %#v, and rank 3 %#v", a, b)
		}
	})
}

// An origin that gets no core for longer than its patience still hears the others out.
func TestStarvedOriginDoesNotRuleAlone(t *testing.T) {
	for range 10 { // its loop picks at random among what is due
		synctest.Test(t, func(t *testing.T) {
			nodes := startNodes(t, 5)
			for _, n := range nodes[:2] {
				n.post(func() {
					if n.complain(&Symptom{Reason: fault.Aborted}); n.rank == 0 {
						time.Sleep(shortestPause)
					}
				})
			}
			time.Sleep(time.Second)
			for _, n := range nodes {
				if v := n.Verdict(); v == nil || !slices.Equal(v.Culprits, []int{0, 1}) {
					t.Fatalf("rank %d has %#v", n.rank, v)
				}
			}
		})
	}
}

func TestAllOfADeadHalfAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := startNodes(t, 100)
		for _, n := range nodes[50:] {
			n.kill()
		}
		time.Sleep(roundTime)
		for _, n := range nodes[:50] {
			if v := n.Verdict(); v == nil || v.Reason != fault.Died || len(v.Culprits) != 50 || v.Culprits[0] != 50 {
				t.Fatalf("rank %d has %#v", n.rank, v)
			}
		}
	})
}

// Whatever a neighbour sends before it hangs up, the roster comes to a verdict.
func FuzzControlLink(f *testing.F) {
	for _, c := range trials {
		f.Add(c.survey.transcript(question{Fatal: true, Epoch: 1}))
	}
	for _, m := range []*message{
		{Question: &question{true, 1<<64 - 1, 2}}, {Result: &result{Silent: []int{-1, 9}}},
		{Goodbye: &goodbye{Gone: runs{{0, 2, 2}}, Ends: []End{{0, 1}}}}, {Goodbye: &goodbye{Gone: runs{{-1, 1 << 40, 1}}}},
		{Verdict: &fault.Fault{Culprits: []int{-1, 4}}},
	} {
		f.Add(m.line())
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		synctest.Test(t, func(t *testing.T) {
			nodes := newNodes(t, len(judgeHosts))
			for _, n := range nodes[1:] {
				n.cut()
			}
			n := nodes[0]
			n.start(t)
			near, far := net.Pipe()
			n.arrivals <- mesh.Incoming{Peer: 1, Conn: far}
			go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the link
			go func() { _ = n.Report(Symptom{Reason: fault.Timeout}) }()
			synctest.Wait()
			_, _ = near.Write(lines) // the roster may hang up first
			near.Close()
			time.Sleep(10 * time.Second)
			if v := n.Verdict(); v == nil || slices.ContainsFunc(v.Culprits, func(rank int) bool { return rank < 0 || rank >= len(nodes) }) {
				t.Errorf("the verdict is %#v", v)
			}
		})
	})
}
