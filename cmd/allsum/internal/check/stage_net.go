package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/mesh"
	"github.com/allsum-go/allsum/store"
)

const (
	// probeTime is how long the network probe may run, from its start, if the group has failed.
	probeTime = 15 * time.Second
	// probeGrace is the shortest wait for the probe after a failure. It is also the
	// longest wait past the check's deadline.
	probeGrace = 2500 * time.Millisecond
	// versionTimeout is how long the probe waits for NCCL's version, if that decides NCCL's address.
	versionTimeout = 5 * time.Second
	// probeCloseTimeout is how long rank 0 keeps the store open for ranks that have not read the summary.
	probeCloseTimeout = 2 * time.Second
)

// errProbeTimeout says that the time ran out during the probe. All ranks return
// it together, so none needs to abort the group.
var errProbeTimeout error = &fault.Fault{Reason: fault.Timeout, Text: "the paths between the hosts were still being tried"}

func skipNet(c *checker) string {
	switch {
	case len(c.report.Hosts) == 1:
		return "one host only"
	case c.probe == nil:
		return notReached
	}
	return ""
}

const betweenHosts = "the network between hosts"

var netNotTested = ifSkipped(betweenHosts)

// ownChoices judges the addresses that NCCL and Gloo would choose, in a job of one
// host. In a larger job the probe does that. It runs on rank 0, with the host's facts.
func (b *reportBuilder) ownChoices(ctx context.Context) []report.Finding {
	if len(b.Hosts) > 1 || b.Hosts[0].Facts == nil {
		return nil
	}
	facts := b.Hosts[0].Facts
	return rules.OwnChoices(facts, netprobe.Predict(ctx, facts), b.WorldSize)
}

// runNet waits for the network probe, which the join stage has started. It does so
// even if the group has failed or the time has run out, since the probe may tell why.
func runNet(ctx context.Context, c *checker) (string, error) {
	deadline, _ := ctx.Deadline()
	p := c.probe
	groupErr := c.err
	if groupErr == nil {
		groupErr = p.waitAsGroup(c.untimed, c.group, deadline)
	}
	timeout := max(probeTime-time.Since(p.began), probeGrace)
	if f, ok := errors.AsType[*fault.Fault](groupErr); ok && (f.Reason == fault.Canceled || f.Reason == fault.Aborted) {
		timeout = probeGrace // a signal ended the group, or a rank that already has the probe's summary did
	}
	if !p.wait(c.untimed, min(timeout, time.Until(deadline)+probeGrace)) {
		c.report.NotTested = append(c.report.NotTested, betweenHosts)
		return "", groupErr
	}
	c.report.NotTested = append(c.report.NotTested, p.summary.NotTested...)
	if p.err != nil {
		c.report.NotTested = append(c.report.NotTested, betweenHosts)
	}
	for i, h := range p.results.Hosts {
		c.report.Hosts[i].Facts = h.Facts
	}
	c.report.addForHosts(p.summary.Findings)
	if p.summary.Blocked {
		return p.summary.Detail, fmt.Errorf("the hosts cannot reach each other; %w", errReported)
	}
	return p.summary.Detail, cmp.Or(groupErr, p.err)
}

// A networkProbe tries the paths between the hosts while the group is still forming.
// Its messages go through the store alone, so it can explain a group that never
// forms. The first rank of each host probes, rank 0 judges the results, and all
// ranks read its summary.
type networkProbe struct {
	job          *rendezvous.Job
	releaseStore func()
	rank, host   int
	hosts        []report.Host
	interfaces   string // the value of --interface
	ports        mesh.Ports
	factOptions  hostinfo.Options

	began   time.Time
	cancel  context.CancelFunc
	partial chan hostinfo.Partial // on a host's first rank, gets the facts that the probe has read
	done    chan struct{}         // closed once the fields below are set

	summary probeSummary
	err     error
	store   *store.Client
	server  *netprobe.Server   // on a host's first rank; the links stage uses it too
	second  *netprobe.Server   // at a port that the kernel picked, if server keeps to ALLSUM_PORTS
	results rules.NetworkProbe // on rank 0
}

