package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Join runs on a goroutine, while Python's thread serves its calls of the store in a loop.
// So Go never calls into Python, and never needs the GIL.

type joinSettings struct {
	Rank, Size int
	Global     globalRanks
	OneHost    bool
	Timeout    time.Duration
	GPU        bool // open this process's first GPU, for the groups that share it
	// Variables are the process's own. Go copies them only once, when the library is loaded.
	Variables map[string]string
	// Other hosts first try this one at an address of Interfaces, or else at the one that reaches StoreHost.
	Interfaces string
	StoreHost  string
}

// A joinStep has one of Store and Joined.
type joinStep struct {
	Store  *storeCall `json:"store,omitempty"`
	Joined *joined    `json:"joined,omitempty"`
}

type storeCall struct {
	Method string `json:"method"` // set, append or get
	Key    string `json:"key"`
	Value  []byte `json:"value"`

	answer chan storeAnswer
}

// A storeAnswer is the result of the last storeCall.
type storeAnswer struct {
	Value  []byte
	Error  string
	Cancel string // why Python wants the join to end, if it does
}

type joined struct {
	Group   groupInfo `json:"group"`
	Warning string    `json:"warning"`
	// Port is where this rank listens, and Peers has all addresses at which it may dial others.
	// A forked child closes the sockets that have one of them.
	Port  uint16           `json:"port"`
	Peers []netip.AddrPort `json:"peers"`
	// Key lets an observer ask this rank for its status.
	Key auth.Key `json:"key"`
}

// A joining is a Join in progress. It implements rendezvous.Store.
type joining struct {
	cancel context.CancelCauseFunc
	calls  chan *storeCall
	served *storeCall // by Python, now
	result chan Reply
}

// jobID is what allsum status calls the job. PyTorch's own prefix keeps the keys of two jobs apart.
const jobID = "pytorch"

// beginJoin returns the handle for continueJoin.
func beginJoin(s joinSettings) Reply {
	settings, err := env.ReadSettings(func(name string) string { return s.Variables[name] })
	if err != nil {
		return fail(fmt.Errorf("%w: %w", coll.ErrConfig, err))
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	j := &joining{cancel: cancel, calls: make(chan *storeCall), result: make(chan Reply, 1)}
	cfg := engine.Config{
		Rank: s.Rank, Size: s.Size, Store: j, JobID: jobID, Timeout: s.Timeout,
		Token: settings.Token, Interface: settings.Interface, FirstPort: settings.FirstPort, LastPort: settings.LastPort,
		Transport: settings.Transport, Silence: settings.Silence,
	}
	if s.Global != nil {
		cfg.JobID += "; " + s.Global.explanation()
	}
	if s.OneHost {
		cfg.LocalRank, cfg.LocalSize = s.Rank, s.Size
	}
	go func() {
		defer cancel(nil)
		j.result <- join(ctx, cfg, s)
	}()
	return Reply{Number: joins.add(j)}
}

func join(ctx context.Context, cfg engine.Config, s joinSettings) Reply {
	var result joined
	options := engine.Options{MayExit: true, LazyStart: true, Arrivals: true, OnRendezvous: func(met *rendezvous.Job) {
		result.Key, result.Port = met.Key, met.Ranks[s.Rank].Port
		result.Peers = addresses(met.Ranks)
	}}
	options.Preferred, result.Warning = preferredAddr(ctx, s)
	var err error
	if s.GPU {
		if cfg.Device, err = gpubackend.AwaitDriver(ctx, gpubackend.DriverTimeout, openGPU); err != nil {
			return fail(err)
		}
	}
	g, err := engine.Join(ctx, cfg, options)
	if err != nil {
		return s.Global.fail(err)
	}
	result.Group = (&job{joined: g, global: s.Global}).addGroup(g)
	return reply(joinStep{Joined: &result})
}

func addresses(ranks []rendezvous.RankInfo) (all []netip.AddrPort) {
	for _, r := range ranks {
		all = append(all, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), r.Port))
		for _, addr := range r.Addrs {
			all = append(all, netip.AddrPortFrom(addr, r.Port))
		}
	}
	return all
}

// preferredAddr returns the zero Addr if it knows none.
func preferredAddr(ctx context.Context, s joinSettings) (addr netip.Addr, warning string) {
	if s.Interfaces != "" {
		addrs, err := mesh.LocalAddrs("=" + s.Interfaces)
		if err == nil {
			return mesh.OrderAddrs(addrs)[0], ""
		}
		warning = fmt.Sprintf("no interface named %q is up with an address", s.Interfaces)
	}
	if s.StoreHost == "" || s.OneHost {
		return addr, warning
	}
	// To dial UDP sends nothing, and only chooses a route.
	conn, err := new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(s.StoreHost, "1"))
	if err != nil {
		return addr, warning
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), warning
}

// continueJoin returns the next joinStep. After an interrupt, Python goes on with a Cancel.
func continueJoin(r *Request, answer storeAnswer) Reply {
	j, ok := joins.get(r.Handle)
	if !ok {
		return fail(errors.New("the join has ended"))
	}
	if j.served != nil {
		j.served.answer <- answer
		j.served = nil
	}
	if answer.Cancel != "" {
		j.cancel(errors.New(answer.Cancel))
	}
	for {
		select {
		case j.served = <-j.calls:
			return reply(joinStep{Store: j.served})
		case result := <-j.result:
			joins.remove(r.Handle)
			return result
		case <-time.After(engine.InterruptInterval):
			if err := r.interrupted(); err != nil {
				return fail(err)
			}
		}
	}
}

func (j *joining) call(ctx context.Context, method, key string, value []byte) ([]byte, error) {
	c := &storeCall{method, key, value, make(chan storeAnswer, 1)}
	select {
	case j.calls <- c:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	answer := <-c.answer
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return answer.Value, nil
}

func (j *joining) Set(ctx context.Context, key string, value []byte) error {
	_, err := j.call(ctx, "set", key, value)
	return err
}

func (j *joining) Append(ctx context.Context, key string, tail []byte) error {
	_, err := j.call(ctx, "append", key, tail)
	return err
}

func (j *joining) Get(ctx context.Context, key string) ([]byte, error) {
	return j.call(ctx, "get", key, nil)
}
