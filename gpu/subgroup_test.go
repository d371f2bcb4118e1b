package gpu_test

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
)

func TestOverlappingSubgroups(t *testing.T) {
	job{size: 3}.runWithNCCLAndIPC(t, func(t *testing.T) {
		g := join(t, config(t))
		for i, list := range [][]int{{1, 0}, {2, 1}, {0, 2}, {2}, {2, 0, 1}, {1, 0}} {
			if !slices.Contains(list, g.Rank()) {
				continue
			}
			sub, err := g.Subgroup(t.Context(), list)
			must(t, err)
			all := zeros[int](t, sub, len(list))
			must(t, sub.Do(t.Context(), allsum.AllGather(all, array(t, g, g.Rank()))))
			expect(t, all, list...)
			if i == 1 { // the others stay open, for the joined group to close
				must(t, sub.Close())
			}
		}
		must(t, g.Close())
	})
}
