package monitor

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// sharedVerdict returns the verdict of some ranks, which must all have the same.
func sharedVerdict(t *testing.T, ranks []*simRank) *fault.Fault {
	t.Helper()
	first := ranks[0].Verdict()
	for _, n := range ranks {
		if v := n.Verdict(); v == nil || !reflect.DeepEqual(v, first) {
			t.Fatalf("rank %d has the verdict %#v, and rank %d has %#v", n.rank, v, ranks[0].rank, first)
		}
	}
	return first
}

// eachSeed runs a test on jobs of different sizes, with two ranks that are neighbors.
func eachSeed(t *testing.T, minSize int, test func(t *testing.T, random *rand.Rand, ranks []*simRank, a, b *simRank)) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				ranks := startRanks(t, minSize+2*int(seed))
				first := random.IntN(len(ranks))
				test(t, random, ranks, ranks[first], ranks[(first+1)%len(ranks)])
			})
		})
	}
}

func TestLinksThatAreResetAgainAndAgain(t *testing.T) {
	eachSeed(t, 2, func(t *testing.T, random *rand.Rand, ranks []*simRank, a, b *simRank) {
		resetFor := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); {
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				a.reset(b)
				if random.IntN(2) == 0 {
					b.reset(a)
				}
			}
		}
		resetFor(2 * silence)
		var links int
		a.postAndWait(func() { links = len(a.peers.links) })
		if v := a.Verdict(); v != nil || links > 12 {
			t.Fatalf("%d links, and the verdict %#v", links, v)
		}

		go func() { _ = a.Report(Symptom{Reason: fault.LinkBroken, Peer: b.rank}) }()
		resetFor(silence)
		if v := sharedVerdict(t, ranks); v.Reason != fault.LinkBroken || len(v.Culprits) > 0 {
			t.Errorf("the verdict is %#v", v)
		}
	})
}

func TestRejectedLinkEndsTheJobOnlyAfterSilence(t *testing.T) {
	eachSeed(t, 3, func(t *testing.T, _ *rand.Rand, ranks []*simRank, a, b *simRank) {
		a.reject(b)
		time.Sleep(silence)
		a.rejects.Store(nil)
		time.Sleep(silence)
		if v := a.Verdict(); v != nil {
			t.Fatalf("the verdict is %#v", v)
		}

		a.reject(b)
		time.Sleep(2 * silence)
		v := sharedVerdict(t, ranks)
		names := func(n *simRank) bool { return strings.Contains(v.Text, fmt.Sprintf("rank %d ", n.rank)) }
		if v.Reason != fault.LinkBroken || len(v.Culprits) > 0 || !names(a) || !names(b) {
			t.Errorf("the link of ranks %d and %d is rejected, and the verdict is %#v", a.rank, b.rank, v)
		}
	})
}

func TestDeathAfterAResetIsKnownAtOnce(t *testing.T) {
	eachSeed(t, 2, func(t *testing.T, _ *rand.Rand, ranks []*simRank, a, b *simRank) {
		a.reset(b)
		b.reset(a)
		time.Sleep(200 * time.Millisecond)
		b.kill()
		time.Sleep(100 * time.Millisecond)
		survivors := slices.DeleteFunc(slices.Clone(ranks), func(n *simRank) bool { return n == b })
		if v := sharedVerdict(t, survivors); v.Reason != fault.Died || !slices.Equal(v.Culprits, []int{b.rank}) {
			t.Errorf("the verdict is %#v", v)
		}
	})
}

func TestVerdictThatAResetHasTakenIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := startRanks(t, 2)
		a, b := ranks[0], ranks[1]
		a.postAndWait(func() { a.adopt(&fault.Fault{Reason: fault.Aborted}) })
		a.reset(b)
		b.reset(a)
		a.Close()
		a.kill()
		time.Sleep(2 * silence)
		if v := sharedVerdict(t, ranks); v.Reason != fault.Aborted {
			t.Errorf("the verdict is %#v", v)
		}
	})
}

// Close is the first thing that the event loop sees after the pause.
func TestCloseAfterAPauseFindsTheVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := startRanks(t, 3)
		ranks[1].post(func() { time.Sleep(2 * silence) })
		ranks[1].Close()
		if v := sharedVerdict(t, ranks); !slices.Equal(v.Culprits, []int{1}) {
			t.Errorf("the verdict is %#v", v)
		}
	})
}
