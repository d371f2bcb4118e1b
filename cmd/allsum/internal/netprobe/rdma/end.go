package rdma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

// An end's region has what it sends, and then its inbox: room for a long write and for a short one.
const (
	inboxOffset = LongBytes
	regionBytes = inboxOffset + LongBytes + ShortBytes
)

// An end is one queue pair of a trial, with its memory.
type end struct {
	name     PortName
	port     *verbs.Port
	settings Settings
	roce     bool
	gidIndex int

	region    *verbs.Region
	qp        *verbs.QueuePair
	own, peer Address
	timeout   verbs.Timeout
	arrived   []uint32 // the immediate values from the peer
}

func (e *end) do(r Request, own EndRequest) (response EndResponse) {
	var err error
	switch r.Step {
	case Create:
		err = e.create(own.ID)
		response.Address = e.own
	case Connect:
		e.peer = own.Peer
		e.timeout = r.Timeout
		err = e.qp.Connect(e.path())
	case WriteShort:
		err = e.write(e.shortInbox(), ShortBytes)
	case WriteLong:
		err = e.write(e.peer.Inbox, LongBytes)
	case Verify:
		err = e.verify()
	case Measure:
		response.Sample, err = e.measure(r.Duration)
	}
	if err != nil {
		response.Error = err.Error()
	}
	return response
}

// fill writes the bytes that the end with this id sends.
func fill(data []byte, id uint32) {
	var seed [32]byte
	binary.LittleEndian.PutUint32(seed[:], id)
	_, _ = rand.NewChaCha8(seed).Read(data) // it never fails
}

func (e *end) create(id uint32) (err error) {
	if e.region, err = e.port.Register(regionBytes); err != nil {
		return err
	}
	if e.qp, err = e.port.NewQueuePair(e.settings.PKeyIndex); err != nil {
		return err
	}
	if !e.roce && foreignLID(e.port.GID(e.settings.RoutableGID)) != 0 {
		e.gidIndex = e.settings.RoutableGID
	}
	fill(e.region.Bytes[:LongBytes], id)
	e.own = Address{ID: id, Number: e.qp.Number(), LID: e.port.LID, GID: e.port.GID(e.gidIndex), MTU: e.port.MTU, Inbox: e.region.Remote(inboxOffset)}
	return errors.Join(e.qp.PostReceive(), e.qp.PostReceive())
}

// On InfiniBand, a GID holds its subnet's number, and may hold a LID that is valid in other subnets.
func foreignLID(gid netip.Addr) uint16 { return binary.BigEndian.Uint16(gid.AsSlice()[4:]) }
func subnet(gid netip.Addr) uint16     { return binary.BigEndian.Uint16(gid.AsSlice()[6:]) }

// path addresses the peer as NCCL does.
func (e *end) path() verbs.Path {
	p := verbs.Path{Peer: e.peer.Number, GIDIndex: e.gidIndex, MTU: e.peer.MTU, ServiceLevel: e.settings.ServiceLevel, Timeout: e.timeout}
	if e.roce {
		p.PeerGID = e.peer.GID
		p.TrafficClass = e.settings.TrafficClass
		return p
	}
	p.PeerLID = e.peer.LID
	routed := subnet(e.peer.GID) != subnet(e.own.GID)
	if routed || e.port.GRHRequired {
		p.PeerGID = e.peer.GID
	}
	if routed && foreignLID(e.peer.GID) != 0 {
		p.PeerLID = foreignLID(e.peer.GID)
	}
	return p
}

func (e *end) shortInbox() verbs.Remote {
	return verbs.Remote{Addr: e.peer.Inbox.Addr + LongBytes, Key: e.peer.Inbox.Key}
}

// write makes one write, with the end's id as its immediate value, and waits for the acknowledgement.
func (e *end) write(to verbs.Remote, length int) error {
	if err := e.qp.PostWrite(to, e.region, length, e.own.ID); err != nil {
		return err
	}
	return e.await(sleep, func(written int) bool { return written > 0 })
}

func sleep() { time.Sleep(time.Millisecond) }

// await polls, with pauses, until done accepts the number of writes that have been acknowledged.
func (e *end) await(pause func(), done func(written int) bool) error {
	limit := maxWait(e.timeout)
	for began := time.Now(); ; pause() {
		late := time.Since(began) > limit // before the poll, in case this process is starved
		written, arrived, err := e.qp.Poll()
		e.arrived = append(e.arrived, arrived...)
		switch {
		case err != nil || done(written):
			return err
		case late:
			return fmt.Errorf("no completion in %.0f s", limit.Seconds())
		}
	}
}

// maxWait is how long an agent waits for a completion. The device should have given up before.
func maxWait(t verbs.Timeout) time.Duration { return 4*t.Total() + 2*time.Second }

func (e *end) verify() error {
	if err := e.await(sleep, func(int) bool { return len(e.arrived) >= 2 }); err != nil {
		return fmt.Errorf("the writes were acknowledged, and did not arrive: %w", err)
	}
	if !slices.Equal(e.arrived, []uint32{e.peer.ID, e.peer.ID}) {
		return fmt.Errorf("the immediate values are %d, expected %d twice", e.arrived, e.peer.ID)
	}
	want := make([]byte, LongBytes, LongBytes+ShortBytes)
	fill(want, e.peer.ID)
	want = append(want, want[:ShortBytes]...)
	got := e.region.Bytes[inboxOffset:]
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("byte %d is %#02x, expected %#02x", i%LongBytes, got[i], want[i])
}

func (e *end) close() {
	if e.qp != nil {
		e.qp.Close()
	}
	if e.region != nil {
		e.region.Close()
	}
}
