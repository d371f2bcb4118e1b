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

// A joinState is what an attempt's log has said so far. Its methods decide whether
// the job can form, and do no I/O.
type joinState struct {
	size       int             // the world size that rank 0 was given
	requests   []JoinRequest   // in order of arrival
	seen       map[string]bool // their ids: a rank repeats its request if its connection broke
	releases   map[int]string  // a release that has each protocol version
	quit       *quit           // that of the first rank to quit
	wrongToken map[int]bool    // see entry.WrongToken
}

// maxListed is how many ranks, or groups of ranks, a message describes one by one.
const maxListed = 4

func (s *joinState) add(e entry) {
	if s.seen == nil {
		s.seen = map[string]bool{}
		s.releases = map[int]string{}
		s.wrongToken = map[int]bool{}
	}
	if r := e.Request; r != nil && r.inRange() && !s.seen[r.ID] {
		r.HostInfo = cmp.Or(r.HostInfo, new(HostInfo)) // another version may have other fields
		s.seen[r.ID] = true
		s.releases[r.Version] = cmp.Or(s.releases[r.Version], r.Release)
		s.requests = append(s.requests, *r)
	}
	if rank := e.WrongToken; rank != nil && *rank >= 0 && *rank < MaxSize {
		s.wrongToken[*rank] = true
	}
	s.quit = cmp.Or(s.quit, e.Quit)
}

func (r *JoinRequest) inRange() bool { return r.Rank >= 0 && r.Rank < r.Size && r.Size <= MaxSize }

func ranksOf(requests []JoinRequest) []int {
	ranks := make([]int, len(requests))
	for i, r := range requests {
		ranks[i] = r.Rank
	}
	return ranks
}

func byRank(requests []JoinRequest) []JoinRequest {
	return slices.SortedFunc(slices.Values(requests), func(a, b JoinRequest) int { return a.Rank - b.Rank })
}

// rankInfos returns each rank's info. The job must have formed.
func (s *joinState) rankInfos() []RankInfo {
	infos := make([]RankInfo, s.size)
	for _, r := range s.requests {
		infos[r.Rank] = r.RankInfo
	}
	return infos
}

// expectedSize returns the world size that most requests give. In a tie it is the largest.
func (s *joinState) expectedSize() int {
	size, votes := s.size, 0
	sizes, groups := lists.GroupIndexes(s.requests, func(r JoinRequest) int { return r.Size })
	for i, group := range groups {
		if len(group) > votes || len(group) == votes && sizes[i] > size {
			size, votes = sizes[i], len(group)
		}
	}
	return size
}

// awaitsRequests reports whether more ranks are expected, and none has quit.
func (s *joinState) awaitsRequests() bool {
	return s.quit == nil && len(s.requests) < s.expectedSize()
}

func (s *joinState) missing() []int {
	present := make([]bool, s.size)
	for _, r := range s.requests {
		if r.Rank < s.size {
			present[r.Rank] = true
		}
	}
	return slices.DeleteFunc(lists.UpTo(s.size), func(rank int) bool { return present[rank] })
}

// conflict returns why these requests can never form a job, or nil.
func (s *joinState) conflict() *fault.Fault {
	f := cmp.Or(
		s.mismatch(fault.VersionMismatch, "run one version of allsum everywhere", s.describeVersion),
		s.mismatch(fault.SizeMismatch, "give all ranks the same WORLD_SIZE",
			func(r JoinRequest) string { return fmt.Sprintf("world size %d", r.Size) }),
		s.duplicates(),
		s.failures(),
		s.mismatch(fault.DeviceMismatch, "all ranks of a group have a GPU, or none", describeDevice),
	)
	if f != nil {
		f.Call = "join"
	}
	return f
}

// describeVersion says the same of all requests with one protocol version, whatever their releases.
func (s *joinState) describeVersion(r JoinRequest) string {
	text := fmt.Sprintf("protocol version %d", r.Version)
	if release := s.releases[r.Version]; release != "" {
		text += " (allsum " + release + ")"
	}
	return text
}

func describeDevice(r JoinRequest) string {
	if r.GPU {
		return "a GPU"
	}
	return "no GPU"
}

