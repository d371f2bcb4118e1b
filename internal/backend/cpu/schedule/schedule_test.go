package schedule

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A simRank runs one rank's schedules on links that buffer nothing.
type simRank struct {
	*Topology
	call               coll.Call
	plan               Plan
	schedule           Schedule
	areas              [3][]byte
	send, op           int
	inputs             map[int][]byte
	heard, heardBefore big.Int // the ranks that it has heard from, directly or not; the same before this step
}

func (p *simRank) bytes(s Span) []byte { return p.areas[s.Area][s.Off:][:s.Len] }

// work does the next operation of a step if it can, and reports whether it did.
func (p *simRank) work(all []*simRank, step int) (bool, error) {
	op := p.schedule.Ops[p.op]
	switch op.Code {
	case Recv, RecvInput:
		from := all[op.From]
		if from.send == from.schedule.Starts[step+1].Send || from.schedule.Sends[from.send].To != p.rank {
			return false, nil
		}
		sent := from.schedule.Sends[from.send]
		from.send++
		p.heard.Or(&p.heard, &from.heardBefore)
		if sent.Len != op.Len || sent.Count != op.Count {
			return false, fmt.Errorf("rank %d sends %+v, and rank %d expects %+v", op.From, sent, p.rank, op)
		}
		if op.Code == RecvInput {
			p.inputs[op.Input] = slices.Clone(from.bytes(sent.Span))
		} else {
			copy(p.bytes(op.Span), from.bytes(sent.Span))
		}
	case LocalInput:
		p.inputs[op.Input] = p.bytes(op.Span)
	case Reduce:
		var srcs []unsafe.Pointer
		for i := range len(p.inputs) {
			srcs = append(srcs, unsafe.Pointer(unsafe.SliceData(p.inputs[i])))
		}
		if len(srcs) != op.Input {
			return false, fmt.Errorf("rank %d reduces %d inputs of %d", p.rank, op.Input, len(srcs))
		}
		if op.Len > 0 {
			sum := elem.Reduction{Op: elem.Sum, In: op.In, Out: op.Out}
			sum.Run(unsafe.Pointer(&p.bytes(op.Span)[0]), srcs, op.Len/op.Out.Size())
		}
		clear(p.inputs)
	case Copy:
		copy(p.bytes(op.Span), p.areas[Src][op.SrcOff:])
	case CopyBlocks:
		for i := range op.Blocks.N {
			dst, src := op.Block(i)
			copy(p.bytes(dst), p.bytes(src))
		}
	case WaitSends:
		if p.send < p.schedule.Starts[step+1].Send {
			return false, nil
		}
	}
	p.op++
	return true, nil
}

// simulate runs one call on all ranks, step by step.
func simulate(all []*simRank) error {
	plan := all[0].plan
	for segment := range plan.Segments {
		for _, p := range all {
			if p.plan != plan {
				return fmt.Errorf("rank %d chose %+v, and rank 0 %+v", p.rank, p.plan, plan)
			}
			p.Build(&p.schedule, &p.call, &plan, segment)
			p.areas[Tmp] = make([]byte, p.schedule.Tmp)
			p.send, p.op = 0, 0
		}
		for step := range plan.Steps {
			for _, p := range all {
				p.heardBefore.Set(&p.heard)
			}
			for moved := true; moved; {
				moved = false
				for _, p := range all {
					for p.op < p.schedule.Starts[step+1].Op {
						did, err := p.work(all, step)
						if err != nil {
							return err
						}
						if !did {
							break
						}
						moved = true
					}
				}
			}
			for _, p := range all {
				if (StepStart{p.send, p.op}) != p.schedule.Starts[step+1] {
					return fmt.Errorf("deadlock in step %d of segment %d, at rank %d", step, segment, p.rank)
				}
			}
		}
	}
	return nil
}

func randomHosts(rng *rand.Rand, size int) []int {
	hosts := []int{1, size, 1 + rng.IntN(size), 1 + rng.IntN(4)}[rng.IntN(4)]
	uneven := rng.IntN(3) > 0
	hostOf, number := make([]int, size), map[int]int{}
	for rank := range hostOf {
		host := rank % hosts
		if uneven && hosts < size && rng.IntN(3) == 0 {
			host = rng.IntN(hosts)
		}
		if _, ok := number[host]; !ok {
			number[host] = len(number)
		}
		hostOf[rank] = number[host]
	}
	return hostOf
}

func randomPlacement(rng *rand.Rand) Placement {
	return []Placement{Anywhere, Anywhere, Anywhere, OneMachine, Oversubscribed}[rng.IntN(5)]
}

var testedKinds = []coll.Kind{
	coll.Barrier, coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.AllGatherV, coll.ReduceScatter,
	coll.ReduceScatterV, coll.AllToAll, coll.Gather, coll.GatherV, coll.Scatter, coll.ScatterV,
}

func hasCounts(kind coll.Kind) bool {
	return kind == coll.AllGatherV || kind == coll.ReduceScatterV || kind == coll.GatherV || kind == coll.ScatterV
}

