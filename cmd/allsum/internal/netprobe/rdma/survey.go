package rdma

import (
	"errors"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

// A Survey is what the trials of a fabric have shown.
type Survey struct {
	*Fabric
	// InPlace has the paths between ports that have the same place on their hosts. NCCL connects those.
	InPlace []Path
	// Searched has what else was tried where those failed: other ports, other GIDs and smaller MTUs.
	Searched  []Path
	SecondTry []Path // the paths of InPlace that failed, and then passed
	OutOfTime error  // why some trials were not made; it wraps [ErrOutOfTime]

	// GIDFix is settings with which the ports that have a wrong GID pass, or nil if none were found.
	GIDFix []Setting
	// PortsFix is a value for NCCL_IB_HCA that leaves only rails that pass, or "".
	PortsFix string

	pairs [][2]*Host // that are tried
}

// Explore opens the ports of hosts with these facts, and tries them. It returns no [ErrOutOfTime].
func Explore(facts []*hostinfo.Host, ask AskFunc) (*Survey, error) {
	s := &Survey{Fabric: &Fabric{Ask: ask}}
	err := s.Open(facts)
	for _, phase := range []func() error{s.tryRails, s.search, s.findGIDFix, s.findPortsFix} {
		if err == nil {
			err = phase()
		}
	}
	if errors.Is(err, ErrOutOfTime) {
		s.OutOfTime = err
		return s, nil
	}
	return s, err
}

// UsableHosts returns the hosts that have a port that can be tried.
func (f *Fabric) UsableHosts() []*Host {
	return slices.DeleteFunc(slices.Clone(f.Hosts), func(h *Host) bool { return len(h.Usable()) == 0 })
}

// InSamePlace returns the port of another host that has the same place as p, or nil. If the
// hosts have different numbers of ports, it goes by name.
func (p *Port) InSamePlace(other *Host) *Port {
	i := slices.Index(p.Host.Ports, p)
	if len(other.Ports) != len(p.Host.Ports) {
		i = slices.IndexFunc(other.Ports, func(q *Port) bool { return q.Name() == p.Name() })
	}
	if i < 0 {
		return nil
	}
	return other.Ports[i]
}

// Counterpart is InSamePlace, but returns nil unless a trial can connect the two.
func (p *Port) Counterpart(other *Host) *Port {
	if q := p.InSamePlace(other); q != nil && p.canTry(q) {
		return q
	}
	return nil
}

func (p *Port) canTry(q *Port) bool { return p.Usable() && q.Usable() && p.Layer == q.Layer }

// tryRails tries all pairs of hosts, or a sample in a large job. A path that fails gets a second,
// more patient try. But wrong data is never forgotten.
func (s *Survey) tryRails() error {
	hosts := s.UsableHosts()
	var trials []Trial
	for _, round := range netprobe.Rounds(len(hosts), false) {
		for _, pair := range round {
			if pair.From > pair.To {
				continue // a trial takes both directions
			}
			a, b := hosts[pair.From], hosts[pair.To]
			s.pairs = append(s.pairs, [2]*Host{a, b})
			for _, p := range a.Ports {
				if q := p.Counterpart(b); q != nil {
					trials = append(trials, Between(p, q))
				}
			}
		}
	}
	first, err := s.Try(trials, Quick)
	var again []Trial
	for _, path := range first {
		if path.Passed() || path.FailedAt == Verify {
			s.InPlace = append(s.InPlace, path)
		} else {
			again = append(again, path.Trial)
		}
	}
	if err != nil {
		return err
	}
	second, err := s.Try(again, Patient)
	s.InPlace = append(s.InPlace, second...)
	s.SecondTry = slices.DeleteFunc(second, func(p Path) bool { return !p.Passed() })
	return err
}

// search tries what else might work, for the ports that fail. Each gets a few partners for that.
func (s *Survey) search() (err error) {
	const smallJob = 8 // hosts. In one, any host may be the only one that a port is cabled to.
	partners := 2
	if len(s.Hosts) <= smallJob {
		partners = smallJob
	}
	var trials []Trial
	planned := map[Trial]bool{}
	for _, path := range s.InPlace {
		planned[path.Trial] = true
	}
	plan := func(more []Trial) {
		for _, t := range more {
			if !planned[t] {
				planned[t] = true
				trials = append(trials, t)
			}
		}
	}

	searches := map[*Port]int{}
	for _, path := range s.InPlace {
		a, b := path.Ports[0], path.Ports[1]
		if path.FailedAt == WriteLong && searches[a] < partners && searches[b] < partners {
			searches[a]++
			searches[b]++
			plan(withSmallerMTUs(path))
		}
	}
	reachesMost := s.ReachesMost()
	for _, pair := range s.pairs {
		for side, h := range pair {
			for _, p := range h.Usable() {
				if !reachesMost[p] && searches[p] < partners {
					searches[p]++
					plan(alternatives(p, pair[1-side]))
				}
			}
		}
	}
	s.Searched, err = s.Try(trials, Patient)
	return err
}

// ReachesMost tells for each port whether it reaches most of the counterparts that it was tried with.
func (s *Survey) ReachesMost() map[*Port]bool {
	lead := map[*Port]int{} // of the paths that reach over those that do not
	most := map[*Port]bool{}
	for _, path := range s.InPlace {
		for _, p := range path.Ports {
			if path.Reaches() {
				lead[p]++
			} else {
				lead[p]--
			}
			most[p] = lead[p] > 0
		}
	}
	return most
}

func withSmallerMTUs(path Path) (trials []Trial) {
	t := path.Trial
	for t.MTU = path.PathMTU / 2; t.MTU >= verbs.MinMTU; t.MTU /= 2 {
		trials = append(trials, t)
	}
	return trials
}

// alternatives returns the trials of a port with each port of another host, and with other GIDs.
func alternatives(p *Port, other *Host) (trials []Trial) {
	for _, q := range other.Ports {
		if !p.canTry(q) {
			continue
		}
		t := Between(p, q)
		if other.Index < p.Host.Index { // so that a trial is planned once
			t = Between(q, p)
		}
		trials = append(trials, t)
		if q == p.Counterpart(other) {
			trials = append(trials, withOtherGIDs(t)...)
		}
	}
	return trials
}

func withOtherGIDs(t Trial) (trials []Trial) {
	for _, a := range routableGIDs(t.Ports[0]) {
		for _, b := range routableGIDs(t.Ports[1]) {
			if a.Addr.Is4() == b.Addr.Is4() {
				t.GIDs = [2]int{a.Index, b.Index}
				trials = append(trials, t)
			}
		}
	}
	return trials
}

// routableGIDs returns the first few of a port's entries for RoCE v2 that have an IP address.
func routableGIDs(p *Port) []hostinfo.GID {
	const most = 3
	gids := slices.DeleteFunc(slices.Clone(p.GIDs), func(g hostinfo.GID) bool { return g.RoCE != 2 || !g.Addr.IsValid() })
	return gids[:min(len(gids), most)]
}

// WorkingGIDs returns, for each port that has reached another, a GID with which it did. That is
// NCCL's, if it is one.
func (s *Survey) WorkingGIDs() map[*Port]int {
	working := map[*Port]int{}
	for _, path := range slices.Concat(s.InPlace, s.Searched) {
		for side, p := range path.Ports {
			_, known := working[p]
			if path.Reaches() && (!known || path.GIDs[side] == p.NCCLGID) {
				working[p] = path.GIDs[side]
			}
		}
	}
	return working
}
