package monitor

// runs is a list of ranks as it travels. Groups are mostly blocks or strides of
// a job, and ranks leave host by host, so it seldom grows with the job.
type runs []run

// A run is its first rank, how many there are, and the step between them.
type run [3]int

func foldRuns(ranks []int) runs {
	var folded runs
	for len(ranks) > 0 {
		n, step := 1, 0
		if len(ranks) > 1 {
			step = ranks[1] - ranks[0]
		}
		for n < len(ranks) && ranks[n]-ranks[n-1] == step {
			n++
		}
		folded, ranks = append(folded, run{ranks[0], n, step}), ranks[n:]
	}
	return folded
}

// fit reports whether these are ranks of a job of that size, and no more than it has.
func (rs runs) fit(size int) bool {
	room := size
	for _, r := range rs {
		first, n, step := r[0], r[1], r[2]
		if first < 0 || first >= size || n < 1 || n > room || step <= -size || step >= size {
			return false
		}
		if last := first + (n-1)*step; last < 0 || last >= size {
			return false
		}
		room -= n
	}
	return true
}

// ranks unfolds runs that are known to fit.
func (rs runs) ranks() []int {
	var ranks []int
	for _, r := range rs {
		for i := range r[1] {
			ranks = append(ranks, r[0]+i*r[2])
		}
	}
	return ranks
}
