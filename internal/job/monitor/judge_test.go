package monitor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A trait is part of what a rank says of itself and its joined group.
type trait func(*Status, *GroupStatus)

// says returns the status of a rank that has finished one collective.
func says(traits ...trait) *Status {
	s := &Status{Groups: []GroupStatus{{Issued: 1, Done: 1, Recent: []Record{{Index: 1, Seq: 1, Signature: coll.Signature{Kind: coll.Barrier}}}}}}
	for _, apply := range traits {
		apply(s, &s.Groups[0])
	}
	return s
}

func sums(count int) trait {
	return func(_ *Status, g *GroupStatus) {
		signature := coll.Signature{Kind: coll.AllReduce, Type: elem.Float32, Op: elem.Sum, Count: count}
		g.Issued, g.Turn, g.Age, g.Recent = 2, 1, time.Minute, append(g.Recent, Record{Index: 2, Seq: 2, Signature: signature})
	}
}

func receives(from int) trait {
	return func(_ *Status, g *GroupStatus) { g.Turn, g.Age, g.Recvs = 1, time.Minute, []int{from} }
}

func complains(reason fault.Reason, peer int) trait {
	return func(s *Status, _ *GroupStatus) { s.Complaint = &Symptom{Reason: reason, Peer: peer, Text: "why"} }
}

func sawDie(ranks ...int) trait           { return func(s *Status, _ *GroupStatus) { s.Dead = ranks } }
func sawGo(ranks ...int) trait            { return func(s *Status, _ *GroupStatus) { s.Gone = foldRuns(ranks) } }
func heardEnd(s *Status, _ *GroupStatus)  { s.Ends = []End{{0, 1}} }
func closes(_ *Status, g *GroupStatus)    { g.Closing, g.Turn = true, 1 }
func drained(_ *Status, g *GroupStatus)   { g.Drained = true }
func paused(s *Status, _ *GroupStatus)    { s.Paused = 21 * time.Second }
func noCarrier(s *Status, _ *GroupStatus) { s.Unplugged = "eth0" }

var (
	timesOut   = complains(fault.Timeout, 0)
	judgeHosts = []string{"a", "a", "b", "b"}
)

// A survey has each of four ranks' statuses, or nil for one that did not answer.
type survey [4]*Status

func (s survey) evidence() *evidence {
	e := newEvidence(judgeHosts)
	for rank, status := range s {
		if status != nil {
			status.Rank = rank
			e.add(status)
		}
	}
	return e
}

var trials = []struct {
	name     string
	survey   survey
	reason   fault.Reason
	culprits []int
	firm     firmness
	text     string
}{
	{"a death explains all else", survey{says(complains(fault.LinkBroken, 1)), says(sawDie(3), complains(fault.Aborted, 0)), says()},
		fault.Died, []int{3}, certain, "rank 3 on b"},
	{"a rank dies after answering", survey{says(sawDie(1)), says(), says(), says()}, fault.Died, []int{1}, certain, ""},
	{"two report each other dead", survey{says(sawDie(2)), says(), says(sawDie(0)), says()}, fault.LinkBroken, nil, certain, "alive"},
	{"a mismatch explains a timeout", survey{says(sums(8), timesOut), says(sums(6)), says(sums(8)), says(sums(8))},
		fault.Mismatch, []int{1}, certain, "rank 1 on a called allreduce(sum, 6 x float32)"},
	{"most who have called agree", survey{says(sums(6)), says(sums(8)), says(sums(8)), says()}, fault.Mismatch, []int{0}, doubtful, ""},
	{"only two have called", survey{says(sums(6)), says(sums(8)), says(), says()}, fault.Mismatch, nil, doubtful, ""},
	{"two quarrel", survey{says(complains(fault.Mismatch, 1)), says(complains(fault.Mismatch, 0)), says(), says()}, fault.Mismatch, nil, likely, ""},
	{"a party to a quarrel is not heard", survey{says(complains(fault.Mismatch, 3)), says(), says()}, fault.Mismatch, nil, doubtful, ""},
	{"several quarrel with one", survey{says(complains(fault.Mismatch, 1)), says(), says(complains(fault.Mismatch, 1)), says()},
		fault.Mismatch, []int{1}, likely, ""},
	{"two pairs quarrel", survey{says(complains(fault.Mismatch, 1)), says(), says(complains(fault.Mismatch, 3)), says()}, fault.Mismatch, nil, likely, ""},
	{"a failure explains a cancellation", survey{says(complains(fault.Canceled, 0)), says(), says(complains(fault.Failed, 2)), says()},
		fault.Failed, []int{2}, certain, "failed: why"},
	{"all the silent are named", survey{says(complains(fault.Silent, 2)), says()}, fault.Silent, []int{2, 3}, unlessSilent, "ranks 2,3 on b"},
	{"a host is unplugged", survey{says(complains(fault.Silent, 2), noCarrier), says()}, fault.Silent, []int{0, 1}, unlessSilent, "eth0"},
	{"a frozen rank answers at last", survey{says(complains(fault.Silent, 2)), says(), says(paused), says()}, fault.Silent, []int{2}, unlessSilent, "21s"},
	{"one link is silent", survey{says(complains(fault.Silent, 2)), says(), says(), says()}, fault.LinkBroken, nil, unlessSilent, "both are alive"},
	{"a closing rank breaks a link", survey{says(sums(8), complains(fault.LinkBroken, 2)), says(), says(closes), says()},
		fault.Left, []int{2}, unlessSilent, ""},
	{"a rank has left", survey{says(sums(8), complains(fault.LinkBroken, 3)), says(sawGo(3), heardEnd), says()}, fault.Left, []int{3}, unlessSilent, ""},
	{"a rank has vanished", survey{says(sums(8), complains(fault.LinkBroken, 3)), says(sawGo(3)), says()}, fault.Died, []int{3}, unlessSilent, ""},
	{"all others have vanished", survey{says(sums(8), complains(fault.LinkBroken, 3), sawGo(1, 2, 3))}, fault.LinkBroken, nil, unlessSilent, "all other"},
	{"late and frozen", survey{says(sums(8), timesOut), says(receives(2)), says()}, fault.Timeout, []int{2, 3}, unlessSilent, "alive but late"},
	{"a cycle with a tail", survey{says(receives(1), timesOut), says(receives(2)), says(receives(3)), says(receives(2))},
		fault.Deadlock, []int{2, 3}, unlessSilent, "cycle"},
	{"all have called", survey{says(sums(8), timesOut), says(sums(8)), says(sums(8)), says(sums(8))}, fault.Timeout, nil, unlessSilent, "drops packets"},
}