// A hostResults is what one host sends to rank 0.
type hostResults struct {
	Facts    *hostinfo.Host
	Endpoint netprobe.Endpoint
	Results  []netprobe.Result // one for each host that it probed
}

// valid reports whether the results name only hosts that the job has. In a job
// without a token, a signature does not prove who wrote them.
func (h hostResults) valid(hosts int) bool {
	for _, result := range h.Results {
		toOtherHost := func(p netprobe.Path) bool { return p.To != result.To }
		if result.To < 0 || result.To >= hosts || slices.ContainsFunc(result.Paths, toOtherHost) {
			return false
		}
	}
	return h.Facts != nil
}

// A probeSummary is what rank 0 concludes from all hosts' results.
type probeSummary struct {
	Findings  []report.Finding
	Detail    string
	NotTested []string
	Blocked   bool   // the group's data cannot pass
	WhyNoRDMA string // why the rdma stage has nothing to try, if so
}

func summarizeProbe(results *rules.NetworkProbe) probeSummary {
	findings, blocked := rules.Network(results)
	if blocked { // the facts stage will not run
		findings = append(findings, rules.Hosts(results.Hosts, false)...)
	}
	return probeSummary{
		Findings: findings, Detail: results.Coverage(), NotTested: results.NotTested(), Blocked: blocked, WhyNoRDMA: whyNoRDMA(results.Hosts),
	}
}

// startNetworkProbe starts a probe, which calls onBlocked if it finds that the group cannot work.
func startNetworkProbe(c *checker, job *rendezvous.Job, onBlocked func()) *networkProbe {
	ctx, cancel := context.WithCancel(context.Background())
	p := &networkProbe{
		job: job, releaseStore: job.KeepStore(),
		rank: c.cfg.Rank, host: c.report.hostOf[c.cfg.Rank], hosts: slices.Clone(c.report.Hosts),
		interfaces: c.cfg.Interface, ports: mesh.Ports{First: c.cfg.FirstPort, Last: c.cfg.LastPort},
		factOptions: hostinfo.Options{Library: c.Library, NoGPUs: c.Backend == CPU, Timeout: versionTimeout},
		began:       time.Now(), cancel: cancel, partial: make(chan hostinfo.Partial, 1), done: make(chan struct{}),
	}
	go func() {
		defer close(p.done)
		p.err = p.run(ctx)
		if p.summary.Blocked {
			onBlocked()
		}
	}()
	return p
}

// wait reports whether the probe has ended, or ends within the timeout.
func (p *networkProbe) wait(ctx context.Context, timeout time.Duration) bool {
	select {
	case <-p.done:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// waitAsGroup waits until all ranks have the probe's summary. The ranks keep calling
// a collective meanwhile, so that the group names a rank that freezes or dies.
func (p *networkProbe) waitAsGroup(ctx context.Context, g *allsum.Group, deadline time.Time) error {
	const late, waiting, done = 0, 1, 2 // the group's state is the least of its ranks'
	for {
		state := []uint8{waiting}
		ended := p.wait(ctx, 50*time.Millisecond)
		switch {
		case ended && (p.err != nil || p.summary.Blocked):
			return nil
		case ended:
			state[0] = done
		case time.Now().After(deadline):
			state[0] = late
		}
		callCtx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), time.Second))
		err := g.Do(callCtx, allsum.AllReduce(state, allsum.Min))
		cancel()
		if err != nil || state[0] == done {
			return err
		}
		if state[0] == late {
			return errProbeTimeout
		}
	}
}

// The probe's keys in the store, after the job's prefix.
const (
	endpointKey = "endpoint" // and a host's number: where that host can be probed
	resultsKey  = "results"  // and a host's number: what that host saw
	summaryKey  = "summary"
	probedKey   = "probed" // counts the hosts that have made all their probes
	readKey     = "read"   // counts the ranks that have read the summary
	allSuffix   = "-all"   // after a counter's key: set once the count is complete
)

func (p *networkProbe) key(name string) string { return p.job.KeyPrefix() + name }

