package page

import (
	"fmt"
	"html"
	"html/template"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A canvas is an SVG image being drawn. Its methods escape all text, except for CSS
// classes, which must be constants.
type canvas struct{ b strings.Builder }

// px writes a coordinate.
func px(x float64) string { return strconv.FormatFloat(math.Round(x*100)/100, 'f', -1, 64) }

func (c *canvas) text(x, y float64, class, text string) {
	fmt.Fprintf(&c.b, `<text x="%s" y="%s" class="%s">%s</text>`, px(x), px(y), class, html.EscapeString(text))
}

// verticalText writes text that reads upwards from x, y.
func (c *canvas) verticalText(x, y float64, class, text string) {
	fmt.Fprintf(&c.b, `<text transform="translate(%s %s) rotate(-90)" class="%s">%s</text>`,
		px(x), px(y), class, html.EscapeString(text))
}

func (c *canvas) line(x1, y1, x2, y2 float64, class string) {
	c.path(class, fmt.Sprintf("M%s %sL%s %s", px(x1), px(y1), px(x2), px(y2)))
}

func (c *canvas) path(class, d string) {
	if d != "" {
		fmt.Fprintf(&c.b, `<path class="%s" d="%s"/>`+"\n", class, d)
	}
}

// box returns the path of a rectangle.
func box(x, y, w, h float64) string {
	return "M" + px(x) + " " + px(y) + "h" + px(w) + "v" + px(h) + "h" + px(-w) + "z"
}

// withTooltip draws something with a text that shows when the pointer rests on it.
func (c *canvas) withTooltip(title string, draw func()) {
	c.b.WriteString("<g><title>" + html.EscapeString(title) + "</title>")
	draw()
	c.b.WriteString("</g>")
}

func (c *canvas) svg(class, description string, w, h float64) template.HTML {
	return template.HTML(fmt.Sprintf(`<svg class="%s" role="img" aria-label="%s" width="%s" height="%s" viewBox="0 0 %[3]s %[4]s">%s</svg>`,
		class, html.EscapeString(description), px(w), px(h), c.b.String()))
}

// textWidth returns enough pixels for a label in any common font.
func textWidth(text string) float64 { return 7.6 * float64(utf8.RuneCountInString(text)) }

// truncate cuts a text that has more letters than there is room for.
func truncate(text string, room int) string {
	if runes := []rune(text); len(runes) > room {
		return string(runes[:room-1]) + "…"
	}
	return text
}

// linearTicks returns round numbers from 0 to the first that is at least most.
func linearTicks(most float64) []float64 {
	if !(most > 1e-300 && most < 1e300) {
		return []float64{0, 1}
	}
	step := math.Pow(10, math.Floor(math.Log10(most/6)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if most/(step*factor) <= 6 {
			step *= factor
			break
		}
	}
	ticks := []float64{0}
	for ticks[len(ticks)-1] < most {
		ticks = append(ticks, float64(len(ticks))*step)
	}
	return ticks
}

func tickLabel(x float64) string { return strconv.FormatFloat(x, 'g', 7, 64) }
