package netprobe

import "math/bits"

// A Pair is a sender and a receiver: two hosts or two GPUs, by their numbers.
type Pair struct{ From, To int }

// Reversed returns the opposite direction.
func (p Pair) Reversed() Pair { return Pair{From: p.To, To: p.From} }

// MaxAllPairs is the most hosts among which every pair is tried, unless the user asks for all.
const MaxAllPairs = 32

// Partners returns the partner of one of n hosts in each round, or -1 where it has
// none. Unless all is set, a large job gets a sample of about log2(n) rounds.
func Partners(host, n int, all bool) []int { return partnersOf(host, n, !all && n > MaxAllPairs) }

func partnersOf(host, n int, sample bool) []int {
	if n < 2 {
		return nil
	}
	// This is the circle method for a round-robin tournament. An odd number of hosts
	// sit on a circle, and in round r those at equal distances from host r are partners.
	// Host r itself gets the host that is left over, if n is even.
	circle := n - 1 + n%2
	rounds := circle
	if sample {
		rounds = bits.Len(uint(n - 1))
	}
	partners := make([]int, rounds)
	for i := range partners {
		// A sample takes uneven steps, so that it does not split the hosts into small rings.
		r := i*circle/rounds + i*i%(circle/rounds)
		mirrored := (2*r - host + 2*circle) % circle
		switch {
		case host == circle:
			partners[i] = r
		case mirrored != host:
			partners[i] = mirrored
		case circle < n:
			partners[i] = circle
		default:
			partners[i] = -1
		}
	}
	return partners
}

// Rounds returns all partners as pairs, with a round for each direction. In a round,
// each host is in at most one pair, so the pairs can be measured at the same time.
func Rounds(n int, all bool) [][]Pair { return roundsOf(n, !all && n > MaxAllPairs) }

// SampledRounds is Rounds with a sample of the pairs, even for a small job.
func SampledRounds(n int) [][]Pair { return roundsOf(n, true) }

func roundsOf(n int, sample bool) [][]Pair {
	rounds := make([][]Pair, 2*len(partnersOf(0, n, sample)))
	for host := range n {
		for i, other := range partnersOf(host, n, sample) {
			if host < other {
				rounds[2*i] = append(rounds[2*i], Pair{host, other})
				rounds[2*i+1] = append(rounds[2*i+1], Pair{other, host})
			}
		}
	}
	return rounds
}

// Pack puts each pair into the first round in which both its hosts are free.
func Pack(pairs []Pair) [][]Pair {
	type slot struct{ round, host int }
	var rounds [][]Pair
	busy := map[slot]bool{}
	for _, p := range pairs {
		r := 0
		for busy[slot{r, p.From}] || busy[slot{r, p.To}] {
			r++
		}
		busy[slot{r, p.From}] = true
		busy[slot{r, p.To}] = true
		if r == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[r] = append(rounds[r], p)
	}
	return rounds
}
