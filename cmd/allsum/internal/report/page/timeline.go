package page

import "html/template"

// A Timeline shows when some things were seen, each in a row.
type Timeline struct {
	Seconds float64
	Label   func(seconds float64) string
	Rows    []TimelineRow
}

// A TimelineRow is one thing that was seen.
type TimelineRow struct {
	Name   string
	Spans  [][2]float64 // from and to, in seconds
	Severe bool
}

// SVG draws the timeline.
func (t Timeline) SVG() template.HTML {
	const (
		width, left, right = 1030.0, 340.0, 30.0
		rowHeight, minBar  = 24.0, 2.0
		maxName            = 46 // letters
	)
	var c canvas
	x := func(seconds float64) float64 {
		return left + (width-left-right)*min(max(seconds/max(t.Seconds, 1), 0), 1)
	}
	bottom := rowHeight * float64(len(t.Rows))
	for _, tick := range timeTicks(t.Seconds) {
		c.line(x(tick), 0, x(tick), bottom, "grid")
		c.text(x(tick), bottom+16, "mid", t.Label(tick))
	}
	c.line(left, bottom, width-right, bottom, "axis")
	for i, row := range t.Rows {
		top := rowHeight * float64(i)
		c.withTooltip(row.Name, func() { c.text(left-10, top+16, "end ink", truncate(row.Name, maxName)) })
		class := "bar"
		if row.Severe {
			class = "shade3"
		}
		for _, span := range row.Spans {
			c.withTooltip(t.Label(span[0])+" to "+t.Label(span[1]), func() {
				c.path(class, box(x(span[0]), top+5, max(x(span[1])-x(span[0]), minBar), rowHeight-10))
			})
		}
	}
	return c.svg("timeline", "When each finding was seen", width, bottom+24)
}

// timeTicks returns round times from 0 up to so many seconds.
func timeTicks(seconds float64) (ticks []float64) {
	const maxSteps = 8
	step := 1.0
	for _, step = range []float64{1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800} {
		if seconds <= maxSteps*step {
			break
		}
	}
	for i := 0.0; i <= maxSteps && i*step <= seconds; i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}
