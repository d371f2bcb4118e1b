// Package schedule holds the CPU algorithms, as pure functions from a call to a
// schedule. It never sees memory, a socket or a clock.
//
// A call is cut into slices, and each slice has a schedule of numbered steps.
// A message is sent and received in the same step, and may use whatever the
// steps before it produced. Within a step, all ranks list their messages in an
// order that one order of all the step's messages explains. So a schedule
// cannot deadlock, however little a link buffers.
package schedule

import "github.com/allsum-go/allsum/internal/elem"

// An Area is one of the three pieces of memory that a schedule uses.
type Area uint8

// The areas. Tmp belongs to one slice.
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
	Salt  uint64 // XORed into the message's tag; the receiver knows it too
	Again bool   // the span is that of the Send before
	Lend  bool   // the span stays as it is until the receiver has read it
}

// A Verb says what an Op does.
type Verb uint8

// The verbs.
const (
	Recv    Verb = iota // copy the next message From a rank into the span
	Take                // make that message, of the span's length, an Input
	Use                 // make the span an Input
	Combine             // reduce the first Input inputs into the span, and let go of them
	Copy                // copy to the span from Input bytes into Src
	Zero                // clear the span
	Fence               // wait until this step's sends have left
)

// An Op is anything that a rank does other than to send.
type Op struct {
	Verb    Verb
	In, Out elem.Type // for Combine
	Final   bool      // for Combine: no partial result, so an average is divided now
	Sent    bool      // for Combine: the span is sent in a later step
	From    int
	Input   int
	Span
	Salt uint64
}

// A Mark is where a step starts in a schedule's two lists.
type Mark struct{ Send, Op int }

// A Schedule is one rank's work on one slice. Its two lists advance side by
// side, each in order.
type Schedule struct {
	Sends []Send
	Ops   []Op
	Marks []Mark // one for each step, and one for the end
	Tmp   int    // bytes of Tmp in use

	offsets []int // scratch for the builders
}

func (s *Schedule) reset() {
	s.Sends, s.Ops, s.Marks, s.Tmp = s.Sends[:0], s.Ops[:0], s.Marks[:0], 0
}

// step starts step n. Any steps passed over are empty.
func (s *Schedule) step(n int) {
	for len(s.Marks) <= n {
		s.Marks = append(s.Marks, Mark{len(s.Sends), len(s.Ops)})
	}
}

func (s *Schedule) send(to int, v vec) *Send {
	span, n := v.span(), len(s.Sends)
	again := n > s.Marks[len(s.Marks)-1].Send && s.Sends[n-1].Span == span
	s.Sends = append(s.Sends, Send{To: to, Span: span, Again: again, Lend: v.area != Tmp})
	return &s.Sends[n]
}

func (s *Schedule) recv(from int, v vec) *Op {
	s.Ops = append(s.Ops, Op{Verb: Recv, From: from, Span: v.span()})
	return &s.Ops[len(s.Ops)-1]
}

func (s *Schedule) copyFromSrc(dst, src vec) {
	if dst.n > 0 {
		s.Ops = append(s.Ops, Op{Verb: Copy, Span: dst.span(), Input: src.off})
	}
}

// collect lines up the vectors of a team, mine among them, as inputs in the
// team's order, which fixes how sums round. It takes from the nearest member
// below first, as each member sends to the nearest above first.
func (s *Schedule) collect(team []int, me int, mine vec) {
	s.Ops = append(s.Ops, Op{Verb: Use, Input: me, Span: mine.span()})
	for d := 1; d < len(team); d++ {
		i := below(me, d, len(team))
		s.Ops = append(s.Ops, Op{Verb: Take, From: team[i], Input: i, Span: mine.span()})
	}
}

func (s *Schedule) combine(out vec, inputs int, in elem.Type, final bool) {
	s.Ops = append(s.Ops, Op{Verb: Combine, In: in, Out: out.typ, Final: final, Input: inputs, Span: out.span()})
}

// tmp returns room for n elements, aligned to a cache line.
func (s *Schedule) tmp(n int, typ elem.Type) vec {
	v := vec{Tmp, typ, s.Tmp, n}
	s.Tmp += (n*typ.Size() + 63) &^ 63
	return v
}

// above and below step d places around a circle of n, for d up to n.
func above(i, d, n int) int {
	if i+d >= n {
		return i + d - n
	}
	return i + d
}

func below(i, d, n int) int { return above(i, n-d, n) }

// A vec is n elements that start off bytes into an area.
type vec struct {
	area Area
	typ  elem.Type
	off  int
	n    int
}

func (v vec) span() Span { return Span{v.area, v.off, v.n * v.typ.Size()} }

// cut returns elements [from, to), or as many of them as there are.
func (v vec) cut(from, to int) vec {
	from, to = min(from, v.n), min(to, v.n)
	return vec{v.area, v.typ, v.off + from*v.typ.Size(), to - from}
}

// part returns the i-th of k parts, which start at multiples of 16 elements.
func (v vec) part(i, k int) vec {
	each := ((v.n+k-1)/k + 15) &^ 15
	return v.cut(i*each, (i+1)*each)
}
