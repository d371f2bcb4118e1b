package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// What a rank tells the campaign.
const (
	faultPrefix = "fault at " // and the time, in nanoseconds
	wrongData   = "wrong data"
)

func announceFault() { jobtest.Notify(fmt.Sprint(faultPrefix, time.Now().UnixNano())) }

// A groupRunner is a group with the cases that it can run, and their results.
type groupRunner struct {
	*allsum.Group
	cases  []conformance.Case
	result conformance.Result
}

func newGroupRunner(g *allsum.Group) *groupRunner {
	tooLong := func(c conformance.Case) bool { return c.N*c.Type.Size() > 512<<10 }
	return &groupRunner{Group: g, cases: slices.DeleteFunc(conformance.Full(g.Size()), tooLong)}
}

// followPlan is a rank's program. With a fault in the plan it goes on until a
// call fails, so that a fault which nobody notices shows as a hang.
func followPlan(ctx context.Context, g *allsum.Group, args []string) error {
	seed, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil {
		return err
	}
	p := newPlan(seed, args[1] != string(healthy))
	color := p.colors[g.Rank()]
	split, err := g.Split(ctx, color, -g.Rank())
	if err == nil {
		err = g.Do(ctx, allsum.Barrier()) // all have their groups before any fault is injected
	}
	if err != nil {
		return err
	}
	runners := map[bool]*groupRunner{false: newGroupRunner(g), true: newGroupRunner(split)}
	ctx, cancelCalls := context.WithCancel(ctx)
	defer cancelCalls()

	for step := 0; p.kind != healthy || step < p.steps; step++ {
		s := runners[p.inSplit(step)]
		random := rand.New(rand.NewPCG(seed, uint64(step)<<8|uint64(s.Size())<<1))
		memory, cases := conformance.Memory(random.IntN(2)), s.draw(random)
		if p.kind == mismatch && step == p.steps {
			usual, odd := s.disagreement(random)
			cases[0] = usual
			if p.faultOf(g.Rank()) == mismatch {
				cases[0] = odd
			}
		}
		if kind := p.faultOf(g.Rank()); step == p.steps && kind == cancel {
			time.AfterFunc(p.delay, func() { announceFault(); cancelCalls() })
		} else if step == p.steps && kind != "" {
			announceFault()
			switch kind {
			case sleep:
				for g.Err() == nil {
					time.Sleep(20 * time.Millisecond)
				}
			case abort:
				g.Abort(errors.New("as planned"))
			case leave:
				return nil
			}
		}
		err := s.result.Run(ctx, s.Group, memory, cases)
		if s.result.Elements > 0 {
			return fmt.Errorf("%s: %v", wrongData, s.result.Wrong)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// draw returns a few cases, of which about one in five is long.
func (s *groupRunner) draw(random *rand.Rand) []conformance.Case {
	cases := make([]conformance.Case, 1+random.IntN(5))
	for i := range cases {
		for long := random.IntN(5) == 0; cases[i].Kind == 0 || long != (cases[i].N > 2000); {
			cases[i] = s.cases[random.IntN(len(s.cases))]
		}
	}
	return cases
}

// disagreement returns two cases that differ in one field.
func (s *groupRunner) disagreement(random *rand.Rand) (usual, odd conformance.Case) {
	kinds := []coll.Kind{coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll, coll.Gather, coll.Scatter}
	for usual == odd || !slices.Contains(kinds, usual.Kind) {
		usual = s.draw(random)[0]
		usual.InPlace = usual.InPlace && random.IntN(2) == 0
		odd = usual
		switch field := random.IntN(5); {
		case field == 0:
			odd.N = pick(random, 0, max(usual.N-2, 0), usual.N+1, 40_000)
		case field == 1 && usual.Op != elem.Avg:
			odd.Type = elem.Types[random.IntN(len(elem.Types))]
		case field == 2 && usual.Kind.Reduces():
			odd.Op = []elem.Op{elem.Sum, elem.Min, elem.Max}[random.IntN(3)]
		case field == 3 && usual.Kind.Rooted():
			odd.Root = random.IntN(s.Size())
		case field == 4:
			if other := s.draw(random)[0]; other.Kind != usual.Kind && slices.Contains(kinds, other.Kind) {
				odd = other
			}
		}
	}
	return usual, odd
}
