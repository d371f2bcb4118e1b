package rdma

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

// An AskFunc gives each host's agent a request, and returns their responses.
type AskFunc func([]Request) ([]Response, error)

// ErrOutOfTime is the error of an AskFunc whose time has run out.
var ErrOutOfTime = errors.New("the time ran out")

// A Fabric is the RDMA ports of a job, and the agents that can try them.
type Fabric struct {
	Ask   AskFunc
	Hosts []*Host
	Ports []*Port // of all hosts; the index of each is its ID

	lastEnd uint32 // the id of the latest queue pair
}

// A Host is one host of a fabric.
type Host struct {
	Index int
	Facts *hostinfo.Host
	// Ports are those that NCCL may take, and would if they were active. They are in NCCL's order.
	Ports []*Port

	NoLibrary string // why libibverbs cannot be used
	Lost      string // how the agent ended, if it has
}

// A Port is one port of a fabric.
type Port struct {
	hostinfo.Port
	PortStatus
	ID      int
	Host    *Host
	NCCLGID int // on RoCE, the index of the GID that NCCL takes
	opened  bool
	onAgent int // its index in the request to open it
}

// Usable reports whether the port can be tried.
func (p *Port) Usable() bool { return p.opened && p.Host.Lost == "" }

// Usable returns the ports that can be tried.
func (h *Host) Usable() []*Port {
	return slices.DeleteFunc(slices.Clone(h.Ports), func(p *Port) bool { return !p.Usable() })
}

// Candidates returns the ports of a host that NCCL's own transport may take, active or not.
// It leaves out those that cannot be tried.
func Candidates(h *hostinfo.Host) []hostinfo.Port {
	if h.RDMATurnedOff() != "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.RDMA), func(p hostinfo.Port) bool {
		hasAddress := p.Layer == "InfiniBand" || p.IsRoCE() && !h.Skipped(hostinfo.PartGIDs)
		return !h.Allows(p) || p.NodeError != "" || !hasAddress
	})
}

// Open has the agents open the ports of hosts with these facts.
func (f *Fabric) Open(facts []*hostinfo.Host) error {
	requests := make([]Request, len(facts))
	for i, own := range facts {
		h := &Host{Index: i, Facts: own}
		f.Hosts = append(f.Hosts, h)
		for _, port := range Candidates(own) {
			p := &Port{Port: port, ID: len(f.Ports), Host: h, onAgent: len(h.Ports)}
			if p.IsRoCE() {
				p.NCCLGID = own.ChosenGID(port)
			}
			h.Ports = append(h.Ports, p)
			f.Ports = append(f.Ports, p)
			requests[i].Ports = append(requests[i].Ports, PortName{p.Device, p.Number})
		}
		if slices.ContainsFunc(h.Ports, (*Port).Active) {
			requests[i].Step = Open
			requests[i].Settings = settingsOf(own)
		}
	}
	responses, err := f.ask(requests)
	if err != nil {
		return err
	}
	for i, h := range f.Hosts {
		h.NoLibrary = responses[i].NoLibrary
		for j, status := range responses[i].Ports {
			p := h.Ports[j]
			p.Listed = status.Listed
			if p.Active() {
				p.PortStatus = status
				p.opened = status.Obstacle == ""
			}
		}
		slices.SortStableFunc(h.Ports, func(a, b *Port) int { return cmp.Or(cmp.Compare(a.Bus, b.Bus), a.Listed-b.Listed) })
	}
	return nil
}

func settingsOf(h *hostinfo.Host) Settings {
	return Settings{
		PKeyIndex: h.Number("NCCL_IB_PKEY", 0), RoutableGID: h.Number("NCCL_IB_ROUTABLE_FLID_GID_INDEX", 1),
		ServiceLevel: max(h.Number("NCCL_IB_SL", 0), 0), TrafficClass: max(h.Number("NCCL_IB_TC", 0), 0),
	}
}

// ask notes the agents that are lost.
func (f *Fabric) ask(requests []Request) ([]Response, error) {
	responses, err := f.Ask(requests)
	for i, r := range responses {
		f.Hosts[i].Lost = cmp.Or(f.Hosts[i].Lost, r.Lost)
	}
	return responses, err
}

// A Trial connects two ports of different hosts.
type Trial struct {
	Ports [2]*Port
	GIDs  [2]int // their indexes, on RoCE
	MTU   int    // zero for the smaller of the ports' own, which NCCL takes
}

// Between returns the trial of two ports as NCCL would connect them.
func Between(a, b *Port) Trial {
	return Trial{Ports: [2]*Port{a, b}, GIDs: [2]int{a.NCCLGID, b.NCCLGID}}
}

// AsNCCL reports whether the trial connects its ports as NCCL would.
func (t Trial) AsNCCL() bool { return t == Between(t.Ports[0], t.Ports[1]) }

