package costmodel

import (
	"math/bits"

	"github.com/allsum-go/allsum/internal/coll"
)

// Textbook returns the time of the best algorithm for the case among those of Thakur,
// Rabenseifner and Gropp (2005) and of Chan et al. (2007), and their two-level forms.
func (c Case) Textbook(network Network) float64 {
	_, bytes := c.call()
	n := float64(bytes)
	perHost := min(c.PerHost, c.Ranks)
	const gamma = 2 * perByteRead

	// In a two-level form, each host acts as one process. Either one leader
	// reduces for it, or each of its ranks reduces a share.
	local := level{perHost, sharedLatency + 2*perSlot, 2 * perByteRead, perByteRead} // it reduces a message in place
	leaders := level{c.hosts(), network.Latency + 2*perSocketCall, network.perByte(), gamma}
	shares := leaders
	shares.gamma /= float64(perHost)
	// A ring through all ranks crosses each NIC only once.
	ring := level{c.Ranks, leaders.alpha, max(leaders.beta, local.beta), gamma}

	ownPart := readTime(bytes / c.Ranks) // the formulas leave out this copy, which any algorithm needs
	switch c.Kind {
	case coll.Barrier:
		return local.barrier() + leaders.barrier()
	case coll.Broadcast:
		return leaders.broadcast(n) + local.broadcast(n)
	case coll.Reduce:
		return min(
			local.reduce(n)+leaders.reduce(n),
			local.reduceScatter(n)+shares.reduce(n)+local.gather(n))
	case coll.AllReduce:
		return min(
			local.allReduce(n)+leaders.sharedBy(perHost).allReduce(n),
			local.reduce(n)+leaders.allReduce(n)+local.broadcast(n),
			local.reduceScatter(n)+shares.allReduce(n)+local.allGather(n),
			ring.pairwise(n, gamma)+ring.pairwise(n, 0))
	case coll.AllGather, coll.AllGatherV:
		return ownPart + min(leaders.allGather(n)+local.allGather(n), ring.pairwise(n, 0))
	case coll.ReduceScatter, coll.ReduceScatterV:
		return min(local.reduceScatter(n)+shares.reduceScatter(n), ring.pairwise(n, gamma))
	case coll.Gather, coll.GatherV, coll.Scatter, coll.ScatterV:
		return ownPart + leaders.gather(n) + local.gather(n/float64(leaders.p))
	case coll.AllToAll:
		eachRank := leaders.sharedBy(perHost)
		eachRank.alpha *= float64(perHost) // a message for each rank of a host
		return ownPart + min(
			local.allToAll(n)+leaders.sharedBy(perHost).allToAll(n),
			local.pairwise(n/float64(leaders.p), 0)+eachRank.pairwise(n, 0))
	}
	panic("costmodel: no formula for " + c.Kind.String())
}

// A level is p processes with links of one kind. A message of n bytes
// takes alpha + n*beta, and to reduce it takes n*gamma.
type level struct {
	p                  int
	alpha, beta, gamma float64
}

// sharedBy returns the level for one of several ranks that use each link at once.
func (l level) sharedBy(ranks int) level {
	l.beta *= float64(ranks)
	return l
}

// log is the base 2 logarithm of p, rounded up.
func (l level) log() float64 { return float64(bits.Len(uint(l.p - 1))) }

// others returns the bytes in all parts but one.
func (l level) others(n float64) float64 { return n * float64(l.p-1) / float64(l.p) }

// powerOfTwo returns the processes that can halve or double, and what the
// others take to hand their vectors to those, and to get back some bytes.
func (l level) powerOfTwo(n, back float64) (core level, extra float64) {
	core = l
	core.p = 1 << (bits.Len(uint(l.p)) - 1)
	if core.p < l.p {
		extra = 2*l.alpha + n*(l.beta+l.gamma) + back*l.beta
	}
	return core, extra
}

func (l level) binomialTree(n, gamma float64) float64 {
	return l.log() * (l.alpha + n*(l.beta+gamma))
}

// pairwise is also the time of a ring.
func (l level) pairwise(n, gamma float64) float64 {
	return float64(l.p-1)*l.alpha + l.others(n)*(l.beta+gamma)
}

// barrier is the dissemination barrier.
func (l level) barrier() float64 { return l.log() * l.alpha }

// gather is a binomial tree, and so is a scatter.
func (l level) gather(n float64) float64 { return l.log()*l.alpha + l.others(n)*l.beta }

// allGather is recursive doubling, or Bruck's algorithm.
func (l level) allGather(n float64) float64 { return l.gather(n) }

func (l level) broadcast(n float64) float64 {
	return min(l.binomialTree(n, 0), l.gather(n)+l.allGather(n))
}

func (l level) reduceScatter(n float64) float64 {
	core, extra := l.powerOfTwo(n, n/float64(l.p))
	recursiveHalving := core.log()*l.alpha + core.others(n)*(l.beta+l.gamma) + extra
	return min(recursiveHalving, l.pairwise(n, l.gamma))
}

func (l level) reduce(n float64) float64 {
	return min(l.binomialTree(n, l.gamma), l.reduceScatter(n)+l.gather(n))
}

func (l level) allReduce(n float64) float64 {
	core, extra := l.powerOfTwo(n, n)
	recursiveDoubling := core.binomialTree(n, l.gamma) + extra
	return min(recursiveDoubling, l.reduceScatter(n)+l.allGather(n), l.reduce(n)+l.broadcast(n))
}

func (l level) allToAll(n float64) float64 {
	bruck := l.log() * (l.alpha + n/2*l.beta)
	return min(bruck, l.pairwise(n, 0))
}
