// Package schedule holds the CPU backend's collective algorithms, as pure functions
// from a call to a schedule. It never sees memory, a socket or a clock.
//
// A call is cut into segments, which the executor pipelines. Each segment has a
// schedule of numbered steps. A message is sent and received in the same step, and
// may use whatever the earlier steps produced. The messages of a step have one global
// order, and every rank lists its own in that order. So a schedule cannot deadlock,
// even on links that buffer nothing.
//
// Each algorithm's comment gives its cost, for p ranks and n bytes in the larger
// buffer. The hierarchy (see [Topology]) has h tiers, and k members in a tier group.
package schedule

import "github.com/allsum-go/allsum/internal/elem"

// An Area is one of the three buffers that a schedule uses.
type Area uint8

// The areas. Each segment has its own Tmp.
const (
	Src Area = iota
	Dst
	Tmp
)

// A Span is a range of bytes.
type Span struct {
	Area     Area
	Off, Len int
}

// A Send is one outgoing message.
type Send struct {
	To int
	Span
	Count    uint64 // as in Op
	SameSpan bool   // the previous Send has the same span, so one copy can serve both
	ZeroCopy bool   // the span stays unchanged until the receiver has read it
}

// An Opcode says what an Op does.
type Opcode uint8

// The opcodes. A reduction is some RecvInput and LocalInput, and then one Reduce.
const (
	Recv       Opcode = iota // copy the next message from rank From into the span
	RecvInput                // make that message, of the span's length, input number Input
	LocalInput               // make the span input number Input
	Reduce                   // reduce the first Input inputs into the span, and release them
	Copy                     // copy into the span from offset SrcOff of Src
	CopyBlocks               // copy blocks of the span's length; see [Op.Block]
	WaitSends                // wait until this step's sends have left
)

// An Op is anything that a rank does other than to send.
type Op struct {
	Code    Opcode
	In, Out elem.Type // for Reduce
	Final   bool      // for Reduce: the result is not a partial one, so an average is divided
	Sent    bool      // for Reduce: the span is sent in a later step
	From    int
	Input   int
	SrcOff  int
	Span
	Blocks Blocks // for CopyBlocks
	// Count is the elements in the whole part for an all-to-all, and 0 otherwise. It is
	// XORed into the message's digest, because in AllToAllV only the two ends can compare it.
	Count uint64
}

// Blocks describes a strided copy. Its first block goes from the Op's SrcOff to the Op's span.
type Blocks struct {
	N                    int32
	DstStride, SrcStride int32 // in bytes; they may be negative
	Src                  Area
}

// Block returns the two ends of the i-th copy of a CopyBlocks.
func (op *Op) Block(i int32) (dst, src Span) {
	dst = Span{op.Area, op.Off + int(i)*int(op.Blocks.DstStride), op.Len}
	src = Span{op.Blocks.Src, op.SrcOff + int(i)*int(op.Blocks.SrcStride), op.Len}
	return dst, src
}

// Receives reports whether the operation needs a message from rank From.
func (op *Op) Receives() bool { return op.Code == Recv || op.Code == RecvInput }

// A StepStart is where a step starts in a schedule's two lists.
type StepStart struct{ Send, Op int }

// A Schedule is one rank's work on one segment. Its two lists advance side by
// side, each in order.
type Schedule struct {
	Sends  []Send
	Ops    []Op
	Starts []StepStart // one for each step, and one for the end
	Tmp    int         // bytes of Tmp in use

	// Scratch for the builder.
	offsets []int
	vecs    []vec
}

// step starts step n. Any steps that it skips are empty.
func (s *Schedule) step(n int) {
	for len(s.Starts) <= n {
		s.Starts = append(s.Starts, StepStart{len(s.Sends), len(s.Ops)})
	}
}

func (s *Schedule) send(to int, v vec) *Send {
	span, n := v.span(), len(s.Sends)
	sameSpan := n > s.Starts[len(s.Starts)-1].Send && s.Sends[n-1].Span == span
	s.Sends = append(s.Sends, Send{To: to, Span: span, SameSpan: sameSpan, ZeroCopy: v.area != Tmp})
	return &s.Sends[n]
}

func (s *Schedule) recv(from int, v vec) *Op {
	s.Ops = append(s.Ops, Op{Code: Recv, From: from, Span: v.span()})
	return &s.Ops[len(s.Ops)-1]
}

