package cpu

import (
	"math"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// An executor runs the schedules of one call as a pipeline. At tick t it does
// step 0 of slice t, step 1 of slice t-1, and so on, so that one slice travels
// while another is reduced. One cursor walks the sends in that order and one
// the other operations, and neither gets more than a tick ahead of the other.
type executor struct {
	call       *coll.Call
	plan       schedule.Plan
	slots      []slot // the slices in flight
	built      int    // slices that have had a slot
	send, work cursor
	stream     bool // Dst is too large for the caches

	inputs    []unsafe.Pointer // of the next Combine
	held      []int            // the ranks whose letters are among them
	landing   []byte           // where those from other hosts are put
	landed    int
	staged    bool  // the last send's bytes are in shared memory
	borrowers []int // ranks that may still be reading this call's buffers

	recent        [8]prepared // so that a repeated small call needs no planning
	latest, evict uint
	wire          wire
	inner         coll.Call // one of the calls that another is made of
	lengths       []int
}

type slot struct {
	schedule *schedule.Schedule // &own, or a prepared one
	own      schedule.Schedule
	tmp      []byte
	spill    []byte // a copy of the span spilled, which is in the caches
	spilled  schedule.Span
}

// A prepared is the schedule of a call of one slice.
type prepared struct {
	signature coll.Signature
	inPlace   bool
	plan      schedule.Plan
	schedule  schedule.Schedule
}

type cursor struct {
	place
	progress // of the message there, on sockets
}

type place struct {
	tick, step int
	pos        int   // tick*steps + step, or finished
	slot       *slot // nil until the step is entered
	i, end     int   // in the schedule's list
}

const finished = math.MaxInt / 2

// streamFrom is the size of all the buffers on a host from which they cannot
// stay in its caches, so that stores may as well bypass those.
const streamFrom = 32 << 20

// execute runs one call on host memory to its end.
func (b *Backend) execute(c *coll.Call) error {
	if len(b.peers) == 1 {
		if !c.InPlace {
			elem.Copy(c.Dst.Ptr, c.Src.Ptr, c.Dst.Size(), false)
		}
		return nil
	}
	b.begin(c)
	if b.plan.Steps == 1 && b.built == b.plan.Slices && len(b.transfers) == 0 && b.port != nil {
		if done, err := b.sprint(); done || err != nil {
			return err
		}
	}
	return b.until(b.pump)
}

// sprint runs a schedule of one step and one slice straight through, which saves
// a small call a fifth of its time. Where it would have to wait for long, it
// leaves the cursors for pump to go on from.
func (b *Backend) sprint() (done bool, err error) {
	s := &b.slots[0]
	sends, ops := s.schedule.Sends, s.schedule.Ops
	c := &b.send
	for c.slot, c.end = s, len(sends); c.i < len(sends); c.i++ {
		if ok, err := b.post(&sends[c.i], c); !ok {
			return false, blame(sends[c.i].To, err)
		}
	}
	c.slot, c.pos = nil, finished
	c = &b.work
	for c.slot, c.end = s, len(ops); c.i < len(ops); c.i++ {
		op := &ops[c.i]
		if op.Verb <= schedule.Take && !b.wanted {
			if from := b.peer(op.From).shm; from != nil {
				from.Spin()
			}
		}
		if ok, err := b.do(op, c); !ok {
			return false, err
		}
	}
	return b.repaid(), nil
}

func (b *Backend) begin(c *coll.Call) {
	b.call, b.built, b.send.place, b.work.place = c, 0, place{}, place{}
	b.stream = (c.Dst.Size()+c.Src.Size())*len(b.mates) >= streamFrom
	for i := range uint(len(b.recent)) {
		i = (b.latest + i) % uint(len(b.recent))
		if p := &b.recent[i]; p.signature == c.Signature && p.inPlace == c.InPlace {
			b.latest, b.plan = i, p.plan
			b.fill(&b.slots[0], &p.schedule)
			return
		}
	}
	b.plan = b.topology.Choose(c)
	if more := b.plan.Steps + 1 - len(b.slots); more > 0 {
		b.slots = append(b.slots, make([]slot, more)...)
	}
	if b.plan.Slices == 1 && c.Kind != coll.AllToAllV { // whose signature leaves out its counts
		b.evict = (b.evict + 1) % uint(len(b.recent))
		p := &b.recent[b.evict]
		p.signature, p.inPlace, p.plan = c.Signature, c.InPlace, b.plan
		b.build(&b.slots[0], &p.schedule)
	}
}

// build plans the next slice, and starts on all the connections that it needs.
func (b *Backend) build(s *slot, schedule *schedule.Schedule) {
	b.topology.Build(schedule, b.call, &b.plan, b.built)
	if b.built == 0 {
		b.connect(schedule)
	}
	b.fill(s, schedule)
}

func (b *Backend) fill(s *slot, schedule *schedule.Schedule) {
	s.schedule, s.spilled.Len = schedule, 0
	if len(s.tmp) < schedule.Tmp {
		s.tmp = shm.AlignedBytes(schedule.Tmp)
	}
	b.built++
}

// enter starts the cursor's step, unless that is too far ahead of the other's.
func (b *Backend) enter(c, other *cursor) bool {
	if c.pos == finished || other.pos < c.pos-b.plan.Steps {
		return false
	}
	slice := c.tick - c.step
	c.slot = &b.slots[0]
	if slice > 0 {
		c.slot = &b.slots[slice%(b.plan.Steps+1)]
	}
	if slice == b.built {
		b.build(c.slot, &c.slot.own)
	}
	return true
}

func (b *Backend) leave(c *cursor) {
	steps, slices := b.plan.Steps, b.plan.Slices
	if c.slot, c.step = nil, c.step+1; c.step == steps || c.step > c.tick {
		c.tick++
		c.step = max(0, c.tick-slices+1)
	}
	if c.pos = c.tick*steps + c.step; c.step == steps {
		c.pos = finished
	}
}

// pump does what can be done without waiting, up to one step of each cursor.
func (b *Backend) pump() (done, moved bool, err error) {
	sent, err := b.pumpSends()
	if err != nil {
		return false, false, err
	}
	worked, err := b.pumpWork()
	return err == nil && b.send.pos == finished && b.work.pos == finished && b.repaid(), sent || worked, err
}

func (b *Backend) pumpSends() (moved bool, err error) {
	c := &b.send
	for {
		if c.slot == nil {
			if !b.enter(c, &b.work) {
				return moved, nil
			}
			marks := c.slot.schedule.Marks
			c.i, c.end = marks[c.step].Send, marks[c.step+1].Send
		}
		for ; c.i < c.end; c.i++ {
			s, before := &c.slot.schedule.Sends[c.i], c.moved
			if ok, err := b.post(s, c); !ok {
				return moved || c.moved != before, blame(s.To, err)
			}
			moved = true
		}
		b.leave(c)
		moved = true
	}
}

func (b *Backend) pumpWork() (moved bool, err error) {
	c := &b.work
	if c.slot == nil {
		if !b.enter(c, &b.send) {
			return false, nil
		}
		marks := c.slot.schedule.Marks
		c.i, c.end = marks[c.step].Op, marks[c.step+1].Op
	}
	for ; c.i < c.end; c.i++ {
		op, before := &c.slot.schedule.Ops[c.i], c.moved
		if ok, err := b.do(op, c); !ok {
			return moved || c.moved != before, err
		}
		moved = true
	}
	b.leave(c)
	return true, nil
}

// do tries one operation, and reports whether it is complete.
func (b *Backend) do(op *schedule.Op, c *cursor) (bool, error) {
	switch op.Verb {
	case schedule.Recv:
		ok, err := b.recv(op, c)
		return ok, blame(op.From, err)
	case schedule.Take:
		ok, err := b.take(op, c)
		return ok, blame(op.From, err)
	case schedule.Use:
		b.setInput(op.Input, b.at(op.Span, c.slot))
	case schedule.Combine:
		if op.Len > 0 {
			b.combine(op, c.slot)
		}
		err := b.releaseInputs()
		return err == nil, err
	case schedule.Copy:
		elem.Copy(b.at(op.Span, c.slot), unsafe.Add(b.call.Src.Ptr, op.Input), op.Len, b.stream)
	case schedule.Zero:
		clear(b.bytes(op.Span, c.slot))
	case schedule.Fence:
		return b.send.pos > c.pos, nil
	}
	return true, nil
}

func (b *Backend) combine(op *schedule.Op, s *slot) {
	r := elem.Reduction{Op: b.call.Op, In: op.In, Out: op.Out, Stream: b.stream && op.Area == schedule.Dst && !op.Sent}
	if !b.call.Kind.Reduces() {
		r.Op = elem.Sum
	} else if op.Final && r.Op == elem.Avg {
		r.Divisor = len(b.peers)
	}
	dst, n := b.at(op.Span, s), op.Len>>op.Out.Shift()
	if !b.stream || !op.Sent || op.Area != schedule.Dst || b.call.InPlace || b.lends(&b.call.Dst) {
		r.Run(dst, b.inputs[:op.Input], n)
		return
	}
	// To send from Dst would mean to fetch its lines first, only to overwrite them.
	if len(s.spill) < op.Len {
		s.spill = shm.AlignedBytes(op.Len)
	}
	s.spilled = op.Span
	r.Run(unsafe.Pointer(&s.spill[0]), b.inputs[:op.Input], n)
	elem.Copy(dst, unsafe.Pointer(&s.spill[0]), op.Len, true)
}

func (b *Backend) setInput(i int, p unsafe.Pointer) {
	for len(b.inputs) <= i {
		b.inputs = append(b.inputs, nil)
	}
	b.inputs[i] = p
}

// at returns the start of a span, or nil if it is empty.
func (b *Backend) at(span schedule.Span, s *slot) unsafe.Pointer {
	switch {
	case span.Len == 0:
		return nil
	case span.Area == schedule.Src:
		return unsafe.Add(b.call.Src.Ptr, span.Off)
	case span.Area == schedule.Dst:
		return unsafe.Add(b.call.Dst.Ptr, span.Off)
	}
	return unsafe.Pointer(&s.tmp[span.Off])
}

func (b *Backend) bytes(span schedule.Span, s *slot) []byte {
	return unsafe.Slice((*byte)(b.at(span, s)), span.Len)
}
