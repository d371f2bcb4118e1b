package mesh

import "math"

// NeighborDistances returns how many places ahead are the ranks to which each rank keeps
// a control link, in ascending order. Up to 16 ranks they are the powers of two.
//
// In a larger job they lead from 1 to a quarter of the job, so that every rank in
// any half has a neighbour in the other. There are at least four, and each is at
// most 8 times the last: a link costs far more than a hop does.
func NeighborDistances(size int) []int {
	var distances []int
	if size <= 16 {
		for d := 1; d < size; d *= 2 {
			distances = append(distances, d)
		}
		return distances
	}
	longest, steps := (size+3)/4, 3
	for 1<<(3*steps) < longest {
		steps++
	}
	for i := range steps + 1 {
		distances = append(distances, int(math.Round(math.Pow(float64(longest), float64(i)/float64(steps)))))
	}
	return distances
}
