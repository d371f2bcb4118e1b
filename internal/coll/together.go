package coll

import (
	"errors"
	"fmt"

	"github.com/allsum-go/allsum/internal/elem"
)

// Overlaps reports whether two buffers share memory.
func (b *Buf) Overlaps(o *Buf) bool {
	x, y := b.Addr(), o.Addr()
	return x < y+uintptr(o.Size()) && y < x+uintptr(b.Size()) &&
		b.Len > 0 && o.Len > 0 && b.OnGPU() == o.OnGPU()
}

// CheckTogether checks prepared calls that are issued together:
//
//   - No call writes another's counts, since those are read before any call runs.
//   - A send or a receive shares no memory with another call, unless both only read
//     it, since nothing orders the two.
//   - A message from this rank to itself has both its send and its receive here.
func CheckTogether(calls []Call, rank int) error {
	nextRecv, unmatched := 0, 0
	for i := range calls {
		c := &calls[i]
		if c.Counts != nil {
			if err := c.checkCounts(calls); err != nil {
				return err
			}
		}
		if !c.Kind.PointToPoint() {
			continue
		}
		for j := range calls {
			o := &calls[j]
			dst, src := &o.Dst, &o.Src // copies would cost a short message a third of its time
			if o.Kind == BroadcastBytes {
				written, read := o.memory(rank)
				dst, src = &written, &read
			}
			if j != i && (c.Dst.Overlaps(dst) || c.Dst.Overlaps(src) || c.Src.Overlaps(dst)) {
				return fmt.Errorf("%v and %v progress together, and one writes memory that the other uses", c.Signature, o.Signature)
			}
		}
		switch {
		case c.Root != rank:
		case c.Kind == Recv:
			unmatched++
		default:
			unmatched--
			nextRecv = NextRecv(calls, nextRecv, rank)
			if nextRecv == len(calls) || calls[nextRecv].MessageDigest() != c.MessageDigest() {
				return fmt.Errorf("%v goes to this rank, and no like recv is issued with it", c.Signature)
			}
			nextRecv++
		}
	}
	if unmatched > 0 {
		return errors.New("a recv is from this rank, and no send is issued with it")
	}
	return nil
}

func (c *Call) checkCounts(calls []Call) error {
	counts, srcCounts := BufOf(c.Counts, elem.Int64), BufOf(c.SrcCounts, elem.Int64)
	for i := range calls {
		if o := &calls[i]; o.Dst.Overlaps(&counts) || o.Dst.Overlaps(&srcCounts) {
			return fmt.Errorf("%v writes the counts of %v, which are read when it is issued: finish it first", o.Signature, c.Signature)
		}
	}
	return nil
}

// memory returns what a call may write, and what it reads.
func (c *Call) memory(rank int) (dst, src Buf) {
	switch {
	case c.Kind != BroadcastBytes:
		return c.Dst, c.Src
	case c.Root == rank:
		return Buf{}, BufOf(*c.Message, elem.Uint8)
	}
	return BufOf((*c.Message)[:cap(*c.Message)], elem.Uint8), Buf{}
}

// NextRecv returns the index of the first Recv from a rank at or after start,
// or len(calls).
func NextRecv(calls []Call, start, from int) int {
	for start < len(calls) && (calls[start].Kind != Recv || calls[start].Root != from) {
		start++
	}
	return start
}
