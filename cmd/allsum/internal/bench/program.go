package bench

import (
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A program is one of nccl-tests' programs.
type program struct {
	name      string
	kind      coll.Kind // the collective whose results it must give
	parts     bool      // its size is that of all ranks' parts together
	noInPlace bool      // it cannot work in place
	// bus returns the ratio of bus bandwidth to algorithm bandwidth, on n ranks.
	bus func(n float64) float64
}

func one(float64) float64 { return 1 }

// othersFraction returns the fraction of n equal parts that belongs to the other ranks.
func othersFraction(n float64) float64 { return (n - 1) / n }

const hypercube = "hypercube"

var programs = []program{
	{name: "all_reduce", kind: coll.AllReduce, bus: func(n float64) float64 { return 2 * othersFraction(n) }},
	{name: "broadcast", kind: coll.Broadcast, bus: one},
	{name: "reduce", kind: coll.Reduce, bus: one},
	{name: "all_gather", kind: coll.AllGather, parts: true, bus: othersFraction},
	{name: "reduce_scatter", kind: coll.ReduceScatter, parts: true, bus: othersFraction},
	{name: "gather", kind: coll.Gather, parts: true, bus: othersFraction},
	{name: "scatter", kind: coll.Scatter, parts: true, bus: othersFraction},
	{name: "alltoall", kind: coll.AllToAll, parts: true, noInPlace: true, bus: othersFraction},
	{name: "alltoallv", kind: coll.AllToAllV, parts: true, noInPlace: true, bus: othersFraction},
	{name: "sendrecv", kind: coll.Send, noInPlace: true, bus: one},
	{name: hypercube, kind: coll.AllGather, parts: true, bus: one},
}

// Programs returns the names of what can be timed.
func Programs() []string {
	var names []string
	for _, p := range programs {
		names = append(names, p.name)
	}
	return names
}

var separators = strings.NewReplacer("_", "", "-", "")

// Lookup returns the name in Programs for a word such as "allreduce", or "".
// It also reports whether the word is the name of nccl-tests' file, such as
// "all_reduce_perf" or "all_reduce_perf_mpi".
func Lookup(word string) (name string, isFile bool) {
	word, _, isFile = strings.Cut(strings.ToLower(word), "_perf")
	if p := find(word); p != nil {
		return p.name, isFile
	}
	return "", false
}

func find(name string) *program {
	for i := range programs {
		if separators.Replace(programs[i].name) == separators.Replace(name) {
			return &programs[i]
		}
	}
	return nil
}

// pairwise reports whether the program is made of sends and receives.
func (p *program) pairwise() bool { return p.kind == coll.Send || p.name == hypercube }

// A shape is the lengths of the buffers for a requested size.
type shape struct {
	ranks int
	count int // elements in the buffer, or in one rank's part
	total int // elements in the larger buffer
	// uneven has alltoallv's counts, by how many places ahead the receiver is.
	uneven []int
}

// The bytes in a rank's part are a multiple of partAlign.
const partAlign = 16

func (p *program) shape(bytes int, typ elem.Type, ranks int, spread float64) shape {
	s := shape{ranks: ranks, count: bytes / typ.Size()}
	s.total = s.count
	if !p.parts {
		return s
	}
	unit := partAlign / typ.Size()
	s.count = s.count / ranks / unit * unit
	s.total = s.count * ranks
	if p.kind == coll.AllToAllV {
		// The rank k places ahead gets less, and the one k places behind gets as much more, so all totals stay equal.
		s.uneven = make([]int, ranks)
		s.uneven[0] = s.count
		for near, far := 1, ranks-1; near <= far; near, far = near+1, far-1 {
			shift := int(spread*float64(s.count)*float64(far-near)/float64(max(ranks-2, 1))) / unit * unit
			s.uneven[near], s.uneven[far] = s.count-shift, s.count+shift
		}
	}
	return s
}

// between returns the elements that one rank sends to another in alltoallv.
func (s *shape) between(from, to int) int { return s.uneven[(to-from+s.ranks)%s.ranks] }

// bandwidths returns the algorithm bandwidth and the bus bandwidth, in GB/s.
func (p *program) bandwidths(bytes, ranks int, micros float64) (alg, bus float64) {
	if micros <= 0 {
		return 0, 0
	}
	alg = float64(bytes) / micros / 1e3
	if p.name == hypercube {
		alg *= othersFraction(float64(ranks))
	}
	return alg, alg * p.bus(float64(ranks))
}

// redop returns what the table shows for an operator.
func (p *program) redop(op elem.Op) string {
	switch {
	case p.kind.Reduces() || p.kind == coll.Send:
		return op.String()
	case p.name == hypercube:
		return ""
	}
	return "none"
}