// mismatch returns a fault if describe does not say the same of all requests. It
// blames the minority.
func (s *joinState) mismatch(reason fault.Reason, advice string, describe func(JoinRequest) string) *fault.Fault {
	values, groups := lists.GroupBy(s.requests, describe)
	if len(groups) < 2 {
		return nil
	}
	ranks := make([][]int, len(groups))
	for i, group := range groups {
		ranks[i] = ranksOf(group)
	}
	culprits, largest := lists.Minority(ranks)
	var parts []string
	for i, group := range groups {
		if i != largest && len(parts) < maxListed {
			parts = append(parts, fmt.Sprintf("%s on %s (%v)", values[i], lists.Ranks(ranks[i]), &group[0]))
		}
	}
	text := fmt.Sprintf("%s, but %s on %s; %s", strings.Join(parts, " and "), values[largest], lists.Ranks(ranks[largest]), advice)
	return &fault.Fault{Reason: reason, Culprits: slices.Compact(culprits), Text: text}
}

// duplicates returns a fault if several processes have asked to be the same rank.
func (s *joinState) duplicates() *fault.Fault {
	processes := map[int][]string{}
	var duplicated []int
	for _, r := range s.requests {
		processes[r.Rank] = append(processes[r.Rank], r.String())
		if len(processes[r.Rank]) == 2 {
			duplicated = append(duplicated, r.Rank)
		}
	}
	if len(duplicated) == 0 {
		return nil
	}
	slices.Sort(duplicated)
	var parts []string
	for _, rank := range duplicated[:min(len(duplicated), maxListed)] {
		who := processes[rank][:min(len(processes[rank]), maxListed)]
		parts = append(parts, fmt.Sprintf("rank %d is claimed by %s", rank, strings.Join(who, " and by ")))
	}
	if len(duplicated) > maxListed {
		parts = append(parts, "likewise "+lists.Ranks(duplicated[maxListed:]))
	}
	if missing := s.missing(); len(missing) > 0 {
		parts = append(parts, "nobody claims "+lists.Ranks(missing))
	}
	text := strings.Join(parts, "; ") + "; RANK counts across all hosts, so was it set from LOCAL_RANK?"
	return &fault.Fault{Reason: fault.DuplicateRank, Culprits: duplicated, Text: text}
}

// failures returns a fault if any rank has said that it cannot be part of the job.
func (s *joinState) failures() *fault.Fault {
	failed := slices.DeleteFunc(byRank(s.requests), func(r JoinRequest) bool { return r.Failure == "" })
	if len(failed) == 0 {
		return nil
	}
	f := &fault.Fault{Reason: fault.Failed, Culprits: ranksOf(failed), Text: failed[0].Failure}
	if len(failed) > 1 {
		f.Text += "; likewise " + lists.Ranks(f.Culprits[1:])
	}
	return f
}

// tokenHint names those of the missing ranks that may only have the wrong token. It
// returns "" if there are none.
func (s *joinState) tokenHint(missing []int) string {
	rejected := slices.DeleteFunc(slices.Clone(missing), func(rank int) bool { return !s.wrongToken[rank] })
	if len(rejected) == 0 {
		return ""
	}
	return lists.Ranks(rejected) + " came with another ALLSUM_TOKEN than rank 0's"
}

// afterQuit returns the outcome once a rank has quit. It is nil if the last rank
// arrived just in time.
func (s *joinState) afterQuit() *fault.Fault {
	missing := s.missing()
	if len(missing) == 0 {
		return nil
	}
	text := fmt.Sprintf("after %v, waiting for %s: %d of %d ranks have joined",
		s.quit.Waited.Round(100*time.Millisecond), lists.Ranks(missing), len(s.requests), s.size)
	if hint := s.tokenHint(missing); hint != "" {
		text += "; " + hint
	}
	if s.quit.Canceled {
		text = fmt.Sprintf("by rank %d %s", s.quit.Rank, text)
		return &fault.Fault{Reason: fault.Canceled, Culprits: []int{s.quit.Rank}, Call: "join", Text: text, Continues: true}
	}
	return &fault.Fault{Reason: fault.MissingRank, Culprits: missing, Call: "join", Text: text, Continues: true}
}
