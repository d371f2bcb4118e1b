package page

import (
	"fmt"
	"html/template"
	"slices"
)

// Histogram draws how many links have each rate, in Gbit/s. Even a bar of one
// link is tall enough to see. There must be at least one rate.
func Histogram(rates []float64, median, width, height float64) template.HTML {
	const left, top, bins = 12, 40, 50
	right, bottom := width-24, height-38
	ticks := linearTicks(slices.Max(rates) * 1.02)
	most := ticks[len(ticks)-1]
	x := func(rate float64) float64 { return left + (right-left)*min(max(rate/most, 0), 1) }
	var counts [bins]int
	for _, rate := range rates {
		counts[min(int((x(rate)-left)/(right-left)*bins), bins-1)]++
	}
	var c canvas
	tallest := slices.Max(counts[:])
	free := 0.0 // where the last label ends
	for i, count := range counts {
		if count == 0 {
			continue
		}
		from, to := most*float64(i)/bins, most*float64(i+1)/bins
		tall := max((bottom-top)*float64(count)/float64(tallest), 4)
		class := "bar"
		if (from+to)/2 < 0.6*median {
			class = "bar low"
		}
		c.withTooltip(fmt.Sprintf("%d from %s to %s Gbit/s", count, Number(from), Number(to)), func() {
			c.path(class, box(x(from)+.5, bottom-tall, x(to)-x(from)-1, tall))
		})
		middle := x((from + to) / 2)
		half := textWidth(fmt.Sprint(count)) / 2
		peak := count >= slices.Max(counts[max(i-2, 0):min(i+3, bins)])
		fits := 2*half < x(to)-x(from)
		if (peak || fits) && middle-half >= free {
			c.text(middle, bottom-tall-4, "mid small ink", fmt.Sprint(count))
			free = middle + half
		}
	}
	c.line(left, bottom, right, bottom, "axis")
	for _, tick := range ticks {
		c.line(x(tick), bottom, x(tick), bottom+4, "axis")
		c.text(x(tick), bottom+17, "mid", tickLabel(tick))
	}
	c.text((left+right)/2, height-4, "mid", "Gbit/s")
	c.line(x(median), 16, x(median), 26, "dashed")
	c.text(min(max(x(median), 50), width-50), 12, "mid ink", "median "+Number(median))
	return c.svg("histogram", "How many links have each rate", width, height)
}
