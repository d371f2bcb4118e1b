package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// drawChart draws the speedups of each case as a bar for each state, on a scale of powers of two.
// It leaves out the cases with busy loops, which would not fit that scale.
func drawChart(results []*result) []byte {
	const left, perDoubling, top, row, bar, width = 280, 100, 56, 28, 11, 760
	colors := [states]string{sharedCache: "#6cb0f0", separateCaches: "#1f5fa8"}
	results = slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return r.busyLoops > 0 })
	x := func(ratio float64) float64 { return left + perDoubling*(1+math.Log2(min(max(ratio, 0.5), 12))) }
	bottom := top + row*len(results)
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1b1f24">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">Times faster than the best of tuned Open MPI and MPICH (bfloat16: Gloo)</text>
<text x="12" y="42" fill="#57606a">Geometric mean over message sizes. Light: the cores share a cache. Dark: they do not</text>
`, width, bottom+28)
	for _, tick := range []float64{0.5, 1, 2, 4, 8} {
		fmt.Fprintf(&b, `<path d="M%.0[1]f %[2]dV%[3]d" stroke="#d0d7de"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%[5]g×</text>`+"\n",
			x(tick), top, bottom, bottom+18, tick)
	}
	for i, r := range results {
		middle := top + row*i + row/2
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, middle+4, r.title)
		for in := range states {
			if mean, ok := r.speedup(allRuns, in); ok {
				y := middle - bar/2 + bar*int(in)
				fmt.Fprintf(&b, `<path d="M%.0f %dH%.0f" stroke="%s" stroke-width="%d"/>`, x(1), y, x(mean), colors[in], bar)
				fmt.Fprintf(&b, `<text x="%.0f" y="%d" font-size="11">%.1f×</text>`, x(max(mean, 1))+6, y+4, mean)
			}
		}
		b.WriteString("\n")
	}
	b.WriteString("</svg>\n")
	return []byte(b.String())
}