// unevenCounts cuts n elements at random places. It returns the parts' lengths, and where they start.
func unevenCounts(rng *rand.Rand, n, size int) (counts, starts []int) {
	places := []int{0, n, rng.IntN(n + 1), rng.IntN(n + 1)} // so few that many parts are empty
	starts = []int{0, n}
	for range size - 1 {
		starts = append(starts, []int{rng.IntN(n + 1), places[rng.IntN(len(places))]}[rng.IntN(2)])
	}
	slices.Sort(starts)
	for rank := range size {
		counts = append(counts, starts[rank+1]-starts[rank])
	}
	return counts, starts
}

func halves(mem []byte) []uint16 {
	return unsafe.Slice((*uint16)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/2)
}

// A trial is one call on all ranks of a group, with bfloat16 data.
type trial struct {
	coll.Call
	hostOf    []int
	placement Placement
	starts    []int // of each part, and the end of the last one; nil for a vector
}

func randomTrial(rng *rand.Rand, size int) trial {
	tr := trial{hostOf: randomHosts(rng, size), placement: randomPlacement(rng)}
	tr.Kind = testedKinds[rng.IntN(len(testedKinds))]
	if tr.Kind == coll.Barrier {
		return tr
	}
	tr.Type = elem.BFloat16
	tr.Root = rng.IntN(size)
	tr.InPlace = tr.Kind != coll.AllToAll && rng.IntN(2) == 0
	tr.Count = rng.IntN([]int{3, 5000, 600_000 / size}[rng.IntN(3)])
	switch {
	case hasCounts(tr.Kind):
		tr.Counts, tr.starts = unevenCounts(rng, tr.Count, size)
	case !(reductions | broadcasts).has(tr.Kind):
		tr.Count = tr.Count/size + tr.Count%2
		for rank := range size + 1 {
			tr.starts = append(tr.starts, rank*tr.Count)
		}
	}
	return tr
}

func (tr *trial) String() string {
	return fmt.Sprintf("%v on hosts %v, in place %v, placement %v", tr.Signature, tr.hostOf, tr.InPlace, tr.placement)
}

// ranges returns the elements of the whole vector that a rank's two buffers stand for.
func (tr *trial) ranges(rank int) (dst, src [2]int) {
	whole := [2]int{0, tr.Count}
	own := whole
	if tr.starts != nil {
		whole = [2]int{0, tr.starts[len(tr.hostOf)]}
		own = [2]int{tr.starts[rank], tr.starts[rank+1]}
	}
	var atRoot [2]int
	if rank == tr.Root {
		atRoot = whole
	}
	switch tr.Kind {
	case coll.AllGather, coll.AllGatherV:
		return whole, own
	case coll.ReduceScatter, coll.ReduceScatterV:
		return own, whole
	case coll.Reduce, coll.Gather, coll.GatherV:
		return atRoot, own
	case coll.Broadcast, coll.Scatter, coll.ScatterV:
		return own, atRoot
	}
	return whole, whole
}

// value returns element i of a rank's input. Sums of these need more bits
// than bfloat16 has, so they come out right only if they are rounded once.
func value(rank, i int) float32 { return float32((rank*7 + i) % period) }

const period = 251

// newRank plans the call for a rank, and fills its input.
func (tr *trial) newRank(topology *Topology) *simRank {
	p := &simRank{Topology: topology, call: tr.Call, inputs: map[int][]byte{}}
	dst, src := tr.ranges(p.rank)
	p.areas[Dst], p.areas[Src] = make([]byte, 2*(dst[1]-dst[0])), make([]byte, 2*(src[1]-src[0]))
	p.call.InPlace = tr.InPlace && len(p.areas[Dst]) > 0 && len(p.areas[Src]) > 0
	if p.call.InPlace {
		both := make([]byte, 2*max(dst[1], src[1]))
		p.areas[Dst], p.areas[Src] = both[2*dst[0]:2*dst[1]], both[2*src[0]:2*src[1]]
	}
	for i := range halves(p.areas[Src]) {
		halves(p.areas[Src])[i] = elem.ToBFloat16(value(p.rank, src[0]+i))
	}
	p.heard.SetBit(&p.heard, p.rank, 1)
	p.plan = p.Choose(&p.call)
	return p
}

// check compares a rank's output with what it should be.
func (tr *trial) check(p *simRank, sums *[period]float32) error {
	dst, _ := tr.ranges(p.rank)
	owner := 0
	for j, got := range halves(p.areas[Dst]) {
		i := dst[0] + j
		for tr.starts != nil && i >= tr.starts[owner+1] {
			owner++
		}
		want := value(owner, i)
		switch {
		case tr.Kind.Reduces():
			want = sums[i%period]
		case tr.Kind == coll.AllToAll:
			want = value(owner, tr.starts[p.rank]+i-tr.starts[owner])
		case tr.Kind == coll.Broadcast || tr.Kind == coll.Scatter || tr.Kind == coll.ScatterV:
			want = value(tr.Root, i)
		}
		if got != elem.ToBFloat16(want) {
			return fmt.Errorf("on rank %d, dst[%d] = %v, want %v", p.rank, j, elem.FromBFloat16(got), want)
		}
	}
	for rank := range tr.hostOf {
		if tr.Confirms() && p.heard.Bit(rank) == 0 {
			return fmt.Errorf("rank %d can finish before rank %d has made the call", p.rank, rank)
		}
	}
	return nil
}

