package gpuhealth

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/lists"
)

// The tensor cores run for loadTime. The rate is that of the second half, when the clocks have settled at the power limit.
const loadTime = 10 * time.Second

// seeds is how many different inputs the launches take in turn.
const seeds = 8

func (t *Test) testArithmetic() error {
	if t.tensorTest == nil {
		t.NotTested = append(t.NotTested, "the tensor cores (the test needs Ampere or later)")
		return nil
	}
	var results comparison
	var rates []float64
	var busy time.Duration
	for launch := 0; launch < seeds || busy < loadTime; launch++ {
		took, err := t.timed(func() error { return t.tensorTest.Launch(launch % seeds) })
		if err != nil {
			return err
		}
		warps, err := t.tensorTest.Results()
		if err != nil {
			return err
		}
		results.add(launch%seeds, warps)
		busy += took
		rates = append(rates, t.tensorTest.Operations()/took.Seconds()/1e12)
	}
	settled := slices.Sorted(slices.Values(rates[len(rates)/2:]))
	t.TFLOPS = rounded(settled[len(settled)/2])
	t.Digest = results.digest()
	if wrong := results.describeWrong(); wrong != "" {
		t.Wrong = append(t.Wrong, wrong)
	}
	return nil
}

// A comparison holds each warp's result against the one that most warps got in the first launch with its seed.
type comparison struct {
	want            []kernels.Digest // by seed
	warps, wrong    int
	multiprocessors []int // on which a result was wrong
}

// add takes the results of a launch. The seeds first come in order.
func (c *comparison) add(seed int, warps []kernels.WarpResult) {
	if seed == len(c.want) {
		c.want = append(c.want, lists.Commonest(warps, func(w kernels.WarpResult) kernels.Digest { return w.Digest }))
	}
	c.warps += len(warps)
	for _, w := range warps {
		if w.Digest != c.want[seed] {
			c.wrong++
			c.multiprocessors = append(c.multiprocessors, w.Multiprocessor)
		}
	}
	c.multiprocessors = lists.Distinct(c.multiprocessors)
}

func (c *comparison) digest() string {
	hash := fnv.New64a()
	fmt.Fprint(hash, c.want)
	return fmt.Sprintf("%016x", hash.Sum64())
}

func (c *comparison) describeWrong() string {
	if c.wrong == 0 {
		return ""
	}
	return fmt.Sprintf("its tensor cores gave other bits for equal inputs in %d of %d results, on multiprocessor %s",
		c.wrong, c.warps, lists.Fold(c.multiprocessors))
}
