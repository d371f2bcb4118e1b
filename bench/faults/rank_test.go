package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// faultPrefix begins the line with which a rank announces its fault. The time follows, in nanoseconds.
const faultPrefix = "fault at "

// wrongData begins the error of a rank that got a wrong result.
var wrongData = conformance.ErrWrong.Error()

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

// A program is one rank's state as it follows a plan.
type program struct {
	*plan
	joined, split *groupRunner
	fault         faultKind // this rank's own, if any
	cancelCalls   context.CancelFunc
	faultIsOver   atomic.Bool
}

// followPlan is a rank's program. With a fault that must end the job, it goes on until a
// call fails, so that a fault which nobody notices shows as a hang.
func followPlan(ctx context.Context, g *allsum.Group, args []string) error {
	seed, seedErr := strconv.ParseUint(args[0], 10, 64)
	silence, silenceErr := time.ParseDuration(args[2])
	if err := cmp.Or(seedErr, silenceErr); err != nil {
		return err
	}
	p := &program{plan: newPlan(seed, args[1] != string(healthy), silence), joined: newGroupRunner(g)}
	p.fault = p.faultOf(g.Rank())
	ctx, p.cancelCalls = context.WithCancel(ctx)
	defer p.cancelCalls()
	if err := p.setUp(ctx); err != nil {
		return err
	}
	for step := range p.steps {
		if err := p.runStep(ctx, step); err != nil {
			return err
		}
	}
	switch {
	case p.kind == healthy:
		return nil
	case p.lastCall:
		return p.makeLastCall(ctx)
	case p.fault == leave:
		announceFault()
		return nil
	}
	p.beginFault(ctx)
	for step := p.steps; ; step++ {
		if err := p.runStep(ctx, step); err != nil {
			return err
		}
		if finished, err := p.finished(ctx); finished || err != nil {
			return err
		}
	}
}

// setUp makes the groups. No fault is injected before all ranks have theirs.
func (p *program) setUp(ctx context.Context) error {
	g := p.joined.Group
	split, err := g.Split(ctx, p.colors[g.Rank()], -g.Rank())
	if err != nil {
		return err
	}
	p.split = newGroupRunner(split)
	if p.kind == reset { // all pairs connect, so that there is a connection to reset
		if err := g.Do(ctx, allsum.AllToAll(make([]int32, g.Size()), make([]int32, g.Size()))); err != nil {
			return err
		}
	}
	return g.Do(ctx, allsum.Barrier())
}

// programParts is the length of a step that has posted messages, tags, AnyRank and subgroups.
const programParts = 8

// runStep runs a short random program, or a few cases of the conformance suite.
func (p *program) runStep(ctx context.Context, step int) error {
	s := p.joined
	if p.inSplit(step) {
		s = p.split
	}
	random := rand.New(rand.NewPCG(p.seed, uint64(step)<<8|uint64(s.Size())<<1))
	disagree := p.kind == mismatch && step == p.steps
	if !disagree && random.IntN(3) == 0 {
		return conformance.NewProgram(random.Uint64(), s.Size(), programParts).Run(ctx, s.Group)
	}
	memory, cases := conformance.Memory(random.IntN(2)), s.draw(random)
	if disagree {
		usual, odd := s.disagreement(random)
		cases[0] = usual
		if p.fault == mismatch {
			cases[0] = odd
		}
	}
	err := s.result.Run(ctx, s.Group, memory, cases)
	if s.result.Elements > 0 {
		return fmt.Errorf("%s: %v", wrongData, s.result.Wrong)
	}
	return err
}

// beginFault commits this rank's fault, or tells the campaign that it is time to inject it.
func (p *program) beginFault(ctx context.Context) {
	if p.fault != "" && p.fault != cancel {
		announceFault()
	}
	switch p.fault {
	case "":
		p.faultIsOver.Store(true)
	case cancel:
		time.AfterFunc(p.delay, func() {
			announceFault()
			p.cancelCalls()
		})
	case sleep:
		for p.joined.Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
	case abort:
		p.joined.Abort(errors.New("as planned"))
	case starve:
		if p.inCalls {
			go p.starve(ctx)
		} else {
			p.starve(ctx)
		}
	case outage, shortStop, longStop:
		go func() {
			jobtest.Pause()
			p.faultIsOver.Store(true)
		}()
	}
}

func (p *program) starve(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.length)
	defer cancel()
	starveRuntime(ctx, p.turn)
	p.faultIsOver.Store(true)
}

// finished reports whether the job has outlived its fault. All ranks get the same answer.
func (p *program) finished(ctx context.Context) (bool, error) {
	if !p.kind.maySucceed() {
		return false, nil
	}
	over := []int32{0}
	if p.faultIsOver.Load() {
		over[0] = 1
	}
	err := p.joined.Do(ctx, allsum.AllReduce(over, allsum.Min))
	return over[0] == 1, err
}

// makeLastCall makes a call that no rank can finish alone. The faulty rank is stopped just
// before it, and so finds the others' messages waiting once it is continued.
func (p *program) makeLastCall(ctx context.Context) error {
	if p.fault != "" {
		announceFault()
		jobtest.Pause()
	}
	sum := []int{1}
	if err := p.joined.Do(ctx, allsum.AllReduce(sum, allsum.Sum)); err != nil {
		return err
	}
	if sum[0] != p.joined.Size() {
		return fmt.Errorf("%s: the last sum is %d", wrongData, sum[0])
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
	for usual == odd || !slices.Contains(kinds, usual.Kind) || odd.Kind.Reduces() && !odd.Op.Fits(odd.Type) {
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
