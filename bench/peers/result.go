package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// A result is the microseconds of one case, by contender, size and round.
// Contender 0 is allsum.
type result struct {
	benchCase
	contenders []contender
	times      [][][]float64
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// best returns the peer with the lowest median at a size.
func (r *result) best(size int) int {
	peers := lists.UpTo(len(r.times))[1:]
	return slices.MinFunc(peers, func(a, b int) int { return cmp.Compare(median(r.times[a][size]), median(r.times[b][size])) })
}

// speedup returns the geometric mean, over the sizes, of how many times faster
// allsum is than the best peer, where pick reduces the times of all rounds to one.
func (r *result) speedup(pick func(rounds []float64) float64) float64 {
	logs := 0.0
	for size := range r.sizes {
		logs += math.Log(pick(r.times[r.best(size)][size]) / pick(r.times[0][size]))
	}
	return math.Exp(logs / float64(len(r.sizes)))
}

// spread returns the least and the most speedup within single rounds.
func (r *result) spread() (least, most float64) {
	each := make([]float64, len(r.times[0][0]))
	for round := range each {
		each[round] = r.speedup(func(rounds []float64) float64 { return rounds[round] })
	}
	return slices.Min(each), slices.Max(each)
}

// digits writes three significant digits, or a whole number.
func digits(x float64) string {
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(x)))), 64)
}

// printTables writes one table of ratios and one of times. An unusual size goes in the last column.
func printTables(results []result) {
	const sizes = "8 B | 4 KiB | 64 KiB | 1 MiB | 4 MiB | 64 MiB |"
	cells := func(r *result, cell func(size int) string) string {
		first := slices.Index(usualSizes, r.sizes[0])
		if first < 0 {
			first = len(usualSizes) - 1
		}
		text := strings.Repeat(" |", first)
		for size := range r.sizes {
			text += " " + cell(size) + " |"
		}
		return text + strings.Repeat(" |", len(usualSizes)-first-len(r.sizes))
	}
	fmt.Printf("| Times faster | Mean | Spread | %s\n|---|%s\n", sizes, strings.Repeat("--:|", len(usualSizes)+2))
	for _, r := range results {
		least, most := r.spread()
		ratios := cells(&r, func(size int) string {
			return fmt.Sprintf("%.2f", median(r.times[r.best(size)][size])/median(r.times[0][size]))
		})
		fmt.Printf("| %s | **%.2f** | %.1f–%.1f |%s\n", r.title, r.speedup(median), least, most, ratios)
	}
	fmt.Printf("\n| µs: allsum / best peer | %s\n|---|%s\n", sizes, strings.Repeat("--:|", len(usualSizes)))
	for _, r := range results {
		fmt.Printf("| %s |%s\n", r.title, cells(&r, func(size int) string {
			best := r.best(size)
			ours, theirs := median(r.times[0][size]), median(r.times[best][size])
			return fmt.Sprintf("%s / %s %c", digits(ours), digits(theirs), r.contenders[best].name[0])
		}))
	}
}

// drawChart draws each case's speedup as a bar, on a scale of powers of two.
func drawChart(results []result) []byte {
	const left, perDoubling, top, row, width = 250, 100, 56, 22, 760
	x := func(ratio float64) float64 { return left + perDoubling*(1+math.Log2(min(max(ratio, 0.5), 12))) }
	bottom := top + row*len(results)
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1b1f24">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">Times faster than the best of tuned Open MPI and MPICH (bfloat16: Gloo)</text>
<text x="12" y="42" fill="#57606a">Geometric mean over message sizes; lines span single rounds</text>
`, width, bottom+28)
	for _, tick := range []float64{0.5, 1, 2, 4, 8} {
		fmt.Fprintf(&b, `<path d="M%.0[1]f %[2]dV%[3]d" stroke="#d0d7de"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%[5]g×</text>`+"\n",
			x(tick), top, bottom, bottom+18, tick)
	}
	for i, r := range results {
		y := top + row*i + row/2
		ratio := r.speedup(median)
		least, most := r.spread()
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+4, r.title)
		fmt.Fprintf(&b, `<path d="M%.0f %dH%.0f" stroke="#6cb0f0" stroke-width="14"/>`, x(1), y, x(ratio))
		fmt.Fprintf(&b, `<path d="M%.0f %dH%.0f" stroke="#1b1f24"/>`, x(least), y, x(most))
		fmt.Fprintf(&b, `<text x="%.0f" y="%d">%.1f×</text>`+"\n", x(max(most, ratio, 1))+6, y+4, ratio)
	}
	b.WriteString("</svg>\n")
	return []byte(b.String())
}
