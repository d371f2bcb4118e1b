package netprobe

import "math/bits"

// A Pair is a direction between two of some hosts or GPUs, by their numbers.
type Pair struct{ From, To int }

// MostInFull is the most hosts among which every pair is tried, unless more is asked.
const MostInFull = 32

// Partners returns whom one of n hosts meets in each round, or -1 where it sits
// out. If all is false and n is above MostInFull, the rounds are a sample of
// about log2(n).
func Partners(host, n int, all bool) []int {
	// A tournament on a circle of odd length. Who would meet itself meets the spare seat.
	circle := n - 1 + n%2
	rounds := circle
	if n < 2 {
		return nil
	} else if !all && n > MostInFull {
		rounds = bits.Len(uint(n - 1))
	}
	partners := make([]int, rounds)
	for i := range partners {
		// Uneven steps, so that a sample does not close on itself in small rings.
		r := i * circle / rounds
		r += i * i % (circle / rounds)
		switch other := (2*r - host + 2*circle) % circle; {
		case host == circle:
			partners[i] = r
		case other != host:
			partners[i] = other
		case circle < n:
			partners[i] = circle
		default:
			partners[i] = -1
		}
	}
	return partners
}

// Rounds returns both directions of all who meet. No host is twice in a round.
func Rounds(n int, all bool) [][]Pair {
	var rounds [][]Pair
	for host := range n {
		partners := Partners(host, n, all)
		if rounds == nil {
			rounds = make([][]Pair, 2*len(partners))
		}
		for i, other := range partners {
			if host < other {
				rounds[2*i], rounds[2*i+1] = append(rounds[2*i], Pair{host, other}), append(rounds[2*i+1], Pair{other, host})
			}
		}
	}
	return rounds
}

// Pack puts each pair into the first round in which both its ends are free.
func Pack(pairs []Pair) [][]Pair {
	var rounds [][]Pair
	busy := map[[2]int]bool{} // by round and end
	for _, p := range pairs {
		r := 0
		for busy[[2]int{r, p.From}] || busy[[2]int{r, p.To}] {
			r++
		}
		if busy[[2]int{r, p.From}], busy[[2]int{r, p.To}] = true, true; r == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[r] = append(rounds[r], p)
	}
	return rounds
}
