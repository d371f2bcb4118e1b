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
// step 0 of segment t, step 1 of segment t-1, and so on, so that one segment travels
// while another is reduced. One cursor walks the sends in that order, and one the
// other operations. Neither gets more than one tick ahead of the other.
type executor struct {
	call        *coll.Call
	plan        schedule.Plan
	segments    []segment // those in flight, by their numbers modulo plan.Steps+1
	started     int       // how many segments have a schedule so far
	sends, ops  cursor
	nonTemporal bool // the buffers are too large for the caches

	inputs      []unsafe.Pointer // of the next reduction
	inputsFrom  []int            // the local peers whose messages are among them, not yet released
	recvBuf     []byte           // holds the inputs that came over TCP
	recvBufUsed int
	inRing      bool    // the last send's bytes are in shared memory
	unconsumed  []*peer // the local peers that may still be reading this call's zero-copy sends

	cache     scheduleCache
	headerOut [headerSize]byte
	headerIn  [headerSize + 8<<10]byte // with room for the start of the body
	inner     coll.Call                // the phase in progress
	lengths   []int                    // scratch for BroadcastBytes and AllGatherBytes
}

type segment struct {
	schedule *schedule.Schedule // &own, or a cached one
	own      schedule.Schedule
	tmp      []byte
	sendBuf  []byte        // a copy of a result in Dst, which is sent from here; see reduce
	buffered schedule.Span // that result
}

// A cursor walks one of the schedules' two lists.
type cursor struct {
	position
	transferred // of the message at that position, if it goes over TCP
}

type position struct {
	tick, step int
	order      int      // tick*steps + step, or finished
	segment    *segment // nil until the step is entered
	i, end     int      // in the schedule's list
}

const finished = math.MaxInt / 2

// minNonTemporal is the size of all the buffers on a host from which they cannot
// stay in its caches, so that stores may as well bypass those.
const minNonTemporal = 32 << 20

// execute runs one call on host memory to its end.
func (b *Backend) execute(c *coll.Call) error {
	if len(b.peers) == 1 {
		if !c.InPlace {
			elem.Copy(c.Dst.Ptr, c.Src.Ptr, c.Dst.Size(), false)
		}
		return nil
	}
	b.call = c
	b.nonTemporal = false
	cached := b.cache.find(c)
	if cached == nil {
		b.plan = b.topology.Choose(c)
		if b.plan.Segments == 1 && c.Kind != coll.AllToAllV { // whose signature does not cover its counts
			cached = b.addToCache(c, b.plan)
		}
	}
	if cached != nil && cached.short {
		return b.runShort(&cached.schedule)
	}
	b.begin(cached)
	return b.progressUntil(b.progress)
}

// begin puts the cursors at the start of a call. It has a cached schedule, or else b.plan is its plan.
func (b *Backend) begin(cached *cachedSchedule) {
	b.started = 0
	b.sends.position, b.ops.position = position{}, position{}
	b.nonTemporal = (b.call.Dst.Size()+b.call.Src.Size())*len(b.localRanks) >= minNonTemporal
	if cached != nil {
		b.plan = cached.plan
	}
	if more := b.plan.Steps + 1 - len(b.segments); more > 0 {
		b.segments = append(b.segments, make([]segment, more)...)
	}
	if cached != nil {
		b.startSegment(&b.segments[0], &cached.schedule)
	}
}

// buildSegment writes the next segment's schedule, and starts the segment.
func (b *Backend) buildSegment(s *segment) {
	b.topology.Build(&s.own, b.call, &b.plan, b.started)
	if b.started == 0 {
		b.connect(&s.own)
	}
	b.startSegment(s, &s.own)
}

func (b *Backend) startSegment(s *segment, with *schedule.Schedule) {
	s.schedule = with
	s.buffered.Len = 0
	if len(s.tmp) < with.Tmp {
		s.tmp = shm.AlignedBytes(with.Tmp)
	}
	b.started++
}

// enterStep starts the cursor's step, unless that is too far ahead of the other cursor.
func (b *Backend) enterStep(c, other *cursor) bool {
	if c.order == finished || other.order < c.order-b.plan.Steps {
		return false
	}
	n := c.tick - c.step
	c.segment = &b.segments[0]
	if n > 0 { // this spares a short call the division
		c.segment = &b.segments[n%(b.plan.Steps+1)]
	}
	if n == b.started {
		b.buildSegment(c.segment)
	}
	return true
}

// leaveStep moves the cursor to the next step of this tick, or to the first of the next tick.
func (b *Backend) leaveStep(c *cursor) {
	steps := b.plan.Steps
	c.segment = nil
	c.step++
	if c.step == steps || c.step > c.tick {
		c.tick++
		c.step = max(0, c.tick-b.plan.Segments+1)
	}
	c.order = c.tick*steps + c.step
	if c.step == steps {
		c.order = finished
	}
}

