package page

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"math"
	"slices"
	"strings"
)

// A Heatmap shows the rates of links, with a row for each sender and a column for each
// receiver. Slower is darker, and slow links are framed, so that it can be read without colour.
type Heatmap struct {
	Ends   []End
	Cells  map[Pair]Cell
	Median float64
}

// An End is a host or a GPU.
type End struct {
	Name            string
	Sends, Receives Side
}

// A Side is the links of an End in one direction.
type Side struct {
	Median float64
	Blamed bool // an error names it, and explains one of these links that is slow
}

// A Pair indexes Ends.
type Pair struct{ From, To int }

// A Cell is one link.
type Cell struct {
	Rate  float64
	Slow  bool   // or lossy
	Title string // the tooltip, in a map of up to MaxDetailedEnds ends
}

// MaxDetailedEnds is the number of ends up to which each cell is drawn separately,
// with a tooltip.
const MaxDetailedEnds = 32

// shades has the lowest fraction of the median for each shade, from light to dark.
var shades = []struct {
	least float64
	words string
}{{0.9, "90% or more"}, {0.75, "75-90%"}, {0.6, "60-75%"}, {0.3, "30-60%"}, {0, "under 30%"}}

func (h Heatmap) shade(rate float64) int {
	for i, s := range shades {
		if rate >= s.least*h.Median {
			return i
		}
	}
	return len(shades) - 1
}

// A grid is a Heatmap being drawn.
type grid struct {
	Heatmap
	canvas
	left, top  float64 // where the cells begin
	cell, side float64 // the width of one cell, and of all
}

const barRoom = 64 // for the medians, beside and below the cells

