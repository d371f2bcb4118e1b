// Package cpu is the backend for host memory: shared memory within a host, TCP
// between hosts. It runs the schedules of package plan on the caller's goroutine.
package cpu

import (
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Config describes one rank's place in a group.
type Config struct {
	Rank    int
	Group   uint64 // tells this group's connections from others'
	Members []int  // each rank's number in the job
	Hosts   []int  // each rank's host, numbered from 0

	// Sharing is equal for ranks that share memory, and numbered from 0 in
	// order of first appearance. If this rank shares with others, they have
	// reserved Region in Heap, of shm.RegionSize bytes.
	Sharing []int
	Heap    shm.Heap
	Region  uint64

	// Mesh reaches the other ranks. If it is nil, all are in a shm.GoHeap, and
	// waits use only what testing/synctest allows.
	Mesh *mesh.Endpoint
	// Oversubscribed, equal on all ranks, says that they outnumber the cores of their one host.
	Oversubscribed bool
	// Goroutines says that some other ranks are in this process.
	Goroutines bool
}

// A Backend implements coll.Backend.
type Backend struct {
	Config
	topology *schedule.Topology
	port     *shm.Port // nil if this rank shares memory with none
	net      *tcp.Net
	peers    []*peer // by rank; nil until needed
	mates    []int   // the ranks that share memory with this one, itself among them
	ranksOn  []int   // by host
	closed   bool

	executor
	pairs
	waiter
	moving
}

// A peer is what leads to one other rank.
type peer struct {
	shm     *shm.Peer               // nil on another host
	sockets [maxStripes]*tcp.Socket // for collectives; nil until needed
	stripes int                     // how many of them a message may use
	pair    *pair                   // for sends and receives; nil until needed
	owes    bool                    // it is among the executor's borrowers
}

// New returns the backend of one rank.
func New(cfg Config) (*Backend, error) {
	b := &Backend{
		Config:   cfg,
		topology: schedule.NewTopology(cfg.Rank, cfg.Sharing, cfg.Oversubscribed),
		net:      tcp.New(cfg.Mesh),
		peers:    make([]*peer, len(cfg.Members)),
		ranksOn:  make([]int, slices.Max(cfg.Hosts)+1),
		waiter:   waiter{epoch: time.Now()},
	}
	b.yieldFor, b.longestNap = pace(&cfg)
	for _, host := range cfg.Hosts {
		b.ranksOn[host]++
	}
	if b.mates = b.topology.Mates(cfg.Rank); len(b.mates) == 1 {
		return b, nil
	}
	var err error
	if b.port, err = shm.Open(cfg.Heap, cfg.Region, slices.Index(b.mates, cfg.Rank), len(b.mates)); err != nil {
		b.net.Close()
		return nil, err
	}
	return b, nil
}

// peer returns what leads to a rank. It is made on first need, since a rank of a
// large group deals with few others.
func (b *Backend) peer(rank int) *peer {
	if p := b.peers[rank]; p != nil {
		return p
	}
	return b.newPeer(rank)
}

func (b *Backend) newPeer(rank int) *peer {
	p := &peer{stripes: stripeLimit(b.Hosts, b.ranksOn, b.Rank, rank)}
	if member, ok := slices.BinarySearch(b.mates, rank); ok && b.port != nil {
		p.shm = b.port.Peer(member)
	}
	b.peers[rank] = p
	return p
}

// Run implements coll.Backend. For a call on a GPU it only compares signatures,
// unless it has a mover.
func (b *Backend) Run(w coll.Watchdog, calls []coll.Call) error {
	b.watch = w
	err := b.run(calls)
	if err == nil || b.port == nil {
		return err
	}
	b.port.Fail()
	return cause(w, err)
}

// cause waits, after a loan was recalled, for the verdict on why the lender
// failed. A complaint from here could be judged before the lender has made its own.
func cause(w coll.Watchdog, err error) error {
	const pause, patience = time.Millisecond, 2 * time.Second
	for waited := time.Duration(0); errors.Is(err, errRecalled) && waited < patience; waited += pause {
		if verdict := w.Err(); verdict != nil {
			return verdict
		}
		time.Sleep(pause)
	}
	return err
}

func (b *Backend) run(calls []coll.Call) error {
	b.beginPairs(calls)
	first := true
	for i := range calls {
		c := &calls[i]
		if c.Kind.PointToPoint() {
			continue
		}
		if !first {
			b.watch.Next(c.Digest)
		}
		first = false
		if err := b.collective(c); err != nil {
			return err
		}
	}
	if len(b.transfers) == 0 {
		return nil
	}
	return b.until(func() (done, moved bool, err error) { return len(b.transfers) == 0, false, nil })
}

// Transports implements coll.Backend.
func (b *Backend) Transports() []string {
	var names []string
	if b.port != nil { // a group's first call is a barrier
		names = append(names, "shm")
	}
	if b.net.Used() {
		names = append(names, "tcp")
	}
	return names
}

// Close implements coll.Backend.
func (b *Backend) Close(w coll.Watchdog) error {
	b.watch = w
	b.awaitAcks()
	err := b.until(func() (done, moved bool, err error) { return len(b.transfers) == 0 && b.net.Flushed(), false, nil })
	if err == nil {
		b.Abort()
	}
	return err
}

// Abort implements coll.Backend.
func (b *Backend) Abort() {
	if b.closed {
		return
	}
	b.closed = true
	b.net.Close()
	if b.port != nil {
		_ = b.port.Close() // it fails only on memory that is not mapped
	}
	b.executor, b.pairs = executor{}, pairs{}
}

func (b *Backend) route(rank int, lane mesh.Channel) mesh.Route {
	return mesh.Route{Peer: b.Members[rank], Channel: lane, Group: b.Group}
}
