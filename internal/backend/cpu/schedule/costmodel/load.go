package costmodel

import "github.com/allsum-go/allsum/internal/backend/cpu/schedule"

// A load is what one rank does in one step of a segment.
type load struct {
	sendTime, recvTime float64 // of its core, for the messages
	workTime           float64 // of its core, for reductions and copies
	out, in            traffic
	from               []int32 // the sender of each message that it receives
}

// traffic is what crosses the network in one direction.
type traffic struct{ messages, bytes int }

func (t *traffic) add(bytes int) {
	t.messages++
	t.bytes += bytes
}

// A Run is all ranks' schedules of one case.
type Run struct {
	Case
	plan        schedule.Plan
	first, last [][]load // by step and rank; the first segment stands for all but the last
}

// Schedule builds the case's schedules, as the CPU backend would.
func (c Case) Schedule() *Run {
	hostOf := make([]int, c.Ranks)
	for rank := range hostOf {
		hostOf[rank] = rank / c.PerHost
	}
	topology := schedule.NewTopology(0, hostOf, schedule.Anywhere)
	call, _ := c.call()
	r := &Run{Case: c, plan: topology.Choose(&call)}

	var s schedule.Schedule
	build := func(segment int) [][]load {
		loads := make([][]load, r.plan.Steps)
		for rank := range c.Ranks {
			topology.SeenBy(rank).Build(&s, &call, &r.plan, segment)
			for step := range loads {
				start, end := s.Starts[step], s.Starts[step+1]
				loads[step] = append(loads[step], c.load(rank, s.Sends[start.Send:end.Send], s.Ops[start.Op:end.Op]))
			}
		}
		return loads
	}
	r.first = build(0)
	r.last = r.first
	if r.plan.Segments > 1 {
		r.last = build(r.plan.Segments - 1)
	}
	return r
}

// NetworkMessages returns the most messages that a rank sends over the network.
func (r *Run) NetworkMessages() (most int) {
	for rank := range r.Ranks {
		messages := 0
		for step := range r.plan.Steps {
			messages += (r.plan.Segments-1)*r.first[step][rank].out.messages + r.last[step][rank].out.messages
		}
		most = max(most, messages)
	}
	return most
}

func (c Case) sameHost(a, b int) bool { return a/c.PerHost == b/c.PerHost }

func (c Case) load(rank int, sends []schedule.Send, ops []schedule.Op) (l load) {
	for _, send := range sends {
		switch {
		case !c.sameHost(rank, send.To):
			l.sendTime += perSocketCall
			l.out.add(send.Len)
		case send.SameSpan:
			l.sendTime += perSlot
		default:
			l.sendTime += perSlot + readTime(send.Len)
		}
	}
	for i := range ops {
		switch op := &ops[i]; op.Code {
		case schedule.Recv, schedule.RecvInput:
			c.receive(&l, rank, op)
		case schedule.Reduce:
			l.workTime += readTime(op.Input * op.Len)
		case schedule.Copy:
			l.workTime += readTime(op.Len)
		case schedule.CopyBlocks:
			l.workTime += float64(op.Blocks.N) * (perBlock + readTime(op.Len))
		}
	}
	return l
}

func (c Case) receive(l *load, rank int, op *schedule.Op) {
	l.from = append(l.from, int32(op.From))
	switch {
	case !c.sameHost(rank, op.From):
		l.recvTime += perSocketCall
		l.in.add(op.Len)
	case op.Code == schedule.RecvInput: // the reduction reads it in place
		l.recvTime += perSlot
	default:
		l.recvTime += perSlot + readTime(op.Len)
	}
}

func readTime(bytes int) float64 { return float64(bytes) * perByteRead }
