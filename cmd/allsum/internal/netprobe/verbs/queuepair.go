package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// QueueDepth is how many writes, and how many receives, a queue pair can have in progress.
const QueueDepth = 64

// MinMTU is the smallest path MTU, in bytes. The others are its powers of two, up to 4096.
const MinMTU = 256

// A QueuePair is one end of a reliable connection. After an error it can only be closed.
// It is not safe for concurrent use.
type QueuePair struct {
	port          *Port
	handle, queue uintptr // the queue has the completions of writes and receives

	segment     cSegment
	write       cSendRequest
	completions [16]cCompletion
}

// NewQueuePair returns a queue pair in the partition with this index in the port's table of keys.
func (p *Port) NewQueuePair(pkeyIndex int) (qp *QueuePair, err error) {
	qp = &QueuePair{port: p}
	if qp.queue, err = p.lib.create("ibv_create_cq", p.lib.createCQ, p.context, 2*QueueDepth, 0, 0, 0); err != nil {
		return nil, err
	}
	attr := cInitAttr{
		sendCQ: qp.queue, recvCQ: qp.queue, kind: reliableConnected, signalAll: 1,
		maxSendWR: QueueDepth, maxRecvWR: QueueDepth, maxSendSGE: 1, maxRecvSGE: 1,
	}
	qp.handle, err = p.lib.create("ibv_create_qp", p.lib.createQP, p.domain, uintptr(unsafe.Pointer(&attr)))
	if err == nil {
		err = qp.modify(maskInit, cQueuePairAttr{state: stateInit, port: p.number, pkeyIndex: uint16(pkeyIndex), access: remoteWrite})
	}
	if err != nil {
		qp.Close()
		return nil, err
	}
	return qp, nil
}

func (qp *QueuePair) modify(mask uintptr, attr cQueuePairAttr) error {
	return check("ibv_modify_qp", qp.port.lib.modifyQP.Call(qp.handle, uintptr(unsafe.Pointer(&attr)), mask))
}

// Number returns the number by which the peer addresses the queue pair.
func (qp *QueuePair) Number() uint32 { return at[cQueuePair](qp.handle).number }

// A Path says how a queue pair reaches its peer.
type Path struct {
	Peer         uint32     // the number of its queue pair
	PeerLID      uint16     // on InfiniBand
	PeerGID      netip.Addr // zero if packets need no global route header
	GIDIndex     int        // of this end
	MTU          int        // in bytes
	ServiceLevel int
	TrafficClass int
	Timeout      Timeout
}

// A Timeout is how long a device waits for an acknowledgement: 4.096 µs, doubled so many times.
type Timeout uint8

// retries is the most that every device takes as a limit. To soft-RoCE, 7 means no limit.
const retries = 6

// Total returns after how long a write to a dead peer fails. A device may take four times as long.
func (t Timeout) Total() time.Duration { return (retries + 1) * 4096 * time.Nanosecond << t }

// Connect makes the queue pair ready to receive and to write. On RoCE, that resolves the
// peer's address, and takes a second to fail.
func (qp *QueuePair) Connect(p Path) error {
	attr := cQueuePairAttr{
		state: stateReadyToReceive, pathMTU: uint32(bits.Len(uint(p.MTU / MinMTU))), peer: p.Peer, peerLID: p.PeerLID,
		pathPort: qp.port.number, serviceLevel: uint8(p.ServiceLevel), maxPeerReads: 1, rnrTimer: 12,
	}
	if p.PeerGID.IsValid() {
		attr.global = 1
		attr.peerGID = p.PeerGID.As16()
		attr.gidIndex = uint8(p.GIDIndex)
		attr.hopLimit = 255
		attr.trafficClass = uint8(p.TrafficClass)
	}
	if err := qp.modify(maskReadyToReceive, attr); err != nil {
		return err
	}
	return qp.modify(maskReadyToSend, cQueuePairAttr{
		state: stateReadyToSend, timeout: uint8(p.Timeout), retries: retries, rnrRetries: retries, maxReads: 1,
	})
}

// PostReceive lets the peer make one write with an immediate value.
func (qp *QueuePair) PostReceive() error {
	var request cReceiveRequest
	var refused uintptr
	post := dl.Func(at[cContext](qp.port.context).postRecv)
	return check("ibv_post_recv", post.Call(qp.handle, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&refused))))
}

// PostWrite starts to write the first bytes of a region to the peer. An immediate value
// other than 0 goes with them, and gives the peer a completion too.
func (qp *QueuePair) PostWrite(to Remote, from *Region, length int, immediate uint32) error {
	qp.segment = cSegment{addr: uint64(from.start()), length: uint32(length), lkey: at[cRegion](from.handle).lkey}
	qp.write = cSendRequest{segments: &qp.segment, count: 1, opcode: opWrite, remoteAddr: to.Addr, rkey: to.Key}
	if immediate != 0 {
		qp.write.opcode = opWriteImmediate
		qp.write.immediate = immediate
	}
	var refused uintptr
	post := dl.Func(at[cContext](qp.port.context).postSend)
	return check("ibv_post_send", post.Call(qp.handle, uintptr(unsafe.Pointer(&qp.write)), uintptr(unsafe.Pointer(&refused))))
}

// Poll returns how many writes the peer has acknowledged since the last call, and the
// immediate values that have arrived from it. It does not wait.
func (qp *QueuePair) Poll() (written int, arrived []uint32, err error) {
	poll := dl.Func(at[cContext](qp.port.context).pollCQ)
	for {
		count := int32(poll.Call(qp.queue, uintptr(len(qp.completions)), uintptr(unsafe.Pointer(&qp.completions))))
		if count < 0 {
			return written, arrived, errors.New("ibv_poll_cq failed")
		}
		for _, c := range qp.completions[:count] {
			switch {
			case c.status != 0:
				return written, arrived, qp.completionError(c)
			case c.opcode == opReceiveImmediate:
				arrived = append(arrived, c.immediate)
			default:
				written++
			}
		}
		if int(count) < len(qp.completions) {
			return written, arrived, nil
		}
	}
}

func (qp *QueuePair) completionError(c cCompletion) error {
	name := dl.String(qp.port.lib.wcStatus.Call(uintptr(c.status)))
	if c.vendorError != 0 {
		return fmt.Errorf("status %d, %s, vendor error %d", c.status, name, c.vendorError)
	}
	return fmt.Errorf("status %d, %s", c.status, name)
}

// Close destroys the queue pair. Writes that are in progress are dropped.
func (qp *QueuePair) Close() {
	if qp.handle != 0 {
		qp.port.lib.destroyQP.Call(qp.handle)
	}
	qp.port.lib.destroyCQ.Call(qp.queue)
}
