package rdma

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// A Rail is some paths that are built alike, so that their rates can be compared: those between
// the ports that have one place on their hosts, or one direct cable between each two hosts.
type Rail struct {
	Name  string  // of most of its ports
	Hosts []*Host // in the job's order

	ports map[*Host]*Port   // nil for direct cables
	tried map[[2]*Host]Path // by their hosts, in both orders
}

// Trial returns the trial that sends from one host to another. There is none if the survey saw it fail.
func (r *Rail) Trial(from, to *Host) (t Trial, ok bool) {
	path, tried := r.tried[[2]*Host{from, to}]
	switch {
	case tried && path.Ports[0].Host == from:
		return path.Trial, path.Passed()
	case tried:
		return Between(path.Ports[1], path.Ports[0]), path.Passed()
	case r.ports == nil:
		return Trial{}, false
	}
	return Between(r.ports[from], r.ports[to]), true
}

func (r *Rail) add(path Path) {
	a, b := path.Ports[0].Host, path.Ports[1].Host
	r.tried[[2]*Host{a, b}] = path
	r.tried[[2]*Host{b, a}] = path
}

// Rails returns the rails of the ports that have passed, as NCCL would connect them.
func (s *Survey) Rails() []*Rail {
	failed := func(p Path) bool { return !p.Passed() || !p.AsNCCL() }
	var rails []*Rail
	railOf := map[*Port]*Rail{}
	for _, paths := range lists.Connected(slices.DeleteFunc(slices.Clone(s.InPlace), failed), func(p Path) [2]*Port { return p.Ports }) {
		if len(paths) == 1 {
			continue // a direct cable, or a job of two hosts
		}
		rail := &Rail{ports: map[*Host]*Port{}, tried: map[[2]*Host]Path{}}
		rails = append(rails, rail)
		for _, path := range paths {
			for _, p := range path.Ports {
				rail.ports[p.Host] = p
				railOf[p] = rail
			}
		}
	}
	for _, path := range s.InPlace {
		if rail := railOf[path.Ports[0]]; rail != nil && rail == railOf[path.Ports[1]] {
			rail.add(path)
		}
	}

	var cables []*Rail // the first cable between each two hosts, the second, and so on
	count := map[[2]*Host]int{}
	for _, path := range slices.DeleteFunc(slices.Concat(s.InPlace, s.Searched), failed) {
		a, b := path.Ports[0], path.Ports[1]
		if railOf[a] != nil || railOf[b] != nil {
			continue
		}
		i := count[[2]*Host{a.Host, b.Host}]
		count[[2]*Host{a.Host, b.Host}]++
		if i == len(cables) {
			cables = append(cables, &Rail{tried: map[[2]*Host]Path{}})
		}
		cables[i].add(path)
		railOf[a], railOf[b] = cables[i], cables[i]
	}

	rails = append(rails, cables...)
	taken := map[string]int{}
	for _, rail := range rails {
		ports := slices.DeleteFunc(slices.Clone(s.Ports), func(p *Port) bool { return railOf[p] != rail })
		rail.Hosts, _ = lists.GroupBy(ports, func(p *Port) *Host { return p.Host })
		rail.Name = lists.Commonest(ports, (*Port).Name)
		taken[rail.Name]++
		if n := taken[rail.Name]; n > 1 {
			rail.Name += fmt.Sprint(" #", n)
		}
	}
	return rails
}
