package rendezvous

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

var (
	token = auth.FromToken("token")
	ours  = attemptOf(jobKeys("job"), token, strings.Repeat("A", idSize))
)

// logOf returns the log of a job of 4 with a request from each of the ranks. Change
// alters the last few requests.
func logOf(ranks []int, last int, change func(*JoinRequest)) []byte {
	var log []byte
	for i, rank := range ranks {
		c := &JoinRequest{ID: fmt.Sprint(i), Version: 4, Rank: rank, Size: 4, RankInfo: RankInfo{HostInfo: &HostInfo{Name: "a"}, PID: 100 + i}}
		if i >= len(ranks)-last {
			change(c)
		}
		log = append(log, ours.line(entry{Request: c})...)
	}
	return log
}

func stateOf(log []byte) *joinState {
	r := &joinState{size: 4}
	ours.entries(log, r.add)
	return r
}

var conflicts = []struct {
	log      []byte
	reason   fault.Reason
	culprits []int
	says     string
}{
	{logOf([]int{1, 2, 3, 0}, 1, func(c *JoinRequest) { c.Size = 8 }), fault.SizeMismatch, []int{0}, "world size 8 on rank 0 (pid 103 on a), but world size 4"},
	{logOf([]int{0, 1, 2, 3}, 2, func(c *JoinRequest) { c.Size = 8 }), fault.SizeMismatch, nil, "world size 8 on ranks 2,3"},
	{logOf([]int{0, 1, 7}, 1, func(c *JoinRequest) { c.Size = 8 }), fault.SizeMismatch, []int{7}, "WORLD_SIZE"},
	{logOf([]int{0, 1, 2}, 1, func(c *JoinRequest) { c.Version, c.Size = 99, 8 }), fault.VersionMismatch, []int{2}, "version 99"},
	{logOf([]int{0, 1, 2}, 1, func(c *JoinRequest) { c.Version, c.Release = 99, "v2" }), fault.VersionMismatch, []int{2}, "version 99 (allsum v2) on rank 2"},
	{logOf([]int{0, 1, 2}, 1, func(c *JoinRequest) { c.Size, c.Release = 8, "v2" }), fault.SizeMismatch, []int{2}, "world size"},
	{logOf([]int{0, 1, 2, 3}, 3, func(c *JoinRequest) { c.GPU = true }), fault.DeviceMismatch, []int{0}, "no GPU on rank 0"},
	{logOf([]int{0, 1, 0, 1}, 2, func(c *JoinRequest) { c.Name = "b" }), fault.DuplicateRank, []int{0, 1}, "pid 101 on a and by pid 103 on b; nobody claims ranks 2,3"},
	{logOf([]int{0, 3, 2}, 2, func(c *JoinRequest) { c.Failure = "no room" }), fault.Failed, []int{2, 3}, "no room"},
}

func TestConflict(t *testing.T) {
	for _, c := range conflicts {
		if f := stateOf(c.log).conflict(); f == nil || f.Reason != c.reason || !slices.Equal(f.Culprits, c.culprits) || !strings.Contains(f.Text, c.says) {
			t.Errorf("conflict = %#v, want %s with culprits %v and %q", f, c.reason, c.culprits, c.says)
		}
	}
}

// A rank repeats its request if its connection broke.
func TestRepeatedRequestIsNoDuplicate(t *testing.T) {
	r := stateOf(bytes.Repeat(logOf([]int{3, 0, 1}, 0, nil), 2))
	if f, missing := r.conflict(), r.missing(); f != nil || !slices.Equal(missing, []int{2}) {
		t.Errorf("conflict %v, missing %v; want only rank 2 missing", f, missing)
	}
}

func TestOnlySignedEntriesCount(t *testing.T) {
	two := 2
	log := logOf([]int{0, 1}, 0, nil)
	for _, other := range []attempt{attemptOf(ours.keys, auth.FromToken(""), ours.id), newAttempt(ours.keys, token)} {
		log = append(log, other.line(entry{Request: &JoinRequest{ID: "x", Rank: 2, Size: 4}, Quit: &quit{}, WrongToken: &two})...)
	}
	r := stateOf(slices.Concat(log, []byte("half a line"), ours.line(entry{Request: &JoinRequest{ID: "y", Version: 4, Rank: 3, Size: 4}})))
	if f, missing := r.conflict(), r.missing(); f != nil || r.quit != nil || !slices.Equal(missing, []int{2}) {
		t.Errorf("conflict %v, quit %v, missing %v; want only rank 2 missing", f, r.quit, missing)
	}
	if hint := r.tokenHint(r.missing()); !strings.Contains(hint, "rank 2 came with another ALLSUM_TOKEN") {
		t.Errorf("the hint is %q", hint)
	}
}

func TestAfterQuit(t *testing.T) {
	for _, c := range []struct {
		ranks    []int
		canceled bool
		culprits []int
	}{{[]int{0, 3}, false, []int{1, 2}}, {[]int{0, 3}, true, []int{3}}, {[]int{0, 1, 2, 3}, false, nil}} {
		r := stateOf(logOf(c.ranks, 0, nil))
		r.add(entry{Quit: &quit{Rank: 3, Waited: time.Second, Canceled: c.canceled}})
		if f := r.afterQuit(); (f == nil) != (c.culprits == nil) || f != nil && !slices.Equal(f.Culprits, c.culprits) {
			t.Errorf("%+v: afterQuit = %#v", c, f)
		}
	}
}

// Nothing but the coordinator's own announcement counts as one.
func FuzzAnnouncement(f *testing.F) {
	valid := ours.announcement([]byte("text"))
	f.Add(valid)
	f.Add(valid[:idSize+auth.SignatureSize])
	f.Fuzz(func(t *testing.T, value []byte) {
		if a, text, ok := parseAnnouncement(ours.keys, token, value); ok != bytes.Equal(value, valid) || ok && (a != ours || string(text) != "text") {
			t.Errorf("%q announces %q, %q (%t)", value, a.id, text, ok)
		}
	})
}

// Whatever is in the log, a job forms only with one request from each rank.
func FuzzJoinState(f *testing.F) {
	for _, c := range conflicts {
		f.Add(c.log)
	}
	f.Add(logOf([]int{2, 0, 3, 1}, 0, nil))
	f.Add(append(ours.line(entry{Quit: &quit{Rank: -1, Canceled: true}}), ours.line(entry{Request: &JoinRequest{Rank: -1, Size: 4}})...))
	f.Fuzz(func(t *testing.T, log []byte) {
		r := stateOf(log)
		for line := range bytes.SplitSeq(log, []byte{'\n'}) { // each line again, with a valid signature
			ours.entries(ours.secret.Sign(ours.logKey(), line[min(len(line), auth.SignatureSize):]), r.add)
		}
		if r.expectedSize() > MaxSize {
			t.Errorf("%d ranks are expected", r.expectedSize())
		}
		if r.conflict() != nil || r.quit != nil && r.afterQuit() != nil || len(r.missing()) > 0 {
			return
		}
		for rank, c := range byRank(r.requests) {
			if c.Rank != rank || c.Size != r.size {
				t.Errorf("place %d of the table has %+v", rank, c)
			}
		}
	})
}