// progress sends all that can be sent without waiting, and does up to one step of operations.
func (b *Backend) progress() (done, moved bool, err error) {
	sent, err := b.progressSends()
	if err != nil {
		return false, false, err
	}
	worked, err := b.progressOps()
	if err == nil && b.sends.order == finished && b.ops.order == finished {
		done = b.tryFinish()
	}
	return done, sent || worked, err
}

func (b *Backend) progressSends() (moved bool, err error) {
	c := &b.sends
	for {
		if c.segment == nil {
			if !b.enterStep(c, &b.ops) {
				return moved, nil
			}
			starts := c.segment.schedule.Starts
			c.i, c.end = starts[c.step].Send, starts[c.step+1].Send
		}
		for ; c.i < c.end; c.i++ {
			s := &c.segment.schedule.Sends[c.i]
			before := c.total
			if ok, err := b.trySend(s, c); !ok {
				return moved || c.total != before, withPeer(s.To, err)
			}
			moved = true
		}
		b.leaveStep(c)
		moved = true
	}
}

func (b *Backend) progressOps() (moved bool, err error) {
	c := &b.ops
	if c.segment == nil {
		if !b.enterStep(c, &b.sends) {
			return false, nil
		}
		starts := c.segment.schedule.Starts
		c.i, c.end = starts[c.step].Op, starts[c.step+1].Op
	}
	for ; c.i < c.end; c.i++ {
		before := c.total
		if ok, err := b.tryOp(&c.segment.schedule.Ops[c.i], c); !ok {
			return moved || c.total != before, err
		}
		moved = true
	}
	b.leaveStep(c)
	return true, nil
}

// tryOp works on one operation, and reports whether it is complete.
func (b *Backend) tryOp(op *schedule.Op, c *cursor) (bool, error) {
	switch op.Code {
	case schedule.Recv:
		ok, err := b.tryRecv(op, c)
		return ok, withPeer(op.From, err)
	case schedule.RecvInput:
		ok, err := b.tryRecvInput(op, c)
		return ok, withPeer(op.From, err)
	case schedule.LocalInput:
		b.setInput(op.Input, b.pointer(op.Span, c.segment))
	case schedule.Reduce:
		if op.Len > 0 {
			b.reduce(op, c.segment)
		}
		err := b.releaseInputs()
		return err == nil, err
	case schedule.Copy:
		elem.Copy(b.pointer(op.Span, c.segment), unsafe.Add(b.call.Src.Ptr, op.SrcOff), op.Len, b.nonTemporal)
	case schedule.CopyBlocks:
		for i := range op.Blocks.N {
			dst, src := op.Block(i)
			copy(b.bytes(dst, c.segment), b.bytes(src, c.segment))
		}
	case schedule.WaitSends:
		return b.sends.order > c.order, nil
	}
	return true, nil
}

// reduction returns what a Reduce computes.
func (b *Backend) reduction(op *schedule.Op) elem.Reduction {
	r := elem.Reduction{Op: b.call.Op, In: op.In, Out: op.Out}
	if op.Final && r.Op == elem.Avg {
		r.Divisor = len(b.peers)
	}
	return r
}

func (b *Backend) reduce(op *schedule.Op, s *segment) {
	bypassCaches := b.nonTemporal && op.Area == schedule.Dst
	r := b.reduction(op)
	r.Stream = bypassCaches && !op.Sent
	dst, n := b.pointer(op.Span, s), op.Len>>op.Out.Shift()
	if !bypassCaches || !op.Sent || b.call.InPlace || b.inSharedHeap(&b.call.Dst) {
		r.Run(dst, b.inputs[:op.Input], n)
		return
	}
	// The result is read again to be sent, so it should stay in the caches. But ordinary
	// stores to Dst would first fetch its old lines from memory. So it goes to a small buffer.
	if len(s.sendBuf) < op.Len {
		s.sendBuf = shm.AlignedBytes(op.Len)
	}
	s.buffered = op.Span
	r.Run(unsafe.Pointer(&s.sendBuf[0]), b.inputs[:op.Input], n)
	elem.Copy(dst, unsafe.Pointer(&s.sendBuf[0]), op.Len, true)
}

func (b *Backend) setInput(i int, p unsafe.Pointer) {
	for len(b.inputs) <= i {
		b.inputs = append(b.inputs, nil)
	}
	b.inputs[i] = p
}

// pointer returns the start of a span, or nil if it is empty.
func (b *Backend) pointer(span schedule.Span, s *segment) unsafe.Pointer {
	if span.Area == schedule.Tmp && span.Len > 0 {
		return unsafe.Pointer(&s.tmp[span.Off])
	}
	return at(b.call, &span)
}

func (b *Backend) bytes(span schedule.Span, s *segment) []byte {
	return unsafe.Slice((*byte)(b.pointer(span, s)), span.Len)
}
