package schedule

import (
	"fmt"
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
	call     coll.Call
	plan     Plan
	schedule Schedule
	areas    [3][]byte
	send, op int
	inputs   map[int][]byte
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
	case Zero:
		clear(p.bytes(op.Span))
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
	hostOf, number := make([]int, size), map[int]int{}
	for rank := range hostOf {
		host := rank % hosts
		if hosts < size && rng.IntN(3) == 0 {
			host = rng.IntN(hosts)
		}
		if _, ok := number[host]; !ok {
			number[host] = len(number)
		}
		hostOf[rank] = number[host]
	}
	return hostOf
}

var testedKinds = []coll.Kind{
	coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.ReduceScatterV, coll.AllToAll,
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

// The sums here need more bits than bfloat16 has, so they come out right only if
// they are rounded once.
func TestRandomGroupsFinishWithoutBuffersAndRoundOnce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	value := func(rank, i int) float32 { return float32((rank*7 + i) % 251) }
	for round := range 300 {
		size := 2 + rng.IntN([]int{8, 40, 150}[round%3])
		hostOf := randomHosts(rng, size)
		kind := testedKinds[rng.IntN(len(testedKinds))]
		root := rng.IntN(size)
		oversubscribed := rng.IntN(2) == 0
		n := rng.IntN([]int{3, 5000, 600_000 / size}[rng.IntN(3)])
		srcParts, dstParts := 1, 1
		switch kind {
		case coll.AllGather:
			dstParts = size
		case coll.ReduceScatter:
			srcParts = size
		case coll.AllToAll:
			srcParts, dstParts = size, size
		}
		if srcParts > 1 || dstParts > 1 {
			n = n/size + n%2
		}
		counts, starts := unevenCounts(rng, n, size)
		all := make([]*simRank, size)
		for rank := range all {
			p := &simRank{Topology: NewTopology(rank, hostOf, oversubscribed), inputs: map[int][]byte{}}
			p.call.Signature = coll.Signature{Kind: kind, Type: elem.BFloat16, Root: root, Count: n}
			p.areas[Src], p.areas[Dst] = make([]byte, 2*n*srcParts), make([]byte, 2*n*dstParts)
			if kind == coll.ReduceScatterV {
				p.call.Counts = counts
				p.areas[Dst] = make([]byte, 2*counts[rank])
			}
			for i := range n * srcParts {
				halves(p.areas[Src])[i] = elem.ToBFloat16(value(rank, i))
			}
			p.plan = p.Choose(&p.call)
			all[rank] = p
		}
		what := fmt.Sprintf("%v on hosts %v, oversubscribed %v", all[0].call.Signature, hostOf, oversubscribed)
		if err := simulate(all); err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		var sums [251]float32
		for i := range len(sums) * size {
			sums[i%251] += value(i/251, i%251)
		}
		for rank, p := range all {
			for i, got := range halves(p.areas[Dst]) {
				var want float32
				switch {
				case kind == coll.Broadcast:
					want = value(root, i)
				case kind == coll.AllGather:
					want = value(i/n, i%n)
				case kind == coll.AllToAll:
					want = value(i/n, rank*n+i%n)
				case kind == coll.ReduceScatter:
					want = sums[(rank*n+i)%251]
				case kind == coll.ReduceScatterV:
					want = sums[(starts[rank]+i)%251]
				case kind == coll.AllReduce || rank == root:
					want = sums[i%251]
				}
				if got != elem.ToBFloat16(want) {
					t.Fatalf("%s: on rank %d, dst[%d] = %v, want %v", what, rank, i, elem.FromBFloat16(got), want)
				}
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

// A rank's section of shared memory takes up to 7.1 of its 16 MiB.
func TestScratchIsBounded(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	var s Schedule
	for round := range 1500 {
		size := 2 + rng.IntN([]int{8, 40, 2048}[round%3])
		hostOf := randomHosts(rng, size)
		top := NewTopology([]int{0, rng.IntN(size)}[rng.IntN(2)], hostOf, rng.IntN(2) == 0)
		for _, kind := range testedKinds {
			typ := []elem.Type{elem.Float16, elem.Float16, elem.Complex128}[rng.IntN(3)]
			c := coll.Call{Signature: coll.Signature{Kind: kind, Type: typ, Root: top.rank, Count: 1 << rng.IntN(34)}}
			if kind == coll.ReduceScatterV {
				c.Counts, _ = unevenCounts(rng, c.Count, size)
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
