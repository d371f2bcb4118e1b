package coll

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/elem"
)

// Overlaps reports whether two buffers share memory.
func (b *Buf) Overlaps(o *Buf) bool {
	x, y := b.Addr(), o.Addr()
	return x < y+uintptr(o.Size()) && y < x+uintptr(b.Size()) &&
		b.Len > 0 && o.Len > 0 && b.OnGPU() == o.OnGPU()
}

// CountPointToPoint returns how many of the calls are sends or receives.
func CountPointToPoint(calls []Call) (n int) {
	for i := range calls {
		if calls[i].Kind.PointToPoint() {
			n++
		}
	}
	return n
}

// A BatchChecker checks prepared calls that are issued together. It sorts rather than compares
// all pairs, and keeps its memory for the next calls.
type BatchChecker struct {
	uses         []use
	sends, recvs []int // indexes of calls
}

// A use is a range of memory, and what a call does with it.
type use struct {
	from, to uintptr
	call     int32
	access   access
	onGPU    bool
}

type access uint8

const (
	collectiveRead access = iota
	collectiveWrite
	sendRead
	recvWrite
	countsRead
	accesses
)

// conflicts has, for each access, the set of those that must not overlap with it.
var conflicts = [accesses]uint8{
	collectiveRead:  1 << recvWrite,
	collectiveWrite: 1<<sendRead | 1<<recvWrite | 1<<countsRead,
	sendRead:        1<<collectiveWrite | 1<<recvWrite,
	recvWrite:       1<<accesses - 1,
	countsRead:      1<<collectiveWrite | 1<<recvWrite,
}

// CheckMemory checks two rules:
//
//   - No call writes another's counts, since those are read before any call runs.
//   - A send or a receive shares no memory with another call, unless both only read
//     it, since nothing orders the two.
func (k *BatchChecker) CheckMemory(calls []Call, rank int) error {
	if len(calls) == 2 && exchangeApart(&calls[0], &calls[1]) {
		return nil
	}
	k.uses = k.uses[:0]
	for i := range calls {
		k.addUses(&calls[i], i, rank)
	}
	slices.SortFunc(k.uses, func(a, b use) int { return cmp.Compare(a.from, b.from) })
	var furthest [2][accesses]*use // on the host and on the GPU: of the uses so far, the one that ends last
	for i := range k.uses {
		u := &k.uses[i]
		earlier := &furthest[0]
		if u.onGPU {
			earlier = &furthest[1]
		}
		for _, o := range earlier {
			if o != nil && o.to > u.from && conflicts[u.access]>>o.access&1 != 0 {
				return conflictError(calls, u, o)
			}
		}
		if o := earlier[u.access]; o == nil || u.to > o.to {
			earlier[u.access] = u
		}
	}
	return nil
}

// exchangeApart reports whether two calls are a send and a receive with buffers of their own. That
// is the most common batch, and sorting would cost a short message a quarter of its time.
func exchangeApart(a, b *Call) bool {
	if a.Kind == Recv {
		a, b = b, a
	}
	return a.Kind == Send && b.Kind == Recv && !a.Src.Overlaps(&b.Dst)
}

func (k *BatchChecker) addUses(c *Call, index, rank int) {
	add := func(b *Buf, a access) {
		if b.Len > 0 {
			k.uses = append(k.uses, use{b.Addr(), b.Addr() + uintptr(b.Size()), int32(index), a, b.OnGPU()})
		}
	}
	switch c.Kind {
	case Send:
		add(&c.Src, sendRead)
	case Recv:
		add(&c.Dst, recvWrite)
	default:
		dst, src := c.memory(rank)
		counts, srcCounts := BufOf(c.Counts, elem.Int64), BufOf(c.SrcCounts, elem.Int64)
		add(&dst, collectiveWrite)
		add(&src, collectiveRead)
		add(&counts, countsRead)
		add(&srcCounts, countsRead)
	}
}

func conflictError(calls []Call, a, b *use) error {
	if a.access == countsRead || b.access != countsRead && b.call < a.call {
		a, b = b, a
	}
	first, second := calls[a.call].Signature, calls[b.call].Signature
	if b.access == countsRead {
		return fmt.Errorf("%v writes the counts of %v, which are read when it is issued: finish it first", first, second)
	}
	return fmt.Errorf("%v and %v progress together, and one writes memory that the other uses", first, second)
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

// CheckOwnMessages checks that each message from this rank to itself has both its send and
// its receive among the calls.
func (k *BatchChecker) CheckOwnMessages(calls []Call, rank int) error {
	k.sends, k.recvs = k.sends[:0], k.recvs[:0]
	for i := range calls {
		switch c := &calls[i]; {
		case c.Kind == Send && c.Root == rank:
			k.sends = append(k.sends, i)
		case c.Kind == Recv && c.Root == rank:
			k.recvs = append(k.recvs, i)
		}
	}
	byTag := func(a, b int) int { return cmp.Or(cmp.Compare(calls[a].Tag, calls[b].Tag), cmp.Compare(a, b)) }
	slices.SortFunc(k.sends, byTag)
	slices.SortFunc(k.recvs, byTag)
	for n, i := range k.sends {
		send := &calls[i]
		if n == len(k.recvs) || calls[k.recvs[n]].Tag != send.Tag || calls[k.recvs[n]].MessageDigest() != send.MessageDigest() {
			return fmt.Errorf("%v goes to this rank, and no like recv is issued with it or posted before", send.Signature)
		}
	}
	if len(k.recvs) > len(k.sends) {
		return errors.New("a recv is from this rank, and no send is issued with it or posted before")
	}
	return nil
}
