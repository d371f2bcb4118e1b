package verbs

import (
	"structs"
	"unsafe"
)

// These are the structs of infiniband/verbs.h, as far as this package uses them. A tag gives
// C's name of a field. A test compares them with the header, for amd64 and for arm64.

// at returns the struct at an address in C's memory, which Go never moves.
func at[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

// The library allocates the next three, so their ends are left out.

type cContext struct {
	_        structs.HostLayout
	_        [12]uintptr
	pollCQ   uintptr `c:"ops.poll_cq"`
	_        [13]uintptr
	postSend uintptr `c:"ops.post_send"`
	postRecv uintptr `c:"ops.post_recv"`
}

type cRegion struct {
	_    structs.HostLayout
	_    [36]byte
	lkey uint32 `c:"lkey"`
	rkey uint32 `c:"rkey"`
}

type cQueuePair struct {
	_      structs.HostLayout
	_      [52]byte
	number uint32 `c:"qp_num"`
}

type cPortAttr struct {
	_         structs.HostLayout
	_         [8]byte
	activeMTU uint32 `c:"active_mtu"`
	_         [22]byte
	lid       uint16 `c:"lid"`
	_         [11]byte
	flags     uint8    `c:"flags"`
	_         [80]byte // the struct grows from version to version
}

type cInitAttr struct {
	_          structs.HostLayout
	_          uintptr
	sendCQ     uintptr `c:"send_cq"`
	recvCQ     uintptr `c:"recv_cq"`
	_          uintptr
	maxSendWR  uint32 `c:"cap.max_send_wr"`
	maxRecvWR  uint32 `c:"cap.max_recv_wr"`
	maxSendSGE uint32 `c:"cap.max_send_sge"`
	maxRecvSGE uint32 `c:"cap.max_recv_sge"`
	_          uint32
	kind       uint32 `c:"qp_type"`
	signalAll  uint32 `c:"sq_sig_all"`
}

type cQueuePairAttr struct {
	_            structs.HostLayout
	state        uint32 `c:"qp_state"`
	_            uint32
	pathMTU      uint32 `c:"path_mtu"`
	_            [16]byte
	peer         uint32 `c:"dest_qp_num"`
	access       uint32 `c:"qp_access_flags"`
	_            [20]byte
	peerGID      [16]byte `c:"ah_attr.grh.dgid"`
	_            uint32
	gidIndex     uint8 `c:"ah_attr.grh.sgid_index"`
	hopLimit     uint8 `c:"ah_attr.grh.hop_limit"`
	trafficClass uint8 `c:"ah_attr.grh.traffic_class"`
	_            uint8
	peerLID      uint16 `c:"ah_attr.dlid"`
	serviceLevel uint8  `c:"ah_attr.sl"`
	_            [2]byte
	global       uint8 `c:"ah_attr.is_global"`
	pathPort     uint8 `c:"ah_attr.port_num"`
	_            [33]byte
	pkeyIndex    uint16 `c:"pkey_index"`
	_            [4]byte
	maxReads     uint8 `c:"max_rd_atomic"`
	maxPeerReads uint8 `c:"max_dest_rd_atomic"`
	rnrTimer     uint8 `c:"min_rnr_timer"`
	port         uint8 `c:"port_num"`
	timeout      uint8 `c:"timeout"`
	retries      uint8 `c:"retry_cnt"`
	rnrRetries   uint8 `c:"rnr_retry"`
	_            [11]byte
}

type cSegment struct {
	_      structs.HostLayout
	addr   uint64 `c:"addr"`
	length uint32 `c:"length"`
	lkey   uint32 `c:"lkey"`
}

type cSendRequest struct {
	_          structs.HostLayout
	_          [16]byte
	segments   *cSegment `c:"sg_list"`
	count      uint32    `c:"num_sge"`
	opcode     uint32    `c:"opcode"`
	_          uint32
	immediate  uint32 `c:"imm_data"`
	remoteAddr uint64 `c:"wr.rdma.remote_addr"`
	rkey       uint32 `c:"wr.rdma.rkey"`
	_          [76]byte
}

// A cReceiveRequest needs no buffer, since it only takes the immediate value of a write.
type cReceiveRequest struct {
	_ structs.HostLayout
	_ [4]uint64
}

type cCompletion struct {
	_           structs.HostLayout
	_           uint64
	status      uint32 `c:"status"`
	opcode      uint32 `c:"opcode"`
	vendorError uint32 `c:"vendor_err"`
	_           uint32
	immediate   uint32 `c:"imm_data"`
	_           [20]byte
}

// The header's constants.
const (
	reliableConnected  = 2
	localWrite         = 1
	remoteWrite        = 2
	grhRequired        = 1
	opWrite            = 0
	opWriteImmediate   = 1
	opReceiveImmediate = 129

	stateInit, maskInit                     = 1, 0x39
	stateReadyToReceive, maskReadyToReceive = 2, 0x129181
	stateReadyToSend, maskReadyToSend       = 3, 0x12e01
)
