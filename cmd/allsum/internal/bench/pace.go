package bench

import "time"

// A pace knows how long the rows of a run take. It tells a run that was
// interrupted while it made progress from one that had hung.
type pace struct {
	lastRow time.Time // or the start of the first
	longest time.Duration
}

func (p *pace) noteRow(now time.Time) {
	p.longest = max(p.longest, now.Sub(p.lastRow))
	p.lastRow = now
}

// overdue reports whether there is no row yet, or the next one takes far longer than any before it.
func (p *pace) overdue(now time.Time) bool {
	return p.longest == 0 || now.Sub(p.lastRow) > 10*time.Second+10*p.longest
}
