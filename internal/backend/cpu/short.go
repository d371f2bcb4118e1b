package cpu

import (
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// This file is the fast path for short calls within a host. Their time is mostly that of the
// bookkeeping, and the executor's cursors would double it. So they run straight through, and
// wait for each message in turn. That cannot deadlock: all of a call's messages fit in the ring, so a send
// waits only for peers to consume earlier ones.

const (
	maxShortBytes  = shm.RingSize / 4 // that a rank sends in all
	maxShortInputs = 16               // of a reduction
)

// isShort reports whether runShort can run a schedule.
func (b *Backend) isShort(s *schedule.Schedule) bool {
	if len(b.localRanks) < len(b.peers) || len(b.peers) > maxShortInputs || s.Tmp > 0 {
		return false
	}
	if slices.ContainsFunc(s.Ops, func(op schedule.Op) bool { return op.Code == schedule.CopyBlocks }) {
		return false
	}
	bytes := 0
	for _, send := range s.Sends {
		if !send.SameSpan {
			bytes += send.Len
		}
	}
	return bytes <= maxShortBytes
}

// at returns the start of a span in a call's buffers, or nil if it is empty.
func at(c *coll.Call, span *schedule.Span) unsafe.Pointer {
	switch {
	case span.Len == 0:
		return nil
	case span.Area == schedule.Src:
		return unsafe.Add(c.Src.Ptr, span.Off)
	}
	return unsafe.Add(c.Dst.Ptr, span.Off)
}

// runShort runs b.call, whose schedule isShort.
func (b *Backend) runShort(s *schedule.Schedule) error {
	c := b.call
	var inputs [maxShortInputs]unsafe.Pointer
	var send, op int
	for _, end := range s.Starts[1:] {
		for ; send < end.Send; send++ {
			message := &s.Sends[send]
			body := unsafe.Slice((*byte)(at(c, &message.Span)), message.Len)
			if !b.peers[message.To].shm.SendInline(c.Digest^message.Count, body) {
				if err := b.sendOrWait(message, body); err != nil {
					return err
				}
			}
		}
		firstInput := op
		for ; op < end.Op; op++ {
			switch o := &s.Ops[op]; o.Code {
			case schedule.LocalInput:
				inputs[o.Input] = at(c, &o.Span)
			case schedule.RecvInput, schedule.Recv:
				from := b.peers[o.From].shm
				body := from.Expect(c.Digest^o.Count, o.Len, !b.waiter.Contended())
				if body == nil {
					var err error
					if body, err = b.awaitMessage(from, o); err != nil {
						return err
					}
				}
				if o.Code == schedule.RecvInput {
					inputs[o.Input] = body
				} else if !b.copyMessage(from, at(c, &o.Span), body, o.Len) {
					return withPeer(o.From, errSenderFailed)
				}
			case schedule.Reduce:
				if o.Len > 0 {
					b.reduction(o).Run(at(c, &o.Span), inputs[:o.Input], o.Len>>o.Out.Shift())
				}
				for ; firstInput < op; firstInput++ {
					if in := &s.Ops[firstInput]; in.Code == schedule.RecvInput && !b.peers[in.From].shm.Release() {
						return withPeer(in.From, errSenderFailed)
					}
				}
			case schedule.Copy:
				elem.Copy(at(c, &o.Span), unsafe.Add(c.Src.Ptr, o.SrcOff), o.Len, false)
			case schedule.WaitSends: // they have left
			}
		}
	}
	if len(b.unconsumed) == 0 {
		return nil
	}
	return b.waitUntil(b.tryFinish)
}

func (b *Backend) sendOrWait(s *schedule.Send, body []byte) error {
	if b.sendLocal(s, body) {
		return nil
	}
	return b.waitUntil(func() bool { return b.sendLocal(s, body) })
}

// awaitMessage waits for the message that op expects from a local peer, checks it, and returns its body.
func (b *Backend) awaitMessage(from *shm.Peer, op *schedule.Op) (unsafe.Pointer, error) {
	if !from.Ready() {
		if err := b.waitUntil(from.Ready); err != nil {
			return nil, err
		}
	}
	body, _, err := b.peek(from, op)
	return body, withPeer(op.From, err)
}
