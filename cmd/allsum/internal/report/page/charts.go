package page

import (
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"
)

// Curves show a quantity against sizes in bytes, on a logarithmic axis.
type Curves struct {
	Quantity, Unit string
	Logarithmic    bool // the quantity's axis too
	Series         []Series
}

// A Series is one curve, with its points in the order of their sizes. Points whose
// size or value is 0 are left out.
type Series struct {
	Name   string
	Points []Point
}

// A Point is the value at one size.
type Point struct {
	Bytes int
	Value float64
}

// lineStyles tell curves apart by their dashes and marks, as well as by colour.
var lineStyles = []struct{ colour, dashes, mark string }{
	{"#0b5cad", "none", "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0"},
	{"#c25400", "6 4", "m0-4l4 7h-8z"},
	{"#1b2129", "2 3", "m-3-3h6v6h-6z"},
}

// SVG draws the curves, or nothing if they have no points.
func (cs Curves) SVG() template.HTML {
	const (
		width, height   = 500, 320
		left, right     = 62, width - 28
		top, bottom     = 34, height - 40
		maxMarkedPoints = 64
	)
	drawn := func(p Point) bool { return p.Bytes > 0 && p.Value > 0 }
	first, last := math.Inf(1), 0.0 // the range of the sizes, as powers of two
	least, most := math.Inf(1), 0.0 // the range of the values
	for _, s := range cs.Series {
		for _, p := range s.Points {
			if drawn(p) {
				size := math.Log2(float64(p.Bytes))
				first, last = min(first, size), max(last, size)
				least, most = min(least, p.Value), max(most, p.Value)
			}
		}
	}
	if most == 0 {
		return ""
	}
	first, last = math.Floor(first), math.Ceil(last)
	if first == last {
		first, last = max(first-1, 0), last+1
	}
	ticks, scale := linearTicks(most), func(v float64) float64 { return v }
	if cs.Logarithmic {
		ticks, scale = logTicks(least, most), math.Log10
	}
	low, high := scale(ticks[0]), scale(ticks[len(ticks)-1])
	x := func(log2 float64) float64 { return left + (right-left)*(log2-first)/(last-first) }
	y := func(v float64) float64 { return bottom - (bottom-top)*min(max((scale(v)-low)/(high-low), 0), 1) }

	var c canvas
	for _, tick := range ticks {
		c.line(left, y(tick), right, y(tick), "grid")
		c.text(left-6, y(tick)+4, "end", tickLabel(tick))
	}
	step := math.Ceil((last - first) / 6)
	for size := last; size >= first; size -= step {
		c.line(x(size), bottom, x(size), bottom+4, "axis")
		c.text(x(size), bottom+17, "mid", Bytes(math.Exp2(size)))
	}
	c.line(left, bottom, right, bottom, "axis")
	c.text((left+right)/2, height-4, "mid", "size")
	c.text(0, 14, "strong", cs.Quantity+", "+cs.Unit)
	legendX := 220.0
	for i, s := range cs.Series {
		style := lineStyles[i%len(lineStyles)]
		stroke := func(d string) {
			fmt.Fprintf(&c.b, `<path class="curve" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s" d="%s"/>`,
				style.colour, style.dashes, d)
		}
		mark := func(at string) { fmt.Fprintf(&c.b, `<path fill="%s" d="M%s%s"/>`, style.colour, at, style.mark) }
		var through []string
		for _, p := range s.Points {
			if !drawn(p) {
				continue
			}
			at := px(x(math.Log2(float64(p.Bytes)))) + " " + px(y(p.Value))
			through = append(through, at)
			if len(s.Points) <= maxMarkedPoints {
				tooltip := fmt.Sprintf("%s, %s: %s %s", s.Name, Bytes(float64(p.Bytes)), Number(p.Value), cs.Unit)
				c.withTooltip(tooltip, func() { mark(at) })
			}
		}
		if len(through) > 0 {
			stroke("M" + strings.Join(through, "L"))
			stroke("M" + px(legendX) + " 10h30")
			mark(px(legendX+15) + " 10")
			c.text(legendX+36, 14, "ink", s.Name)
			legendX += 44 + textWidth(s.Name)
		}
	}
	return c.svg("curves", cs.Quantity+" by size", width, height)
}

// logTicks returns powers of ten around a range.
func logTicks(least, most float64) []float64 {
	from := max(math.Floor(math.Log10(least)), -9)
	to := max(min(math.Ceil(math.Log10(most)), 12), from+1)
	var ticks []float64
	for power := from; power <= to; power++ {
		ticks = append(ticks, math.Pow(10, power))
	}
	return ticks
}

// Bytes writes a size, as in "512 KiB".
func Bytes(n float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; n >= 1024 && len(units) > 1; n /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.4g %s", n, units[0])
}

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
