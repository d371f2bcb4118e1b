package ras

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// kinds are the collectives that NCCL counts, as torch.distributed names them.
var kinds = [...]string{"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"}

// counts says how many collectives of each of the [kinds] a rank has launched in one
// communicator. NCCL counts a call when the CPU hands it to the GPU, not when it ends.
// It does not count sends and receives, of which all-to-all, gather and scatter consist,
// nor calls in a CUDA graph.
type counts [len(kinds)]uint64

func (c *counts) UnmarshalJSON(data []byte) error {
	var n struct{ AllReduce, AllGather, ReduceScatter, Broadcast, Reduce uint64 }
	err := json.Unmarshal(data, &n)
	*c = counts{n.AllReduce, n.AllGather, n.ReduceScatter, n.Broadcast, n.Reduce}
	return err
}

func (c counts) total() (sum uint64) {
	for _, n := range c {
		sum += n
	}
	return sum
}

// beyond returns the calls that c has, and other has not.
func (c counts) beyond(other counts) counts {
	for kind := range c {
		c[kind] -= min(c[kind], other[kind])
	}
	return c
}

// shared returns the calls that both have.
func (c counts) shared(other counts) counts { return c.beyond(c.beyond(other)) }

// commonest returns the index of the kind with the most calls.
func (c counts) commonest() int { return slices.Index(c[:], slices.Max(c[:])) }

// kind names the calls if all are of one kind, and otherwise says "collective".
func (c counts) kind() string {
	if i := c.commonest(); c[i] > 0 && c[i] == c.total() {
		return kinds[i]
	}
	return "collective"
}

// String lists the counts, as in "6 all_reduce, 1 broadcast".
func (c counts) String() string {
	var parts []string
	for kind, n := range c {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", kinds[kind]))
		}
	}
	if len(parts) == 0 {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}
