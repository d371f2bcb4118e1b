// Package cpu is the backend for host memory: shared memory within a host, TCP
// between hosts. It runs the schedules of package schedule on the caller's goroutine.
//
// A collective goes from collective.go to executor.go, which pipelines its segments,
// and on to message.go and socket.go, which move single messages. None of these waits:
// the progress loop in wait.go polls them all. A short call within a host takes the fast path
// in short.go instead of the executor. Sends and receives are in package p2p.
package cpu

import (
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/p2p"
	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Config describes one rank and its group.
type Config struct {
	Rank    int
	Group   uint64 // distinguishes this group's connections from those of other groups
	Members []int  // each rank's number in the job
	Hosts   []int  // each rank's host, numbered from 0

	// Sharing has a number for each rank, which is equal for ranks that share memory.
	// The numbers count from 0, in order of first appearance. If this rank has
	// local peers, they have reserved Region in Heap, of shm.RegionSize bytes.
	Sharing []int
	Heap    shm.Heap
	Region  uint64

	// Mesh reaches the other ranks. If it is nil, all are in a shm.GoHeap, and
	// waits use only what testing/synctest allows.
	Mesh *mesh.Endpoint
	// Oversubscribed, equal on all ranks, says that they outnumber the cores of their one host.
	Oversubscribed bool
	// Goroutines says that some other ranks are goroutines of this process.
	Goroutines bool

	// These are as in p2p.Config.
	Job     p2p.Job
	MayExit bool
}

func (c *Config) placement() schedule.Placement {
	switch {
	case c.Oversubscribed:
		return schedule.Oversubscribed
	case slices.Max(c.Hosts) == 0:
		return schedule.OneMachine
	}
	return schedule.Anywhere
}

// CountCores returns the number of cores in the union of some results of Cores.
func CountCores(sets [][]byte) (n int) {
	var union []byte
	for _, set := range sets {
		union = append(union, make([]byte, max(0, len(set)-len(union)))...)
		for i, b := range set {
			n += bits.OnesCount8(b &^ union[i])
			union[i] |= b
		}
	}
	return n
}

// A Backend implements coll.Backend.
type Backend struct {
	Config
	// Messages has the group's sends and receives. Unlike the Backend, it is safe from any goroutine.
	Messages *p2p.Endpoint

	topology        *schedule.Topology
	shm             *shm.Endpoint // nil if this rank has no local peers
	tcp, messageTCP *tcp.Endpoint // for collectives, and for Messages
	peers           []*peer       // by rank; nil until needed
	localRanks      []int         // this rank and its local peers, ascending
	hostSizes       []int         // how many ranks each host has
	closed          bool

	// These are about the Run in progress.
	watchdog  coll.Watchdog
	transfers p2p.Handle // its sends and receives
	waiter    spin.Waiter
	rounds    uint // counts up, for what is done only now and then

	executor
	sharedGPU
}

// A peer holds the links to one other rank.
type peer struct {
	shm        *shm.Peer               // nil unless it shares memory with this rank
	sockets    [maxStripes]*tcp.Socket // for collectives; nil until needed
	stripes    int                     // how many of them a message may use
	unconsumed bool                    // it is in the executor's list of that name
}

// New returns the backend of one rank.
func New(cfg Config) (b *Backend, err error) {
	b = &Backend{
		Config:     cfg,
		topology:   schedule.NewTopology(cfg.Rank, cfg.Sharing, cfg.placement()),
		tcp:        tcp.New(cfg.Mesh),
		peers:      make([]*peer, len(cfg.Members)),
		hostSizes:  make([]int, slices.Max(cfg.Hosts)+1),
		messageTCP: tcp.New(cfg.Mesh),
		waiter: spin.NewWaiter(spin.Config{
			Ranks: len(cfg.Members), Oversubscribed: cfg.Oversubscribed, Goroutines: cfg.Goroutines, SleepOnly: cfg.Mesh == nil,
		}),
	}
	for _, host := range cfg.Hosts {
		b.hostSizes[host]++
	}
	b.localRanks = b.topology.LocalRanks(cfg.Rank)
	if len(b.localRanks) > 1 {
		if b.shm, err = shm.Open(cfg.Heap, cfg.Region, slices.Index(b.localRanks, cfg.Rank), len(b.localRanks)); err != nil {
			return nil, err
		}
	}
	b.Messages = b.newMessages()
	return b, nil
}

func (b *Backend) newMessages() *p2p.Endpoint {
	cfg := p2p.Config{
		Rank: b.Rank, Size: len(b.Members), Job: b.Job, Wait: b.waiter.Config,
		TCP: b.messageTCP, MayExit: b.MayExit,
	}
	if b.shm != nil {
		cfg.Shm = b.shm.Pipes()
	}
	cfg.Connect = func(rank int) p2p.Pipe {
		if member, ok := slices.BinarySearch(b.localRanks, rank); ok {
			return cfg.Shm.To(member)
		}
		return cfg.TCP.Pipe(b.route(rank, mesh.PointToPoint), cfg.Size)
	}
	return p2p.New(cfg)
}

// peer returns the links to a rank. They are made on first need, since a rank of a
// large group talks to few others.
func (b *Backend) peer(rank int) *peer {
	if p := b.peers[rank]; p != nil {
		return p
	}
	return b.newPeer(rank)
}

func (b *Backend) newPeer(rank int) *peer {
	p := &peer{stripes: 1}
	// Loopback needs only one stripe, and hosts with several ranks have several connections anyway.
	if here, there := b.Hosts[b.Rank], b.Hosts[rank]; here != there {
		ranks := min(b.hostSizes[here], b.hostSizes[there])
		p.stripes = (maxStripes + ranks - 1) / ranks
	}
	if member, ok := slices.BinarySearch(b.localRanks, rank); ok && b.shm != nil {
		p.shm = b.shm.Peer(member)
	}
	b.peers[rank] = p
	return p
}

// Run implements coll.Backend. For a call on a GPU it only compares signatures,
// unless it has a mover.
func (b *Backend) Run(w coll.Watchdog, calls []coll.Call) error {
	b.watchdog = w
	var err error
	if len(calls) == 1 && !calls[0].Kind.PointToPoint() {
		err = b.collective(&calls[0])
	} else {
		err = b.run(calls)
	}
	if err == nil || b.shm == nil {
		return err
	}
	b.shm.Fail()
	return preferVerdict(w, err)
}

// preferVerdict replaces errSenderFailed by the verdict on why the sender failed, if that
// comes soon. If this rank reported its error at once, that could be judged before the cause.
func preferVerdict(w coll.Watchdog, err error) error {
	const pause, timeout = time.Millisecond, 2 * time.Second
	for waited := time.Duration(0); errors.Is(err, errSenderFailed) && waited < timeout; waited += pause {
		if verdict := w.Err(); verdict != nil {
			return verdict
		}
		time.Sleep(pause)
	}
	return err
}

func (b *Backend) run(calls []coll.Call) (err error) {
	switch coll.CountPointToPoint(calls) {
	case 0:
	case len(calls):
		return b.Messages.Run(b.watchdog, calls)
	default:
		if b.transfers, err = b.Messages.Start(b.watchdog, calls); err != nil {
			return err
		}
	}
	first := true
	for i := range calls {
		c := &calls[i]
		if c.Kind.PointToPoint() {
			continue
		}
		if !first {
			b.watchdog.Next(c.Digest)
		}
		first = false
		if err := b.collective(c); err != nil {
			return err
		}
	}
	if b.transfers.Pending() {
		err = b.transfers.Wait(b.watchdog)
		b.transfers = p2p.Handle{}
	}
	return err
}

// Transports implements coll.Backend.
func (b *Backend) Transports() []string {
	var names []string
	if b.shm != nil { // it has been used, since a group's first call is a barrier
		names = append(names, "shm")
	}
	if b.tcp.Used() || b.messageTCP.Used() {
		names = append(names, "tcp")
	}
	return names
}

// Close implements coll.Backend.
func (b *Backend) Close(w coll.Watchdog) error {
	b.watchdog = w
	err := b.Messages.Close(w)
	if err == nil {
		err = b.progressUntil(func() (done, moved bool, err error) { return b.tcp.Flushed(), false, nil })
	}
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
	b.Messages.Abort()
	b.tcp.Close()
	if b.shm != nil {
		_ = b.shm.Close() // it fails only on memory that is not mapped
	}
	b.executor = executor{}
}

func (b *Backend) route(rank int, channel mesh.Channel) mesh.Route {
	return mesh.Route{Peer: b.Members[rank], Channel: channel, Group: b.Group}
}
