package rendezvous

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A roll is the cards filed so far. Judging it is pure.
type roll struct {
	size   int // as rank 0 has it
	claims []JoinRequest
	ids    map[string]bool
	quit   *quit // the first

	outsiders map[int]bool // see entry.Outsider
}

// mostNamed is how many ranks or opinions a message gives one by one.
const mostNamed = 4

func (r *roll) add(e entry) {
	if r.ids == nil {
		r.ids, r.outsiders = map[string]bool{}, map[int]bool{}
	}
	if c := e.Card; c != nil && !r.ids[c.ID] && c.Rank >= 0 && c.Rank < c.Size && c.Size <= MaxSize {
		c.HostInfo = cmp.Or(c.HostInfo, new(HostInfo)) // another version may have other fields
		r.ids[c.ID], r.claims = true, append(r.claims, *c)
	}
	if rank := e.Outsider; rank != nil && *rank >= 0 && *rank < MaxSize {
		r.outsiders[*rank] = true
	}
	if r.quit == nil {
		r.quit = e.Quit
	}
}

// MaxSize is the most ranks whose cards fit in one value of the store.
const MaxSize = 16384

func (r *roll) byRank() []JoinRequest {
	return slices.SortedFunc(slices.Values(r.claims), func(a, b JoinRequest) int { return a.Rank - b.Rank })
}

// cards returns those of a roll that is whole, by rank.
func (r *roll) cards() []RankInfo {
	cards := make([]RankInfo, r.size)
	for _, c := range r.claims {
		cards[c.Rank] = c.RankInfo
	}
	return cards
}

func (r *roll) ranks() []int {
	ranks := make([]int, len(r.claims))
	for i, c := range r.claims {
		ranks[i] = c.Rank
	}
	return ranks
}

// expected returns the world size that most cards give; of equals, the largest.
func (r *roll) expected() int {
	size, votes := r.size, 0
	sizes, camps := fault.Camps(r.ranks(), func(i int) int { return r.claims[i].Size })
	for i, camp := range camps {
		if len(camp) > votes || len(camp) == votes && sizes[i] > size {
			size, votes = sizes[i], len(camp)
		}
	}
	return size
}

func (r *roll) missing() []int {
	present := make([]bool, r.size)
	for _, c := range r.claims {
		if c.Rank < r.size {
			present[c.Rank] = true
		}
	}
	var missing []int
	for rank, ok := range present {
		if !ok {
			missing = append(missing, rank)
		}
	}
	return missing
}

// conflict returns why these cards can never make a job, or nil.
func (r *roll) conflict() *fault.Fault {
	for _, f := range []*fault.Fault{
		r.disagreement(fault.VersionMismatch, "run one version of allsum everywhere",
			func(c *JoinRequest) string { return fmt.Sprintf("protocol version %d", c.Version) }),
		r.disagreement(fault.SizeMismatch, "give all ranks the same WORLD_SIZE",
			func(c *JoinRequest) string { return fmt.Sprintf("world size %d", c.Size) }),
		r.duplicates(),
		r.trouble(),
		r.disagreement(fault.DeviceMismatch, "all ranks of a group have a GPU, or none",
			func(c *JoinRequest) string { return map[bool]string{true: "a GPU", false: "no GPU"}[c.GPU] }),
	} {
		if f != nil {
			f.Call = "join"
			return f
		}
	}
	return nil
}

func (r *roll) disagreement(reason fault.Reason, advice string, opinion func(*JoinRequest) string) *fault.Fault {
	opinions, camps := fault.Camps(r.ranks(), func(i int) string { return opinion(&r.claims[i]) })
	if len(camps) < 2 {
		return nil
	}
	culprits, largest := fault.Minority(camps)
	var parts []string
	for i, camp := range camps {
		if i != largest && len(parts) < mostNamed {
			first := slices.IndexFunc(r.claims, func(c JoinRequest) bool { return opinion(&c) == opinions[i] })
			parts = append(parts, fmt.Sprintf("%s on %s (%v)", opinions[i], lists.Ranks(camp), &r.claims[first]))
		}
	}
	text := fmt.Sprintf("%s, but %s on %s; %s", strings.Join(parts, " and "), opinions[largest], lists.Ranks(camps[largest]), advice)
	return &fault.Fault{Reason: reason, Culprits: slices.Compact(culprits), Text: text}
}

func (r *roll) duplicates() *fault.Fault {
	holders := map[int][]string{}
	var doubled []int
	for _, c := range r.claims {
		if holders[c.Rank] = append(holders[c.Rank], c.String()); len(holders[c.Rank]) == 2 {
			doubled = append(doubled, c.Rank)
		}
	}
	if len(doubled) == 0 {
		return nil
	}
	slices.Sort(doubled)
	var parts []string
	for _, rank := range doubled[:min(len(doubled), mostNamed)] {
		who := holders[rank][:min(len(holders[rank]), mostNamed)]
		parts = append(parts, fmt.Sprintf("rank %d is claimed by %s", rank, strings.Join(who, " and by ")))
	}
	if len(doubled) > mostNamed {
		parts = append(parts, "likewise "+lists.Ranks(doubled[mostNamed:]))
	}
	if missing := r.missing(); len(missing) > 0 {
		parts = append(parts, "nobody claims "+lists.Ranks(missing))
	}
	text := strings.Join(parts, "; ") + "; RANK counts across all hosts, so was it set from LOCAL_RANK?"
	return &fault.Fault{Reason: fault.DuplicateRank, Culprits: doubled, Text: text}
}

func (r *roll) trouble() *fault.Fault {
	troubled := roll{claims: slices.DeleteFunc(r.byRank(), func(c JoinRequest) bool { return c.Trouble == "" })}
	if len(troubled.claims) == 0 {
		return nil
	}
	f := &fault.Fault{Reason: fault.Failed, Culprits: troubled.ranks(), Text: troubled.claims[0].Trouble}
	if len(f.Culprits) > 1 {
		f.Text += "; likewise " + lists.Ranks(f.Culprits[1:])
	}
	return f
}

// hint says which of the missing ranks may only have the wrong token, if any.
func (r *roll) hint(missing []int) string {
	turnedAway := slices.DeleteFunc(slices.Clone(missing), func(rank int) bool { return !r.outsiders[rank] })
	if len(turnedAway) == 0 {
		return ""
	}
	return lists.Ranks(turnedAway) + " came with another ALLSUM_TOKEN than rank 0's"
}

// givenUp returns the outcome once a rank has quit.
func (r *roll) givenUp() *fault.Fault {
	missing := r.missing()
	waiting := fmt.Sprintf("after %v, waiting for %s: %d of %d ranks have joined",
		r.quit.Waited.Round(100*time.Millisecond), lists.Ranks(missing), len(r.claims), r.size)
	if hint := r.hint(missing); hint != "" {
		waiting += "; " + hint
	}
	switch {
	case len(missing) == 0:
		return nil // the last came just in time
	case r.quit.Canceled:
		return &fault.Fault{Reason: fault.Canceled, Culprits: []int{r.quit.Rank}, Call: "join", Text: fmt.Sprintf("by rank %d %s", r.quit.Rank, waiting)}
	}
	return &fault.Fault{Reason: fault.MissingRank, Culprits: missing, Call: "join", Text: waiting}
}