func TestJudge(t *testing.T) {
	for _, c := range trials {
		f, firm := c.survey.evidence().judge()
		if f.Reason != c.reason || !slices.Equal(f.Culprits, c.culprits) || firm != c.firm || !strings.Contains(f.Text, c.text) {
			t.Errorf("%s: %s, culprits %v, firmness %d: %s\nwant %s, %v, %d and %q", c.name, f.Reason, f.Culprits, firm, f.Text, c.reason, c.culprits, c.firm, c.text)
		}
	}
}

func TestRecvIsHopelessOnlyOnceItsSenderHasDrained(t *testing.T) {
	for want, sender := range map[bool]*Status{false: says(closes), true: says(closes, drained)} {
		s := survey{says(receives(1)), sender, says(), says()}
		waits, sure := s.evidence().hopeless(nil)
		if sure {
			t.Error("sure after one survey")
		}
		s[0].Groups[0].Naps += 2
		if _, sure = s.evidence().hopeless(waits); sure != want {
			t.Errorf("drained: %t, but sure: %t", want, sure)
		}
	}
}

// Memory stands for time here: the work for each waiter must not grow with the job.
func TestJudgingALargeJobIsLinear(t *testing.T) {
	const size = 4096
	e := newEvidence(make([]string, size))
	for rank := range size {
		s := says(sums(8), timesOut)
		if rank == 77 {
			s = says()
		}
		s.Rank = rank
		e.add(s)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e.hopeless(nil)
	f, _ := e.judge()
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / size; !slices.Equal(f.Culprits, []int{77}) || each > 2048 {
		t.Errorf("%d bytes for each rank; the verdict is: %v", each, f)
	}
}

func TestSlackFollowsTheRanksOfAHost(t *testing.T) {
	spread := make([]string, 2048)
	for rank := range spread {
		spread[rank] = fmt.Sprint(rank / 8)
	}
	// A death that takes answers with it is named after one more round.
	if slack := slackFor(spread); roundTime+slack > time.Second {
		t.Errorf("256 hosts have a slack of %v", slack)
	}
	if slack := slackFor(make([]string, 256)); slack < time.Second {
		t.Errorf("256 ranks on one host have a slack of %v", slack)
	}
}

// transcript returns the lines in which a survey's statuses answer a question.
func (s survey) transcript(q question) []byte {
	var lines []byte
	for _, status := range s.evidence().statuses {
		if status != nil {
			lines = append(lines, (&message{Answer: &answer{q, encode(status)}}).line()...)
		}
	}
	return lines
}

// Whatever ranks answer, the verdict names only ranks that exist.
func FuzzJudge(f *testing.F) {
	for _, c := range trials {
		f.Add(c.survey.transcript(question{}))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		e := newEvidence(judgeHosts)
		for line := range bytes.Lines(lines) {
			var m message
			var s Status
			if json.Unmarshal(line, &m) == nil && m.Answer != nil && json.Unmarshal(m.Answer.Status, &s) == nil {
				e.add(&s)
			}
		}
		e.settled()
		e.hopeless(nil)
		verdict, _ := e.judge()
		if verdict.Text == "" || slices.ContainsFunc(verdict.Culprits, func(rank int) bool { return rank < 0 || rank >= len(judgeHosts) }) {
			t.Errorf("verdict %#v", verdict)
		}
	})
}
