package blame

// Ranges is a compact list of ranks. Most groups are blocks or strides of a job,
// and ranks leave host by host, so such a list seldom grows with the job.
type Ranges []Range

// A Range is Count ranks: First, First+Step, and so on.
type Range struct{ First, Count, Step int }

// RangesOf returns the compact form of a list of ranks. It keeps their order.
func RangesOf(ranks []int) Ranges {
	var ranges Ranges
	for len(ranks) > 0 {
		r := Range{First: ranks[0], Count: 1}
		if len(ranks) > 1 {
			r.Step = ranks[1] - ranks[0]
		}
		for r.Count < len(ranks) && ranks[r.Count]-ranks[r.Count-1] == r.Step {
			r.Count++
		}
		ranges = append(ranges, r)
		ranks = ranks[r.Count:]
	}
	return ranges
}

// Valid reports whether these are ranks of a job of that size, and no more ranks than it has.
func (rs Ranges) Valid(size int) bool {
	exists := func(rank int) bool { return rank >= 0 && rank < size }
	room := size
	for _, r := range rs {
		bounded := r.Count >= 1 && r.Count <= room && r.Step > -size && r.Step < size
		if !bounded || !exists(r.First) || !exists(r.First+(r.Count-1)*r.Step) {
			return false
		}
		room -= r.Count
	}
	return true
}

// Ranks returns the full list. The ranges must be valid.
func (rs Ranges) Ranks() []int {
	var ranks []int
	for _, r := range rs {
		for i := range r.Count {
			ranks = append(ranks, r.First+i*r.Step)
		}
	}
	return ranks
}