// A Path is a trial and its result.
type Path struct {
	Trial
	FailedAt Step // empty if it passed
	Error    string
	PathMTU  int
	Sample   netprobe.Sample // from the first port to the second, if that was measured
}

// Passed reports whether all steps of the trial did.
func (p Path) Passed() bool { return p.FailedAt == "" }

// Reaches reports whether the ports reach each other, if only with short writes or wrong data.
func (p Path) Reaches() bool { return p.Passed() || p.FailedAt == WriteLong || p.FailedAt == Verify }

// The timeouts of trials. NCCL's is 20, and so takes half a minute to fail.
const (
	Quick   verbs.Timeout = 14 // half a second in all
	Patient verbs.Timeout = 16 // two seconds
)

// Try makes verified writes in both directions. It leaves out the trials of an agent that is
// lost. With an error, it returns the paths that it has.
func (f *Fabric) Try(trials []Trial, timeout verbs.Timeout) (paths []Path, err error) {
	for _, batch := range batches(trials) {
		tried, err := f.run(batch, Request{Timeout: timeout}, Create, Connect, WriteShort, WriteLong, Verify)
		if err != nil {
			return paths, err
		}
		paths = append(paths, tried...)
	}
	return paths, nil
}

// Measure measures some paths at the same time, and otherwise is like Try. No port may be in two of them.
func (f *Fabric) Measure(trials []Trial, duration time.Duration) ([]Path, error) {
	return f.run(trials, Request{Timeout: Patient, Duration: duration}, Create, Connect, WriteShort, Measure)
}

// batches puts each trial into the first batch in which both its hosts have room.
func batches(trials []Trial) (all [][]Trial) {
	type place struct {
		batch int
		host  *Host
	}
	ends := map[place]int{}
	for _, t := range trials {
		a, b := place{0, t.Ports[0].Host}, place{0, t.Ports[1].Host}
		for ends[a] == maxEnds || ends[b] == maxEnds {
			a.batch++
			b.batch++
		}
		ends[a]++
		ends[b]++
		if a.batch == len(all) {
			all = append(all, nil)
		}
		all[a.batch] = append(all[a.batch], t)
	}
	return all
}

// An attempt is a trial in progress.
type attempt struct {
	Path
	addresses [2]Address // at first, only their ids
}

func (a *attempt) lost() bool { return !a.Ports[0].Usable() || !a.Ports[1].Usable() }

// run takes a batch of trials through some steps. The requests are copies of the template.
func (f *Fabric) run(trials []Trial, template Request, steps ...Step) (paths []Path, err error) {
	attempts := make([]*attempt, len(trials))
	for i, t := range trials {
		attempts[i] = &attempt{Path: Path{Trial: t}, addresses: [2]Address{{ID: f.lastEnd + 1}, {ID: f.lastEnd + 2}}}
		f.lastEnd += 2
	}
	for _, template.Step = range steps {
		if err := f.step(attempts, template); err != nil {
			return nil, err
		}
	}
	for _, a := range attempts {
		if !a.lost() {
			paths = append(paths, a.Path)
		}
	}
	return paths, nil
}

// step takes one step, in the attempts that have passed all earlier ones.
func (f *Fabric) step(attempts []*attempt, template Request) error {
	type owner struct {
		*attempt
		side int
	}
	requests := make([]Request, len(f.Hosts))
	owners := make([][]owner, len(f.Hosts)) // of each request's ends
	for _, a := range attempts {
		for side, p := range a.Ports {
			if !a.Passed() || a.lost() || template.Step == Measure && side == 1 {
				break
			}
			host := p.Host.Index
			template.Ends = append(requests[host].Ends, a.request(template.Step, side))
			requests[host] = template
			owners[host] = append(owners[host], owner{a, side})
		}
	}
	responses, err := f.ask(requests)
	for host, response := range responses {
		for i, end := range response.Ends {
			owners[host][i].note(template.Step, owners[host][i].side, end)
		}
	}
	return err
}

func (a *attempt) request(step Step, side int) EndRequest {
	r := EndRequest{ID: a.addresses[side].ID}
	switch step {
	case Create:
		r.Port = a.Ports[side].onAgent
		r.RoCE = a.Ports[side].IsRoCE()
		r.GID = a.GIDs[side]
	case Connect:
		r.Peer = a.addresses[1-side]
		r.Peer.MTU = a.PathMTU
	}
	return r
}

// note records the response of one side. Of two errors it keeps the first.
func (a *attempt) note(step Step, side int, r EndResponse) {
	switch {
	case r.Error != "" && a.Passed():
		a.FailedAt = step
		a.Error = r.Error
	case step == Create:
		a.addresses[side] = r.Address
		a.PathMTU = cmp.Or(a.MTU, min(a.addresses[0].MTU, a.addresses[1].MTU))
	case step == Measure:
		a.Sample = r.Sample
	}
}
