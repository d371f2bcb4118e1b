package shrink

import (
	"flag"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/lists"
)

var seeds = flag.Uint64("seeds", 5000, "how many random jobs each test runs")

func eachSeed(t *testing.T, test func(s *sim)) {
	for seed := range *seeds {
		test(newSim(t, seed))
	}
}

// The sim checks each group as it is decided, and that every rank ends.
func TestNeverTwoGroups(t *testing.T) {
	groups := uint64(0)
	eachSeed(t, func(s *sim) {
		s.start(func(int) []int { return s.someRanks(20) })
		for range s.random.IntN(8) {
			s.run()
			switch a, b := s.anyRank(), s.anyRank(); s.random.IntN(7) {
			case 0:
				a.ended = true
			case 1:
				s.partition(s.someRanks(2))
			case 2:
				s.partition(nil)
			case 3: // a ends, and at once the network splits
				a.ended = true
				s.partition(s.someRanks(2))
				s.eachPair(s.loseIfCut)
			case 4: // a false alarm
				if !a.ended {
					a.Lose(b.rank)
					s.advance(a)
				}
			case 5:
				s.eachPair(s.loseIfCut)
			case 6: // its context ends
				if !a.ended {
					a.Withdraw()
					s.advance(a)
				}
			}
		}
		s.finish()
		if s.group != nil {
			groups++
		}
	})
	if groups < *seeds/2 {
		t.Errorf("only %d of %d jobs got a group", groups, *seeds)
	}
}

func TestAllSurvivorsOfCrashesGetTheGroup(t *testing.T) {
	eachSeed(t, func(s *sim) {
		culprits := s.someRanks(6)
		s.start(func(int) []int { return culprits })
		crashed := s.someRanks(3)
		crashedVoters := 0
		for _, rank := range crashed {
			s.run()
			s.ranks[rank].ended = true
			if s.ranks[rank].State().Vote != nil {
				crashedVoters++
			}
		}
		s.finish()
		if crashedVoters > 1 { // a vote that only the dead have cast may block another
			return
		}
		for rank, r := range s.ranks {
			if !has(crashed, rank) && r.gotGroup == has(culprits, rank) {
				t.Fatalf("seed %d: ranks %v got the group, with culprits %v and crashes of %v", s.seed, s.winners(), culprits, crashed)
			}
		}
	})
}

func TestTheMajorityOfAPartitionGetsTheGroup(t *testing.T) {
	eachSeed(t, func(s *sim) {
		s.start(func(int) []int { return nil })
		want := s.someRanks(2)
		other := slices.DeleteFunc(lists.UpTo(len(s.ranks)), func(rank int) bool { return has(want, rank) })
		if len(other) > len(want) || len(other) == len(want) && other[0] == 0 {
			want = other
		}
		s.partition(want)
		s.finish()
		if !slices.Equal(s.winners(), want) || !slices.Equal(Ranks(s.group), want) {
			t.Fatalf("seed %d: ranks %v got %v, want %v", s.seed, s.winners(), s.group, want)
		}
	})
}

// A group with both ends would fail again, and so would each after it.
func TestTheHigherEndOfABrokenLinkIsLeftOut(t *testing.T) {
	eachSeed(t, func(s *sim) {
		s.start(func(int) []int { return nil })
		ends := s.random.Perm(len(s.ranks))[:2]
		s.ranks[ends[0]].links[ends[1]].cut = true
		s.ranks[ends[1]].links[ends[0]].cut = true
		s.finish()
		want := slices.DeleteFunc(lists.UpTo(len(s.ranks)), func(rank int) bool { return rank == slices.Max(ends) })
		if !slices.Equal(s.winners(), want) {
			t.Fatalf("seed %d: ranks %v got the group, want %v", s.seed, s.winners(), want)
		}
	})
}
