package costmodel

import (
	"math"
	"slices"
)

// Time predicts when the last rank finishes, if all start at once.
func (r *Run) Time(n Network) float64 {
	// A full pipeline takes the same time for each further segment.
	some := 2 * (r.plan.Steps + 1)
	if r.plan.Segments <= 2*some {
		return r.simulate(n, r.plan.Segments)
	}
	short, long := r.simulate(n, some), r.simulate(n, 2*some)
	return short + (long-short)*float64(r.plan.Segments-some)/float64(some)
}

// simulate follows the executor of package cpu. At tick t, that does step 0 of segment t,
// step 1 of segment t-1, and so on. Its sends are at most one tick ahead of its other operations.
func (r *Run) simulate(n Network, segments int) float64 {
	steps := r.plan.Steps
	p := pipeline{Case: r.Case, Network: n, cores: make([]core, r.Ranks), nics: make([]nic, r.hosts())}
	opsDone := make([][]float64, steps+1) // by rank, after each of the latest steps
	for i := range opsDone {
		opsDone[i] = make([]float64, r.Ranks)
	}
	var done []float64
	for order := range (segments + steps - 1) * steps {
		step := order % steps
		segment := order/steps - step
		done = opsDone[order%len(opsDone)] // it is one tick and one step old
		switch {
		case segment == segments-1:
			p.step(r.last[step], done)
		case segment >= 0 && segment < segments:
			p.step(r.first[step], done)
		}
		for rank := range done {
			done[rank] = p.cores[rank].opsDone
		}
	}
	return slices.Max(done)
}

// A pipeline has the clocks of a simulation. It does not follow single messages: a rank has
// a step's data only when each of its senders has sent all of that step. That errs on the slow side.
type pipeline struct {
	Case
	Network
	cores []core // by rank
	nics  []nic  // by host
}

type core struct {
	sending interval // the latest step's sends
	opsDone float64
	busy    float64 // the time of all its work so far
}

type nic struct{ out, in interval } // the latest step's bytes

type interval struct{ start, end float64 }

var never = interval{math.Inf(1), 0}

func (i interval) union(o interval) interval {
	return interval{min(i.start, o.start), max(i.end, o.end)}
}

func (i interval) plus(delay float64) interval { return interval{i.start + delay, i.end + delay} }

// step runs one step on all ranks. Each may start to send at its time in ready.
func (p *pipeline) step(loads []load, ready []float64) {
	for host := range p.nics {
		p.send(host, loads, ready)
	}
	for host := range p.nics {
		p.arrive(host, loads)
	}
	for rank := range p.cores {
		p.operate(rank, &loads[rank])
	}
}

func (p *pipeline) ranksOf(host int) (first, end int) {
	return host * p.PerHost, min((host+1)*p.PerHost, p.Ranks)
}

// carry returns when a link that is free from some time on carries bytes, which reach it during offered.
func (p *pipeline) carry(free float64, offered interval, bytes int) interval {
	start := max(free, offered.start)
	return interval{start, max(start+float64(bytes)*p.perByte(), offered.end)}
}

// send runs the sends of a host's ranks, and passes their bytes through its NIC.
func (p *pipeline) send(host int, loads []load, ready []float64) {
	offered, bytes := never, 0
	for rank, end := p.ranksOf(host); rank < end; rank++ {
		c, l := &p.cores[rank], &loads[rank]
		start := max(c.sending.end, ready[rank])
		c.busy += l.sendTime
		c.sending = interval{start, max(start+l.sendTime, c.busy)}
		if l.out.messages > 0 {
			lastMessage := float64(l.out.bytes/l.out.messages) * p.perByte()
			offered = offered.union(interval{start + perSocketCall, c.sending.end + lastMessage})
			bytes += l.out.bytes
		}
	}
	if out := &p.nics[host].out; offered != never {
		*out = p.carry(out.end, offered, bytes)
	}
}

// arrive passes the bytes for a host's ranks through its NIC.
func (p *pipeline) arrive(host int, loads []load) {
	offered, bytes := never, 0
	for rank, end := p.ranksOf(host); rank < end; rank++ {
		bytes += loads[rank].in.bytes
		for _, from := range loads[rank].from {
			if source := int(from) / p.PerHost; source != host {
				offered = offered.union(p.nics[source].out)
			}
		}
	}
	if in := &p.nics[host].in; offered != never {
		*in = p.carry(in.end, offered.plus(p.Latency), bytes)
	}
}

// operate runs a rank's receives, and then its reductions and copies.
func (p *pipeline) operate(rank int, l *load) {
	c := &p.cores[rank]
	now := max(c.opsDone, c.sending.end)
	if len(l.from) > 0 {
		arrivals := p.arrivals(rank, l)
		lastMessage := l.recvTime / float64(len(l.from))
		now = max(max(now, arrivals.start)+l.recvTime, arrivals.end+lastMessage)
	}
	c.busy += l.recvTime + l.workTime
	c.opsDone = max(now+l.workTime, c.busy)
}

func (p *pipeline) arrivals(rank int, l *load) interval {
	arrivals := never
	if l.in.messages > 0 {
		arrivals = p.nics[rank/p.PerHost].in
	}
	first, end := p.ranksOf(rank / p.PerHost)
	for _, from := range l.from {
		if int(from) >= first && int(from) < end {
			arrivals = arrivals.union(p.cores[from].sending.plus(sharedLatency))
		}
	}
	return arrivals
}
