package schedule

import (
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// maxScratch is the most bytes that the executor should keep for the segments in
// flight. Where a rule's segments would need more, they are made shorter.
const maxScratch = 6 << 20

// scratchPerKiB returns the most bytes of scratch memory that a rank needs for each KiB of a segment.
func (t *Topology) scratchPerKiB(c *coll.Call, a algorithm, steps int) int {
	var tmp, inputs int
	switch {
	case a == bruck:
		tmp = 2 * kib
	case a != direct && (allGathers | reduceScatters | gathers | scatters).has(c.Kind):
		tmp = kib // the packed vector
	}
	if c.Kind.Reduces() {
		var partials int
		partials, inputs = t.reductionPerKiB(c.Type, a)
		tmp += partials
	}
	if c.Kind == coll.Reduce { // a leader also keeps the result that it passes to the root
		tmp *= 2
	}
	return (steps+1)*tmp + inputs // each segment in flight has its own Tmp
}

// reductionPerKiB returns the bytes of partial results in all tiers, and the
// most bytes that one tier receives from the network, for each KiB of a segment.
func (t *Topology) reductionPerKiB(typ elem.Type, a algorithm) (partials, inputs int) {
	shard := kib
	for level := range t.tiers {
		tier := &t.tiers[level]
		if a == scatterGather || a == direct {
			shard = shard/tier.leaders + 1
		}
		if !tier.shared {
			inputs = max(inputs, (tier.largest-1)*shard)
		}
		if level == 0 {
			shard *= typ.Wide().Size() / typ.Size()
		}
		partials += shard
	}
	return partials, inputs
}