// SVG draws the map.
func (h Heatmap) SVG() template.HTML {
	g := &grid{Heatmap: h}
	longest := 0.0
	for _, end := range h.Ends {
		longest = max(longest, textWidth(shorten(end.Name)))
	}
	n := float64(len(h.Ends))
	g.left = max(longest+44, 64)
	g.top = longest + 44
	g.cell = min(52, 768/n)
	if g.cell >= 2 {
		g.cell = math.Floor(g.cell)
	}
	g.side = n * g.cell
	horizontal := longest+8 < g.cell // the names fit above their columns
	if horizontal {
		g.top = 44
	}
	g.text(g.left+g.side/2, 12, "mid", "receiver")
	g.verticalText(12, g.top+g.side/2, "mid", "sender")
	pairs := slices.SortedFunc(maps.Keys(h.Cells), func(a, b Pair) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	if len(h.Ends) <= MaxDetailedEnds {
		g.eachCell(pairs)
	} else {
		g.mergedCells(pairs)
	}
	g.path("axis", box(g.left-.5, g.top-.5, g.side+1, g.side+1))
	g.frames(slices.DeleteFunc(pairs, func(p Pair) bool { return !h.Cells[p].Slow }))
	g.labels(func(e End) Side { return e.Sends }, func(at float64, class, name, arrow string) {
		g.text(g.left-7, g.top+at+4, "end "+class, name+arrow)
	})
	g.labels(func(e End) Side { return e.Receives }, func(at float64, class, name, arrow string) {
		if horizontal {
			g.text(g.left+at, g.top-9, "mid "+class, name)
		} else {
			g.verticalText(g.left+at+4, g.top-7, class, strings.Replace(arrow, " ▸", "◂ ", 1)+name)
		}
	})
	g.bars()
	description := fmt.Sprintf("The rates of %d links, by sender and receiver", len(h.Cells))
	return g.svg("map", description, g.left+g.side+barRoom+16, g.top+g.side+barRoom+12)
}

// shorten keeps both ends of a long name, since either may tell it from the others.
func shorten(name string) string {
	if r := []rune(name); len(r) > 20 {
		return string(r[:9]) + "…" + string(r[len(r)-10:])
	}
	return name
}

// area returns the path of a block of cells, grown on each side.
func (g *grid) area(b block, grow float64) string {
	x, y := g.left+float64(b.To)*g.cell, g.top+float64(b.From)*g.cell
	return box(x-grow, y-grow, float64(b.columns)*g.cell+2*grow, float64(b.rows)*g.cell+2*grow)
}

// areas returns the path of some cells, merged into blocks.
func (g *grid) areas(pairs []Pair, grow float64) string {
	var d strings.Builder
	for _, b := range blocks(pairs) {
		d.WriteString(g.area(b, grow))
	}
	return d.String()
}

func (g *grid) eachCell(pairs []Pair) {
	for _, p := range pairs {
		c := g.Cells[p]
		shade := g.shade(c.Rate)
		g.withTooltip(c.Title, func() {
			g.path(fmt.Sprint("shade", shade), g.area(block{p, 1, 1}, -.5))
			rate := Number(c.Rate)
			if textWidth(rate) > g.cell {
				return
			}
			class := "mid ink"
			if shade >= 3 {
				class = "mid white"
			}
			g.text(g.left+(float64(p.To)+.5)*g.cell, g.top+(float64(p.From)+.5)*g.cell+4, class, rate)
		})
	}
}

// mergedCells draws all cells of a shade as one path, the darkest last. Tiny cells are
// enlarged, so that they can be seen.
func (g *grid) mergedCells(pairs []Pair) {
	byShade := make([][]Pair, len(shades))
	for _, p := range pairs {
		shade := g.shade(g.Cells[p].Rate)
		byShade[shade] = append(byShade[shade], p)
	}
	g.b.WriteString(`<g shape-rendering="crispEdges">`)
	for shade, pairs := range byShade {
		minSize := float64(2 + min(shade, 1)) // in pixels
		g.path(fmt.Sprint("shade", shade), g.areas(pairs, max(0, (minSize-g.cell)/2)))
	}
	g.b.WriteString("</g>")
}

// frames draws a line around slow links, which stays large when cells are small.
func (g *grid) frames(slow []Pair) {
	grow := max(0, (10-g.cell)/2)
	d := g.areas(slow, grow)
	if grow == 0 {
		g.path("halo", d)
	}
	g.path("slow", d)
}

// A block is a rectangle of cells, from its top left.
type block struct {
	Pair
	rows, columns int
}

// blocks covers pairs, which are sorted by row and then column, with few rectangles.
func blocks(pairs []Pair) []block {
	var all []block
	above := map[block]int{} // an index into all, by the row that would extend it
	for i := 0; i < len(pairs); {
		run := block{pairs[i], 1, 1}
		for i+run.columns < len(pairs) && pairs[i+run.columns] == (Pair{run.From, run.To + run.columns}) {
			run.columns++
		}
		i += run.columns
		at, ok := above[run]
		if ok {
			all[at].rows++
		} else {
			at = len(all)
			all = append(all, run)
		}
		run.From++
		above[run] = at
	}
	return all
}

// labels names as many ends as there is room for, the blamed ones first.
func (g *grid) labels(side func(End) Side, draw func(at float64, class, name, arrow string)) {
	const labelPitch = 14
	spacing := int(math.Ceil(labelPitch / g.cell))
	taken := make([]bool, len(g.Ends))
	label := func(i int) {
		if taken[i] {
			return
		}
		for near := max(i-spacing+1, 0); near < min(i+spacing, len(taken)); near++ {
			taken[near] = true
		}
		class, arrow := "", ""
		if side(g.Ends[i]).Blamed {
			class, arrow = "strong", " ▸"
		}
		draw((float64(i)+.5)*g.cell, class, shorten(g.Ends[i].Name), arrow)
	}
	for i, end := range g.Ends {
		if side(end).Blamed {
			label(i)
		}
	}
	step := 1
	for spacing > 1 && step < spacing {
		step *= 2
	}
	for i := 0; i < len(g.Ends); i += step {
		label(i)
	}
}

// bars draws each end's medians. They show a slow host even where few links were sampled.
func (g *grid) bars() {
	const full = (barRoom - 12) / 1.25
	right, bottom := g.left+g.side+8, g.top+g.side+8
	var normal, low strings.Builder
	for i, end := range g.Ends {
		for direction, rate := range []float64{end.Sends.Median, end.Receives.Median} {
			if !(rate > 0 && g.Median > 0) {
				continue
			}
			length := max(full*min(rate/g.Median, 1.25), 2)
			thick := min(g.cell, max(g.cell*.6, 4))
			d := &normal
			if g.shade(rate) >= 3 {
				thick = max(thick, 3)
				d = &low
			}
			at := (float64(i)+.5)*g.cell - thick/2
			if direction == 0 {
				d.WriteString(box(right, g.top+at, length, thick))
			} else {
				d.WriteString(box(g.left+at, bottom, thick, length))
			}
		}
	}
	g.path("bar", normal.String())
	g.path("bar low", low.String())
	g.line(right+full, g.top, right+full, g.top+g.side, "dashed")
	g.line(g.left, bottom+full, g.left+g.side, bottom+full, "dashed")
	g.text(right, g.top-9, "small", "sends")
	g.text(g.left-7, bottom+12, "small end", "receives")
}

// Legend draws the key to the map.
func (h Heatmap) Legend() template.HTML {
	var c canvas
	x := 1.0
	key := func(class, words string) {
		c.path(class, box(x, 3, 14, 14))
		c.text(x+20, 14, "ink", words)
		x += 30 + textWidth(words)*.92
	}
	for i, s := range shades {
		key(fmt.Sprint("shade", i), s.words)
	}
	key("slow", "slow or lossy")
	key("grid", "not measured")
	return c.svg("legend", "The key to the map", x, 20)
}
