package page

import (
	"fmt"
	"html/template"
	"math"
)

// A Graph is boxes with arrows between them. The boxes stand in one column. Arrows that
// lead up pass on the left, and the others on the right, so that none crosses a box, and
// a cycle looks like a loop.
type Graph []Node

// A Node is one box of a Graph.
type Node struct {
	Title   string
	Lines   []string // at most two
	Culprit bool
	Arrows  []int // the indexes of the nodes that it points to
}

const (
	nodeWidth  = 620.0
	nodeHeight = 66.0
	nodeGap    = 14.0
	nodeIndent = 12.0 // of the text
	lineHeight = 18.0
	arrowShift = 12.0 // from the middle of a box's side: arrows arrive on one half, and leave on the other
	arrowHead  = 10.0
)

// SVG draws the graph.
func (g Graph) SVG() template.HTML {
	var c canvas
	margin := bulge(len(g))
	for i, node := range g {
		node.draw(&c, margin, nodeTop(i))
		for _, to := range node.Arrows {
			if to < i {
				drawArrow(&c, margin, -1, nodeMiddle(i)-arrowShift, nodeMiddle(to)+arrowShift, bulge(i-to))
			} else {
				drawArrow(&c, margin+nodeWidth, 1, nodeMiddle(i)+arrowShift, nodeMiddle(to)-arrowShift, bulge(to-i))
			}
		}
	}
	return c.svg("graph", "Who waits for whom", nodeWidth+2*margin, nodeTop(len(g)))
}

func nodeTop(i int) float64    { return nodeGap/2 + float64(i)*(nodeHeight+nodeGap) }
func nodeMiddle(i int) float64 { return nodeTop(i) + nodeHeight/2 }

// bulge returns how far an arrow bends out, if its ends are so many boxes apart.
func bulge(distance int) float64 { return 36 + 14*float64(distance) }

func (n Node) draw(c *canvas, x, y float64) {
	class, title := "node", n.Title
	if n.Culprit {
		class, title = "node culprit", "CULPRIT: "+title
	}
	c.path(class, box(x, y, nodeWidth, nodeHeight))
	c.text(x+nodeIndent, y+lineHeight+1, "strong", fitNode(title))
	for i, line := range n.Lines {
		c.text(x+nodeIndent, y+float64(i+2)*lineHeight+1, "ink", fitNode(line))
	}
}

// fitNode cuts a text that is too long for a box.
func fitNode(text string) string {
	return truncate(text, int(math.Floor((nodeWidth-2*nodeIndent)/textWidth("x"))))
}

// drawArrow draws a curve between two heights on the boxes' edge at x. It bends out
// to the left if side is -1, and to the right if it is 1.
func drawArrow(c *canvas, x, side, fromY, toY, bulge float64) {
	out, base := px(x+side*bulge), px(x+side*arrowHead)
	c.path("arrow", fmt.Sprintf("M%s %sC%s %s %s %s %s %s", px(x), px(fromY), out, px(fromY), out, px(toY), base, px(toY)))
	c.path("ink", fmt.Sprintf("M%s %sL%s %sv%sz", px(x), px(toY), base, px(toY-arrowHead/2), px(arrowHead)))
}
