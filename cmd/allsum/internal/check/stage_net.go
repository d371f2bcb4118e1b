package check

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
	"github.com/allsum-go/allsum/store"
)

// A survey tries the network while the group is still forming. It needs only the
// store, so it can explain a group that never does. The first rank of each host
// probes, rank 0 judges, and all ranks read its conclusion.
type survey struct {
	rendezvous.Lodging
	leave      func() // lets go of the store
	rank, host int
	hosts      []report.Host
	asked      string
	ports      mesh.Ports

	began time.Time
	stop  context.CancelFunc
	draft chan hostinfo.Draft // gets one on a host's first rank
	done  chan struct{}       // the fields below are set by then

	conclusion conclusion
	err        error
	client     *store.Client
	server     *netprobe.Server // on a host's first rank
	seen       rules.Survey     // on rank 0
}

// A conclusion is what rank 0 makes of a survey.
type conclusion struct {
	Findings []report.Finding
	Detail   string
	Blocked  bool // the group's data cannot pass
}

// An account is what one host saw.
type account struct {
	Facts   *hostinfo.Host
	Station netprobe.Station
	Visits  []netprobe.Visit
}

// fits reports whether an account speaks only of the hosts of a job. Without a token,
// a seal does not tell who wrote it.
func (a account) fits(hosts int) bool {
	return a.Facts != nil && !slices.ContainsFunc(a.Visits, func(v netprobe.Visit) bool {
		return v.To < 0 || v.To >= hosts || slices.ContainsFunc(v.Paths, func(p netprobe.Path) bool { return p.To != v.To })
	})
}

// start calls blocked if the conclusion is that the group cannot work.
func (s *survey) start(blocked func()) {
	ctx, stop := context.WithCancel(context.Background())
	s.began, s.stop, s.draft, s.done = time.Now(), stop, make(chan hostinfo.Draft, 1), make(chan struct{})
	go func() {
		defer close(s.done)
		if s.err = s.run(ctx); s.conclusion.Blocked {
			blocked()
		}
	}()
}

// await reports whether the survey has ended, or does within a time.
func (s *survey) await(ctx context.Context, d time.Duration) bool {
	select {
	case <-s.done:
	case <-ctx.Done():
	case <-time.After(d):
	}
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *survey) key(name string, host int) string { return fmt.Sprint(s.Prefix, name, host) }

func read[T message](ctx context.Context, s *survey, key string) (value T, err error) {
	data, err := s.client.Get(ctx, key)
	if data, ours := s.Key.Verify(key, data); err == nil && (!ours || !unseal(data, &value)) {
		err = fmt.Errorf("%w: one by way of the store, on rank %d", errDamaged, s.rank)
	}
	return value, err
}

// write vouches for an entry with the job's key, since anyone can write to the store.
func write[T message](ctx context.Context, s *survey, key string, value T) error {
	return s.client.Set(ctx, key, s.Key.Sign(key, seal(value)))
}

func (s *survey) run(ctx context.Context) (err error) {
	var draft hostinfo.Draft
	first := s.hosts[s.host].Ranks[0] == s.rank
	if first {
		draft = hostinfo.Begin(ctx)
		s.draft <- draft
	}
	if s.client, err = store.Dial(ctx, s.Addr); err == nil && first {
		err = s.probe(ctx, draft.Host())
	}
	if err == nil && s.rank == 0 {
		err = s.judge(ctx)
	}
	if err != nil {
		return err
	}
	if s.conclusion, err = read[conclusion](ctx, s, s.Prefix+"conclusion"); err == nil {
		_, _ = s.client.Add(ctx, s.Prefix+"heard", 1) // or rank 0 only lingers
	}
	return err
}

func (s *survey) probe(ctx context.Context, host hostinfo.Host) error {
	ln, err := mesh.ListenTCP(false, s.ports)
	if err != nil {
		return err
	}
	s.server = netprobe.Serve(ln, s.Key, s.host)
	mine := account{Facts: &host, Station: netprobe.Station{
		Host: s.host, Port: netip.MustParseAddrPort(ln.Addr().String()).Port(), Offered: s.Ranks[s.rank].Addrs,
		Addrs: netprobe.Addresses(&host), Choices: netprobe.Predict(ctx, &host),
	}}
	if err := write(ctx, s, s.key("station", s.host), mine.Station); err != nil {
		return err
	}
	partners := slices.DeleteFunc(netprobe.Partners(s.host, len(s.hosts), false), func(other int) bool { return other < 0 })
	slices.Sort(partners)
	mine.Visits = make([]netprobe.Visit, len(partners))
	var calls sync.WaitGroup
	defer calls.Wait()
	for i, other := range partners {
		station, err := read[netprobe.Station](ctx, s, s.key("station", other))
		if err != nil {
			return err
		}
		if slices.Contains(station.Offered, s.Store) { // as a group's ranks do
			station.Offered = mesh.OrderAddrs(station.Offered, s.Store)
		}
		calls.Go(func() { mine.Visits[i] = netprobe.Call(ctx, s.Key, &host, station) })
	}
	calls.Wait()
	// An account comes only after all probes, so no host that refused one had simply died.
	arrived, err := s.client.Add(ctx, s.Prefix+"arrived", 1)
	if int(arrived) == len(s.hosts) {
		err = s.client.Set(ctx, s.Prefix+"probed", nil)
	}
	if err := errors.Join(err, s.client.Wait(ctx, s.Prefix+"probed")); err != nil {
		return err
	}
	return write(ctx, s, s.key("account", s.host), mine)
}

func (s *survey) judge(ctx context.Context) error {
	s.seen = rules.Survey{Hosts: slices.Clone(s.hosts), Asked: s.asked, Ports: s.ports.String()}
	for host := range s.hosts {
		a, err := read[account](ctx, s, s.key("account", host))
		if err != nil {
			return err
		}
		if !a.fits(len(s.hosts)) {
			return fmt.Errorf("what %s left in the store does not fit this job", s.hosts[host].Name)
		}
		s.seen.Hosts[host].Facts = a.Facts
		s.seen.Stations, s.seen.Visits = append(s.seen.Stations, a.Station), append(s.seen.Visits, a.Visits)
	}
	return write(ctx, s, s.Prefix+"conclusion", conclude(&s.seen))
}

func conclude(seen *rules.Survey) conclusion {
	c := conclusion{Detail: seen.Coverage()}
	if c.Findings, c.Blocked = rules.Network(seen); c.Blocked { // there will be no later chance
		c.Findings = append(c.Findings, rules.Hosts(seen.Hosts, false)...)
	}
	return c
}

// lingerTime is how long rank 0 keeps the store for ranks that have not read the conclusion.
const lingerTime = 2 * time.Second

// close leaves nothing in a store that outlives the job.
func (s *survey) close() {
	defer s.leave()
	s.stop()
	<-s.done
	if s.server != nil {
		s.server.Close()
	}
	if s.client == nil {
		return
	}
	defer s.client.Close()
	if s.rank != 0 || s.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
	defer cancel()
	for {
		heard, err := s.client.Add(ctx, s.Prefix+"heard", 0)
		if err != nil {
			return
		} else if int(heard) == len(s.Ranks) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	keys := []string{s.Prefix + "arrived", s.Prefix + "probed", s.Prefix + "conclusion", s.Prefix + "heard"}
	for host := range s.hosts {
		keys = append(keys, s.key("station", host), s.key("account", host))
	}
	for _, key := range keys {
		_, _ = s.client.Delete(ctx, key) // only tidiness
	}
}