// cutFiner gives a plan more segments, as if the call were too long to simulate.
func (tr *trial) cutFiner(p *simRank, segments int) {
	longest, _ := p.lengths(&p.call)
	switch {
	case p.plan.elems == 0:
		p.plan.Segments = segments
	case p.plan.Segments == 1 && longest > 0:
		p.plan.elems = (longest + segments - 1) / segments
		p.plan.Segments = (longest + p.plan.elems - 1) / p.plan.elems
	}
}

func TestRandomGroupsFinishWithoutBuffersAndRoundOnce(t *testing.T) {
	type choice struct {
		coll.Kind
		algorithm
	}
	tried := map[choice]bool{}
	rng := rand.New(rand.NewPCG(1, 2))
	for round := range 1500 {
		size := 2 + rng.IntN([]int{8, 40, 40, 40, 150, 400}[round%6])
		tr := randomTrial(rng, size)
		topology := NewTopology(0, tr.hostOf, tr.placement)
		segments := []int{1, 1, 3}[rng.IntN(3)]
		var all []*simRank
		var sums [period]float32
		for rank := range size {
			p := tr.newRank(topology.SeenBy(rank))
			tr.cutFiner(p, segments)
			all = append(all, p)
			for i := range sums {
				sums[i] += value(rank, i)
			}
		}
		tried[choice{tr.Kind, all[0].plan.algorithm}] = true
		if err := simulate(all); err != nil {
			t.Fatalf("%v: %v", &tr, err)
		}
		for _, p := range all {
			if err := tr.check(p, &sums); err != nil {
				t.Fatalf("%v: %v", &tr, err)
			}
		}
	}
	for _, r := range rules {
		for _, kind := range testedKinds {
			// A barrier is always short, and the last rules are for the kinds that have no others.
			if r.kinds != everyKind && r.kinds.has(kind) && kind != coll.Barrier && !tried[choice{kind, r.algorithm}] {
				t.Errorf("no trial of %v followed the rule %+v", kind, r)
			}
		}
	}
}

// scratch returns the most memory that an executor needs for a schedule, and the
// most that one of its steps leaves waiting in shared memory for a Reduce.
func scratch(t *Topology, s *Schedule, p Plan) (private, shared int) {
	var received, recvBuf, sendBuf int
	for _, op := range s.Ops {
		switch {
		case op.Code == RecvInput && t.hostOf[op.From] != t.hostOf[t.rank]:
			received += op.Len + 63
		case op.Code == Reduce:
			recvBuf = max(recvBuf, received)
			received = 0
			if op.Sent {
				sendBuf = op.Len
			}
		}
	}
	for step := range p.Steps {
		total := 0
		for _, send := range s.Sends[s.Starts[step].Send:s.Starts[step+1].Send] {
			if !send.SameSpan && t.hostOf[send.To] == t.hostOf[t.rank] {
				total += send.Len
			}
		}
		shared = max(shared, total)
	}
	return (p.Steps+1)*(s.Tmp+sendBuf) + recvBuf*5/4, shared
}

// A rank's section of shared memory takes under 8 of its 16 MiB.
func TestScratchIsBounded(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	var s Schedule
	for round := range 1500 {
		size := 2 + rng.IntN([]int{8, 40, 2048}[round%3])
		hostOf := randomHosts(rng, size)
		top := NewTopology([]int{0, rng.IntN(size)}[rng.IntN(2)], hostOf, randomPlacement(rng))
		for _, kind := range testedKinds {
			typ := []elem.Type{elem.Float16, elem.Float16, elem.Complex128}[rng.IntN(3)]
			c := coll.Call{Signature: coll.Signature{Kind: kind, Type: typ, Root: top.rank, Count: 1 << rng.IntN(34)}}
			if hasCounts(kind) {
				c.Counts, _ = unevenCounts(rng, c.Count, size)
			}
			if kind == coll.Barrier {
				c.Signature = coll.Signature{Kind: kind}
			}
			p := top.Choose(&c)
			top.Build(&s, &c, &p, 0)
			if private, shared := scratch(top, &s, p); private > 8<<20 || kind.Reduces() && shared > maxShared {
				t.Fatalf("%v, rank %d of %d on %d hosts: %d bytes of scratch, %d waiting in shared memory",
					c.Signature, top.rank, size, len(top.hosts), private, shared)
			}
		}
	}
}

// The executor builds each segment of a long call anew.
func TestBuildingAgainAllocatesNothing(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	var s Schedule
	for range 300 {
		tr := randomTrial(rng, 2+rng.IntN(300))
		top := NewTopology(tr.Root, tr.hostOf, tr.placement)
		var p Plan
		allocations := testing.AllocsPerRun(2, func() {
			p = top.Choose(&tr.Call)
			top.Build(&s, &tr.Call, &p, 0)
		})
		if allocations > 0 {
			t.Fatalf("%v: %v allocations", &tr, allocations)
		}
	}
}