// copy copies src to dst. If that continues the pattern of the step's last
// operation, it extends that, so that a schedule stays short in a large group.
func (s *Schedule) copy(dst, src vec) {
	to, from := dst.span(), src.span()
	if from.Len == 0 {
		return
	}
	if n := len(s.Ops); n > s.Starts[len(s.Starts)-1].Op && s.Ops[n-1].extend(to, from) {
		return
	}
	s.Ops = append(s.Ops, Op{Code: CopyBlocks, Span: to, SrcOff: from.Off, Blocks: Blocks{N: 1, Src: from.Area}})
}

// extend adds a block to a CopyBlocks if it can, and reports whether it did.
func (op *Op) extend(dst, src Span) bool {
	if op.Code != CopyBlocks || op.Area != dst.Area || op.Blocks.Src != src.Area {
		return false
	}
	if op.Blocks.N == 1 {
		dstStride, srcStride := dst.Off-op.Off, src.Off-op.SrcOff
		if dstStride == op.Len && srcStride == op.Len {
			op.Len += src.Len
			return true
		}
		op.Blocks.DstStride, op.Blocks.SrcStride = int32(dstStride), int32(srcStride) // if they overflow, the next test fails
	}
	if nextDst, nextSrc := op.Block(op.Blocks.N); nextDst != dst || nextSrc != src {
		return false
	}
	op.Blocks.N++
	return true
}

// recvInputs makes the vectors of some ranks, mine among them, the inputs of the next
// reduction. Their order is that of ranks, which fixes how sums round. It receives from
// the nearest rank before this one first, as each rank sends to the nearest after it first.
func (s *Schedule) recvInputs(ranks []int, me int, mine vec) {
	s.Ops = append(s.Ops, Op{Code: LocalInput, Input: me, Span: mine.span()})
	for d := 1; d < len(ranks); d++ {
		i := before(me, d, len(ranks))
		s.Ops = append(s.Ops, Op{Code: RecvInput, From: ranks[i], Input: i, Span: mine.span()})
	}
}

func (s *Schedule) reduceInputs(out vec, inputs int, in elem.Type, final bool) {
	s.Ops = append(s.Ops, Op{Code: Reduce, In: in, Out: out.typ, Final: final, Input: inputs, Span: out.span()})
}

// reducePartial reduces the vectors of some ranks, and returns the result. That is in
// the wide type, so that half floats are rounded only once, at the end.
func (s *Schedule) reducePartial(ranks []int, me int, mine vec) vec {
	if len(ranks) == 1 && mine.typ == mine.typ.Wide() {
		return mine
	}
	partial := s.tmp(mine.n, mine.typ.Wide())
	s.recvInputs(ranks, me, mine)
	s.reduceInputs(partial, len(ranks), mine.typ, false)
	return partial
}

// reduceFinal reduces the vectors of some ranks into out.
func (s *Schedule) reduceFinal(ranks []int, me int, mine, out vec) {
	s.recvInputs(ranks, me, mine)
	s.reduceInputs(out, len(ranks), mine.typ, true)
}

// tmp returns room for n elements, aligned to a cache line.
func (s *Schedule) tmp(n int, typ elem.Type) vec {
	v := vec{Tmp, typ, s.Tmp, n}
	s.Tmp += (n*typ.Size() + 63) &^ 63
	return v
}

// after returns (i+d) mod n, for d up to n.
func after(i, d, n int) int {
	if i+d >= n {
		return i + d - n
	}
	return i + d
}

// before returns (i-d) mod n, for d up to n.
func before(i, d, n int) int { return after(i, n-d, n) }

// A vec is n elements that start off bytes into an area.
type vec struct {
	area   Area
	typ    elem.Type
	off, n int
}

func (v vec) span() Span { return Span{v.area, v.off, v.n * v.typ.Size()} }

// cut returns elements [from, to), or as many of them as there are.
func (v vec) cut(from, to int) vec {
	from, to = min(from, v.n), min(to, v.n)
	return vec{v.area, v.typ, v.off + from*v.typ.Size(), to - from}
}

// shard returns the i-th of k nearly equal pieces.
func (v vec) shard(i, k int) vec {
	each := shardLen(v.n, k)
	return v.cut(i*each, (i+1)*each)
}

// shardLen returns the length of k shards of n elements, of which the last ones may be
// shorter. Unless they are short, they start at multiples of 16 elements, for the kernels' sake.
func shardLen(n, k int) int {
	each := (n + k - 1) / k
	if each < 64 {
		return each
	}
	return (each + 15) &^ 15
}