func (p *networkProbe) hostKey(name string, host int) string { return fmt.Sprint(p.key(name), host) }

func (p *networkProbe) run(ctx context.Context) (err error) {
	firstOnHost := p.hosts[p.host].Ranks[0] == p.rank
	var partial hostinfo.Partial
	if firstOnHost {
		partial = hostinfo.Begin(ctx)
		p.partial <- partial
	}
	if p.store, err = store.Dial(ctx, p.job.StoreAddr); err != nil {
		return mesh.ExplainDialError(err)
	}
	if firstOnHost {
		facts := partial.Host()
		if netprobe.DependsOnNCCLVersion(&facts) {
			if nccl := partial.Finish(ctx, p.factOptions).NCCL; nccl != nil && nccl.Error == "" {
				facts.NCCL = nccl
			}
		}
		if err := p.probeHosts(ctx, facts); err != nil {
			return err
		}
	}
	if p.rank == 0 {
		if err := p.judge(ctx); err != nil {
			return err
		}
	}
	if p.summary, err = storeGet[probeSummary](ctx, p, p.key(summaryKey)); err != nil {
		return err
	}
	_ = p.count(ctx, readKey, len(p.job.Ranks)) // if this fails, rank 0 only waits a little longer
	return nil
}

// listen starts to answer probes, and returns what other hosts need to know for them.
func (p *networkProbe) listen(ctx context.Context, facts *hostinfo.Host) (netprobe.Endpoint, error) {
	_, storePort, _ := net.SplitHostPort(p.job.StoreAddr) // it has been dialed
	e := netprobe.Endpoint{
		Host: p.host, Offered: p.job.Ranks[p.rank].Addrs, Named: p.interfaces != "" && !strings.HasPrefix(p.interfaces, "^"),
		Addrs: netprobe.Addresses(facts), Prediction: netprobe.Predict(ctx, facts),
		StoreAt: p.job.Store, HasStore: p.rank == 0 && rendezvous.Listening(storePort),
	}
	ln, err := mesh.ListenTCP(false, p.ports)
	if err != nil {
		return e, err
	}
	p.server = netprobe.Serve(ln, p.job.Key, p.host)
	e.Port = ln.Addr().(*net.TCPAddr).AddrPort().Port()
	if p.ports.First == 0 {
		return e, nil
	}
	// NCCL, Gloo and torchrun know nothing of ALLSUM_PORTS.
	if ln, err = mesh.ListenTCP(false, mesh.Ports{}); err != nil {
		return e, err
	}
	p.second = netprobe.Serve(ln, p.job.Key, p.host)
	e.KernelPort = ln.Addr().(*net.TCPAddr).AddrPort().Port()
	return e, nil
}

// probeHosts lets other hosts probe this one, probes them, and stores the results.
func (p *networkProbe) probeHosts(ctx context.Context, facts hostinfo.Host) error {
	own, err := p.listen(ctx, &facts)
	if err != nil {
		return err
	}
	mine := hostResults{Facts: &facts, Endpoint: own}
	if err := storeSet(ctx, p, p.hostKey(endpointKey, p.host), mine.Endpoint); err != nil {
		return err
	}

	partners := slices.DeleteFunc(netprobe.Partners(p.host, len(p.hosts), false), func(host int) bool { return host < 0 })
	slices.Sort(partners)
	mine.Results = make([]netprobe.Result, len(partners))
	var probes sync.WaitGroup
	defer probes.Wait()
	for i, partner := range partners {
		endpoint, err := storeGet[netprobe.Endpoint](ctx, p, p.hostKey(endpointKey, partner))
		if err != nil {
			return err
		}
		if slices.Contains(endpoint.Offered, p.job.Store) { // try the addresses in the order that the group does
			endpoint.Offered = mesh.OrderAddrs(endpoint.Offered, p.job.Store)
		}
		probes.Go(func() { mine.Results[i] = netprobe.Probe(ctx, p.job.Key, &facts, endpoint) })
	}
	probes.Wait()

	// No host stores its results until all have made their probes. So if rank 0 gets
	// a host's results, that host was alive when it refused a connection.
	if err := p.count(ctx, probedKey, len(p.hosts)); err != nil {
		return err
	}
	if err := p.store.Wait(ctx, p.key(probedKey+allSuffix)); err != nil {
		return err
	}
	return storeSet(ctx, p, p.hostKey(resultsKey, p.host), mine)
}

