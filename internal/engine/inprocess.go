package engine

import (
	"context"
	"net"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An InProcessJob connects ranks within one process, by channels and Go memory. No
// socket is opened and nothing spins, so they also work under testing/synctest.
type InProcessJob struct {
	heap      *shm.GoHeap
	endpoints []inProcessEndpoint // by rank

	nextOnce sync.Once
	nextJob  *InProcessJob // that of the survivors, after Shrink
}

// NewInProcessJob returns a job for so many ranks. Each gives it to [Join], in [Options].
func NewInProcessJob(size int) *InProcessJob { return newInProcessJob(shm.NewGoHeap(), size) }

func newInProcessJob(heap *shm.GoHeap, size int) *InProcessJob {
	p := &InProcessJob{heap: heap, endpoints: make([]inProcessEndpoint, size)}
	for rank := range p.endpoints {
		p.endpoints[rank] = inProcessEndpoint{p, rank, make(chan mesh.Incoming), make(chan struct{})}
	}
	return p
}

// next returns the job of the survivors, who have agreed on its size.
func (p *InProcessJob) next(size int) *InProcessJob {
	p.nextOnce.Do(func() { p.nextJob = newInProcessJob(p.heap, size) })
	return p.nextJob
}

// meetInProcess needs no rendezvous, since it knows all ranks already.
func (j *job) meetInProcess(p *InProcessJob) (*rendezvous.Job, monitor.Network) {
	j.heap = p.heap
	host := &rendezvous.HostInfo{Host: p.heap.ID(), Shm: true}
	ranks := make([]rendezvous.RankInfo, j.Size)
	for rank := range ranks {
		ranks[rank] = rendezvous.RankInfo{HostInfo: host, LocalRank: rank}
	}
	return &rendezvous.Job{Ranks: ranks}, j.openInProcess(p)
}

func (j *job) openInProcess(p *InProcessJob) monitor.Network {
	endpoint := &p.endpoints[j.Rank]
	j.onClose(func() { close(endpoint.closed) })
	return endpoint
}

// An inProcessEndpoint implements monitor.Network for one rank.
type inProcessEndpoint struct {
	job      *InProcessJob
	rank     int
	accepted chan mesh.Incoming
	closed   chan struct{}
}

func (e *inProcessEndpoint) DialControl(ctx context.Context, rank int) (net.Conn, error) {
	peer := &e.job.endpoints[rank]
	near, far := net.Pipe()
	select {
	case peer.accepted <- mesh.Incoming{Peer: e.rank, Conn: far}:
		return near, nil
	case <-peer.closed:
		return nil, mesh.ErrGone
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *inProcessEndpoint) Accepted() <-chan mesh.Incoming { return e.accepted }
