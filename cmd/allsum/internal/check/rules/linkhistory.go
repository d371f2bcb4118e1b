package rules

import (
	"fmt"
	"math"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file keeps the links of a burn-in, and finds those that are bad at times.

const (
	// A sample is bad if a try carried under dipShare of what the link usually does.
	dipShare = 0.5
	// A suspect must have minBad bad samples, oddsRatio times the share that the other links have,
	// and a chance of under maxChance that some suspect of its network looks as bad by accident.
	minBad, oddsRatio, maxChance = 3, 5, 0.003
	// A network is at fault if no suspect explains commonShare of its samples, and minCommon.
	// However long the burn-in goes on, it also is if most of its links were bad in minBad rounds.
	commonShare, minCommon = 0.05, 8
)

// A LinkHistory sums up the links of all rounds. Its size does not grow with their number.
type LinkHistory struct {
	links     []*linkRecord
	byKey     map[linkKey]*linkRecord
	mostlyBad map[networkKey]int // rounds
}

// A networkKey is what the links that are compared with each other have in common.
type networkKey struct{ over, network, withinHost string }

type linkKey struct {
	networkKey
	from, to string // hosts, or GPUs
}

func keyOf(l report.Link) linkKey {
	if len(l.GPUs) == 2 {
		return linkKey{networkKey{l.Over, l.Network, l.From}, fmt.Sprint("GPU ", l.GPUs[0]), fmt.Sprint("GPU ", l.GPUs[1])}
	}
	return linkKey{networkKey{l.Over, l.Network, ""}, l.From, l.To}
}

type linkRecord struct {
	linkKey
	sum              report.Link // as a report has it, except for the loss
	sumGbit, sumLoss float64
	rounds           int
	rates            int // the rounds in which no CPU was the limit
	slow, lossy      int // rounds
	badAt            report.Spans
}

// Add takes the links of a round, and returns how many of them were bad.
func (h *LinkHistory) Add(links []report.Link, during report.Span) (bad int) {
	if h.byKey == nil {
		h.byKey = map[linkKey]*linkRecord{}
		h.mostlyBad = map[networkKey]int{}
	}
	lead := map[networkKey]int{} // of the bad links over the good ones
	for _, l := range links {
		key := keyOf(l)
		if h.byKey[key] == nil {
			h.byKey[key] = &linkRecord{linkKey: key, sum: l}
			h.byKey[key].sum.Tries = 0
			h.links = append(h.links, h.byKey[key])
		}
		if h.byKey[key].add(l, during) {
			bad++
			lead[key.networkKey]++
		} else {
			lead[key.networkKey]--
		}
	}
	for network, n := range lead {
		if n > 0 {
			h.mostlyBad[network]++
		}
	}
	return bad
}

// add reports whether the sample is bad. A try that a busy CPU limited never makes it so.
func (r *linkRecord) add(l report.Link, during report.Span) (bad bool) {
	r.rounds++
	r.keepExtremes(l)
	worst, known := l.Worst()
	if known {
		r.rates++
		r.sumGbit += worst
	}
	// A link's worst tries are compared with each other, since only retests have the network to themselves.
	slow := l.Slow || known && worst < dipShare*r.sumGbit/float64(r.rates)
	lossy := l.Lossy
	if l.Loss != nil {
		r.sumLoss += *l.Loss
		lossy = lossy || max(*l.Loss, l.WorstLoss) >= lossyShare
	}
	switch {
	case lossy:
		r.lossy++
	case slow:
		r.slow++
	default:
		return false
	}
	r.sum.BadRounds++
	r.badAt = r.badAt.With(during)
	return true
}

func (r *linkRecord) keepExtremes(l report.Link) {
	worst, known := l.Worst()
	if before, had := r.sum.Worst(); had && (!known || before < worst) {
		worst, known = before, true
	}
	if l.GbitPerS > r.sum.GbitPerS {
		r.sum.GbitPerS = l.GbitPerS
		r.sum.CPUBound = l.CPUBound
	}
	if known && worst < r.sum.GbitPerS {
		r.sum.WorstGbit = &worst
	}
	if l.RTTMicro > 0 && (l.RTTMicro < r.sum.RTTMicro || r.sum.RTTMicro == 0) {
		r.sum.RTTMicro = l.RTTMicro
	}
	if l.Loss != nil {
		r.sum.WorstLoss = max(r.sum.WorstLoss, l.WorstLoss, *l.Loss)
	}
	r.sum.Tries += l.Tries
}

// A linkSuspect is a host's sending, its receiving, both, or the links between two hosts.
// Within a host, GPUs take the place of hosts.
type linkSuspect struct {
	node, peer string
	out, in    bool
}

func (r *linkRecord) suspects() []linkSuspect {
	return []linkSuspect{
		{node: r.from, out: true}, {node: r.to, in: true},
		{node: r.from, out: true, in: true}, {node: r.to, out: true, in: true},
		{node: min(r.from, r.to), peer: max(r.from, r.to)},
	}
}

// A tally counts samples.
type tally struct{ bad, all int }

func (t tally) plus(r *linkRecord) tally { return tally{t.bad + r.sum.BadRounds, t.all + r.rounds} }

func (t tally) share() float64 { return float64(t.bad) / float64(max(t.all, 1)) }

func tallyOf(links []*linkRecord) (t tally) {
	for _, r := range links {
		t = t.plus(r)
	}
	return t
}

// logChance bounds the chance that a part of the samples has so many of the bad ones, if these
// fall at random. It is Chernoff's bound for the binomial distribution.
func logChance(part, whole tally) float64 {
	expected := float64(part.all) / float64(whole.all)
	term := func(count int, expected float64) float64 {
		if count == 0 {
			return 0
		}
		return float64(count) * math.Log(expected*float64(whole.bad)/float64(count))
	}
	return term(part.bad, expected) + term(whole.bad-part.bad, 1-expected)
}

// likeliest returns the suspect whose bad samples chance explains the least, if chance does not explain them.
func likeliest(links []*linkRecord) (best linkSuspect, found bool) {
	tallies := map[linkSuspect]tally{}
	for _, r := range links {
		for _, s := range r.suspects() {
			tallies[s] = tallies[s].plus(r)
		}
	}
	whole := tallyOf(links)
	least := math.Log(maxChance / float64(len(tallies)))
	for _, r := range links { // in their order, so that ties always end alike
		for _, s := range r.suspects() {
			own := tallies[s]
			others := tally{whole.bad - own.bad, whole.all - own.all}
			if own.bad >= minBad && own.share() >= oddsRatio*others.share() && logChance(own, whole) < least {
				best, found = s, true
				least = logChance(own, whole)
			}
		}
	}
	return best, found
}

// Judge returns the links as a report has them, and a finding for those that have had more bad samples than chance explains.
func (h *LinkHistory) Judge() (j Judgement) {
	blamed := map[*linkRecord]bool{}
	blame := func(f report.Finding, links []*linkRecord) {
		j.Findings = append(j.Findings, f)
		for _, r := range links {
			blamed[r] = true
		}
	}
	keys, networks := lists.GroupBy(h.links, func(r *linkRecord) networkKey { return r.networkKey })
	for i, rest := range networks {
		hadOutage := h.mostlyBad[keys[i]] >= minBad
		for tallyOf(rest).bad >= minBad {
			s, found := likeliest(rest)
			if !found {
				break
			}
			if len(rest) == 2 { // what one end sends, the other receives
				s = linkSuspect{node: min(rest[0].from, rest[0].to), peer: max(rest[0].from, rest[0].to)}
			}
			own := slices.DeleteFunc(slices.Clone(rest), func(r *linkRecord) bool { return !slices.Contains(r.suspects(), s) })
			rest = slices.DeleteFunc(rest, func(r *linkRecord) bool { return slices.Contains(r.suspects(), s) })
			hadOutage = false // in a small network, a suspect has most of the links
			blame(h.intermittent(s, own, tallyOf(rest)), own)
		}
		if t := tallyOf(rest); hadOutage || t.bad >= minCommon && t.share() >= commonShare {
			blame(h.intermittent(linkSuspect{}, rest, tally{}), rest)
		}
	}
	for _, r := range h.links {
		l := r.sum
		l.Slow = blamed[r] && r.slow > 0
		l.Lossy = blamed[r] && r.lossy > 0
		if l.Loss != nil {
			l.Loss = new(math.Round(r.sumLoss/float64(r.rounds)*1e6) / 1e6)
		}
		j.Links = append(j.Links, l)
	}
	return j
}

// intermittent describes the bad samples of a suspect's links. The zero suspect is a whole network.
func (h *LinkHistory) intermittent(s linkSuspect, links []*linkRecord, others tally) report.Finding {
	f := report.Finding{ID: "link.intermittent", Severity: report.Error}
	var slow, lossy int
	var spans []report.Span
	var interfaces []string
	for _, r := range links {
		slow += r.slow
		lossy += r.lossy
		spans = append(spans, r.badAt...)
		if back := h.byKey[linkKey{r.networkKey, r.to, r.from}]; back != nil && r.to == s.node && s.peer == "" {
			r = back // which has the suspect's interface
		}
		interfaces = append(interfaces, r.sum.Interface)
	}
	f.At = f.At.With(spans...)
	f.Interface = joinNames(interfaces)
	symptom := "slow"
	if lossy > slow {
		symptom = "lossy"
	}

	network := links[0].networkKey
	switch {
	case s.node == "":
		f.Summary = fmt.Sprintf("links are %s at times, and no one end explains them", symptom)
		f.Fix = "look for other traffic, and at the switches and uplinks that the links share; with two hosts, check again with a third"
	case s.peer != "":
		f.Hosts = []string{s.node, s.peer}
		f.Exclude = f.Hosts[:1] // either would do
		f.Summary = fmt.Sprintf("the link between %s and %s is %s at times", s.node, s.peer, symptom)
		f.Fix = "check the switches between them, and each member of any bond"
	default:
		f.Hosts = []string{s.node}
		f.Exclude = f.Hosts
		f.Summary = fmt.Sprintf("the links %s%s%s %s are %s at times", textIf(!s.in, "from"), textIf(!s.out, "to"), textIf(s.in && s.out, "of"), s.node, symptom)
		f.Fix = fmt.Sprintf("on %s, reseat or replace the cable and transceivers, and look in `dmesg -T` and the switch's log at those times", s.node)
	}
	if host := network.withinHost; host != "" {
		f.Hosts = []string{host}
		f.Exclude = f.Hosts
		f.Summary = "on " + host + ", " + f.Summary
		f.Fix = fmt.Sprintf("on %s, read `nvidia-smi nvlink -e` or `amd-smi xgmi`, and look for other users of the GPUs", host)
	}
	f.Summary = textIf(network.network != "", "on %s, ", network.network) + f.Summary
	f.Message = fmt.Sprintf("of %d samples%s, %d were slow and %d lost packets, %v",
		tallyOf(links).all, Measured{Over: network.over}.through(), slow, lossy, f.At) +
		textIf(others.all > 0, "; on the other links, %d of %d were bad", others.bad, others.all)
	return f
}