// judge reads all hosts' results on rank 0, and stores the summary.
func (p *networkProbe) judge(ctx context.Context) error {
	p.results = rules.NetworkProbe{Hosts: slices.Clone(p.hosts), Interface: p.interfaces, Ports: p.ports.String()}
	_, storePort, _ := net.SplitHostPort(p.job.StoreAddr) // it has been dialed
	_, _ = fmt.Sscan(storePort, &p.results.MasterPort)    // a service's name leaves it 0
	for host := range p.hosts {
		h, err := storeGet[hostResults](ctx, p, p.hostKey(resultsKey, host))
		if err != nil {
			return err
		}
		if !h.valid(len(p.hosts)) {
			return fmt.Errorf("what %s left in the store does not fit this job", p.hosts[host].Name)
		}
		h.addTo(&p.results, host)
	}
	return storeSet(ctx, p, p.key(summaryKey), summarizeProbe(&p.results))
}

// addTo adds one host's results to those of the hosts before it.
func (h hostResults) addTo(all *rules.NetworkProbe, host int) {
	all.Hosts[host].Facts = h.Facts
	all.Endpoints = append(all.Endpoints, h.Endpoint)
	all.Results = append(all.Results, h.Results)
}

// count adds one to a counter. The caller that makes it reach total sets the key
// that ends in allSuffix, for which others can wait.
func (p *networkProbe) count(ctx context.Context, counter string, total int) error {
	n, err := p.store.Add(ctx, p.key(counter), 1)
	if err != nil || int(n) != total {
		return err
	}
	return p.store.Set(ctx, p.key(counter+allSuffix), nil)
}

// storeSet stores a value. It signs it with the job's key, since anyone can write to the store.
func storeSet[T any](ctx context.Context, p *networkProbe, key string, value T) error {
	message, err := wire.Marshal(value)
	if err != nil {
		return err
	}
	return p.store.Set(ctx, key, p.job.Key.Sign(key, message))
}

// storeGet waits for a value that storeSet has stored.
func storeGet[T any](ctx context.Context, p *networkProbe, key string) (value T, err error) {
	signed, err := p.store.Get(ctx, key)
	if err != nil {
		return value, err
	}
	message, verified := p.job.Key.Verify(key, signed)
	value, err = wire.Unmarshal[T](message)
	if !verified || err != nil {
		var none T
		return none, fmt.Errorf("%w: one by way of the store, on rank %d", wire.ErrDamaged, p.rank)
	}
	return value, nil
}

// close ends the probe, and releases the store.
func (p *networkProbe) close() {
	p.cancel()
	<-p.done
	if p.server != nil {
		p.server.Close()
	}
	if p.second != nil {
		p.second.Close()
	}
	if p.rank == 0 && p.err == nil {
		p.deleteKeys()
	}
	if p.store != nil {
		p.store.Close()
	}
	p.releaseStore()
}

// deleteKeys waits until all ranks have read the summary, and then deletes the
// probe's keys. A launcher's store outlives the job, and would keep them.
func (p *networkProbe) deleteKeys() {
	ctx, cancel := context.WithTimeout(context.Background(), probeCloseTimeout)
	defer cancel()
	if p.store.Wait(ctx, p.key(readKey+allSuffix)) != nil {
		return
	}
	keys := []string{p.key(summaryKey), p.key(probedKey), p.key(probedKey + allSuffix), p.key(readKey), p.key(readKey + allSuffix)}
	for host := range p.hosts {
		keys = append(keys, p.hostKey(endpointKey, host), p.hostKey(resultsKey, host))
	}
	for _, key := range keys {
		_, _ = p.store.Delete(ctx, key) // a key that stays does no harm
	}
}
