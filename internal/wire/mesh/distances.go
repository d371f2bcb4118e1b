package mesh

import "math"

// NeighborDistances returns the distances, in ascending order, at which ranks keep
// control links: rank r links to rank (r+d) mod size for each distance d. Up to 16
// ranks they are the powers of two.
//
// In a larger job they grow from 1 to a quarter of its size. So if the ring of ranks
// is cut into two halves, every rank has a neighbour in the other half. There are at
// least four distances, and each is up to 8 times the one before: they are kept few,
// because a link costs far more than forwarding a message once more.
func NeighborDistances(size int) []int {
	var distances []int
	if size <= 16 {
		for d := 1; d < size; d *= 2 {
			distances = append(distances, d)
		}
		return distances
	}
	longest := (size + 3) / 4
	steps := 3
	for 1<<(3*steps) < longest {
		steps++
	}
	for i := range steps + 1 {
		d := math.Pow(float64(longest), float64(i)/float64(steps))
		distances = append(distances, int(math.Round(d)))
	}
	return distances
}
