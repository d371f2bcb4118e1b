package blame

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// An option changes what a rank says about itself and about the joined group.
type option func(*Status, *GroupStatus)

// says returns the status of a rank that has finished one collective.
func says(options ...option) *Status {
	s := &Status{Groups: []GroupStatus{{Issued: 1, Done: 1, Recent: []Record{{Index: 1, Seq: 1, Signature: coll.Signature{Kind: coll.Barrier}}}}}}
	for _, apply := range options {
		apply(s, &s.Groups[0])
	}
	return s
}

func stalls(g *GroupStatus) {
	g.InCall = true
	g.Age = time.Minute
}

func sums(count int) option {
	return func(_ *Status, g *GroupStatus) {
		stalls(g)
		signature := coll.Signature{Kind: coll.AllReduce, Type: elem.Float32, Op: elem.Sum, Count: count}
		g.Issued = 2
		g.Recent = append(g.Recent, Record{Index: 2, Seq: 2, Signature: signature})
	}
}

func receives(from int) option {
	return func(_ *Status, g *GroupStatus) {
		stalls(g)
		g.Transfers = []Transfer{{Record: Record{Signature: coll.Signature{Kind: coll.Recv, Root: from}}, Peer: from}}
	}
}

func reports(reason fault.Reason, peer int) option {
	return func(s *Status, _ *GroupStatus) { s.Symptom = &Symptom{Reason: reason, Peer: peer, Text: "why"} }
}

func closes(_ *Status, g *GroupStatus) {
	g.InCall = true
	g.Closing = true
}

func sawDie(ranks ...int) option   { return func(s *Status, _ *GroupStatus) { s.Dead = ranks } }
func sawGo(ranks ...int) option    { return func(s *Status, _ *GroupStatus) { s.Gone = RangesOf(ranks) } }
func lostLink(ranks ...int) option { return func(s *Status, _ *GroupStatus) { s.CutOff = ranks } }
func refusedBy(ranks ...int) option {
	return func(s *Status, _ *GroupStatus) { s.Refusing = RangesOf(ranks) }
}
func sawClose(s *Status, _ *GroupStatus) { s.Closed = []ClosedGroup{{JoinedGroup, 1}} }
func drained(_ *Status, g *GroupStatus)  { g.Drained = true }
func listsTooMany(s *Status, g *GroupStatus) {
	receives(2)(s, g)
	g.Truncated = true
}

func busy(_ *Status, g *GroupStatus)     { g.Age = 0 }
func sleeps(_ *Status, g *GroupStatus)   { g.Age = time.Minute }
func justCame(_ *Status, g *GroupStatus) { g.Age = time.Second }

func sentTo0(_ *Status, g *GroupStatus)   { g.Unaccepted = []Backlog{{Peer: 0, Count: 1}} }
func paused(s *Status, _ *GroupStatus)    { s.Paused = 21 * time.Second }
func noCarrier(s *Status, _ *GroupStatus) { s.DownInterface = "eth0" }

var (
	timesOut = reports(fault.Timeout, 0)
	hosts    = []string{"a", "a", "b", "b"}
)

// A job is the statuses of four ranks, with nil for a rank that did not respond.
type job [4]*Status

func (j job) evidence() *Evidence {
	e := NewEvidence(hosts)
	for rank, status := range j {
		if status != nil {
			status.Rank = rank
			e.Add(status)
		}
	}
	return e
}

var cases = []struct {
	name       string
	job        job
	reason     fault.Reason
	culprits   []int
	confidence Confidence
	text       string
}{
	{"a death explains all else", job{says(reports(fault.LinkBroken, 1)), says(sawDie(3), reports(fault.Aborted, 0)), says()},
		fault.Died, []int{3}, Certain, "rank 3 on b"},
	{"a rank dies after responding", job{says(sawDie(1)), says(), says(), says()}, fault.Died, []int{1}, Certain, ""},
	{"two report each other dead", job{says(sawDie(2)), says(), says(sawDie(0)), says()}, fault.LinkBroken, nil, Certain, "alive"},
	{"a mismatch explains a timeout", job{says(sums(8), timesOut), says(sums(6)), says(sums(8)), says(sums(8))},
		fault.Mismatch, []int{1}, Certain, "rank 1 on a called allreduce(sum, 6 x float32)"},
	{"most who have called agree", job{says(sums(6)), says(sums(8)), says(sums(8)), says()}, fault.Mismatch, []int{0}, Doubtful, ""},
	{"only two have called", job{says(sums(6)), says(sums(8)), says(), says()}, fault.Mismatch, nil, Doubtful, ""},
	{"two disagree", job{says(reports(fault.Mismatch, 1)), says(reports(fault.Mismatch, 0)), says(), says()}, fault.Mismatch, nil, Likely, ""},
	{"one of two that disagree is silent", job{says(reports(fault.Mismatch, 3)), says(), says()}, fault.Mismatch, nil, Doubtful, ""},
	{"several disagree with one", job{says(reports(fault.Mismatch, 1)), says(), says(reports(fault.Mismatch, 1)), says()},
		fault.Mismatch, []int{1}, Likely, ""},
	{"two pairs disagree", job{says(reports(fault.Mismatch, 1)), says(), says(reports(fault.Mismatch, 3)), says()}, fault.Mismatch, nil, Likely, ""},
	{"a failure explains a cancellation", job{says(reports(fault.Canceled, 0)), says(), says(reports(fault.Failed, 2)), says()},
		fault.Failed, []int{2}, Certain, "failed: why"},
	{"all the silent are named", job{says(reports(fault.Silent, 2)), says()}, fault.Silent, []int{2, 3}, RestsOnSilence, "ranks 2,3 on b"},
	{"a host's interface is down", job{says(reports(fault.Silent, 2), noCarrier), says()}, fault.Silent, []int{0, 1}, RestsOnSilence, "eth0"},
	{"a frozen rank responds at last", job{says(reports(fault.Silent, 2)), says(), says(paused), says()}, fault.Silent, []int{2}, RestsOnSilence, "21s"},
	{"one link is silent", job{says(reports(fault.Silent, 2)), says(), says(), says()}, fault.LinkBroken, nil, RestsOnSilence, "both are alive"},
	{"a third rank is slow to respond", job{says(reports(fault.LinkBroken, 2)), says(), says()}, fault.LinkBroken, nil, RestsOnSilence, "rank 0 on a to rank 2 on b"},
	{"two hosts reject each other", job{says(reports(fault.LinkBroken, 3), lostLink(2), refusedBy(3)), says(lostLink(2, 3))},
		fault.LinkBroken, nil, RestsOnSilence, "from ranks 0,1 on a to ranks 2,3 on b"},
	{"only one of a host's dead hangs up", job{says(sawDie(2), lostLink(1, 3)), says()}, fault.Died, []int{2, 3}, Certain, ""},
	{"a rank that has made the call is closing", job{says(sums(8), reports(fault.LinkBroken, 2)), says(), says(sums(8), closes, drained), says()},
		fault.LinkBroken, nil, Likely, "both are alive"},
	{"the same, beside a message of another rank", job{says(sums(8), receives(1), reports(fault.LinkBroken, 2)), says(), says(sums(8), closes, drained), says()},
		fault.LinkBroken, nil, Likely, "both are alive"},
	{"a receipt for a rank that has left is lost", job{says(closes, reports(fault.LinkBroken, 3)), says(sawGo(3), sawClose), says()}, fault.LinkBroken, nil, Likely, ""},
	{"a receiver has closed", job{says(closes, drained), says(closes, sentTo0, reports(fault.LinkBroken, 0)), says(), says()}, fault.Left, []int{0}, RestsOnSilence, ""},
	{"a sender is closing", job{says(receives(2), reports(fault.LinkBroken, 2)), says(), says(closes), says()}, fault.LinkBroken, nil, Likely, ""},
	{"NCCL names no peer", job{says(reports(fault.LinkBroken, 0)), says(), says(), says()}, fault.LinkBroken, nil, RestsOnSilence, "got an error, though all"},
	{"a closing rank breaks a link", job{says(sums(8), reports(fault.LinkBroken, 2)), says(), says(closes), says()},
		fault.Left, []int{2}, RestsOnSilence, ""},
	{"a rank has left", job{says(sums(8), reports(fault.LinkBroken, 3)), says(sawGo(3), sawClose), says()}, fault.Left, []int{3}, RestsOnSilence, ""},
	{"a rank died before it had a link", job{says(sums(8), reports(fault.LinkBroken, 3)), says(sawGo(3)), says()}, fault.Died, []int{3}, RestsOnSilence, ""},
	{"all others died before they had a link", job{says(sums(8), reports(fault.LinkBroken, 1), sawGo(1, 2, 3))}, fault.LinkBroken, nil, RestsOnSilence, "all other"},
	{"only one host sees another refuse", job{says(sums(8), reports(fault.LinkBroken, 3), refusedBy(2, 3)), says()},
		fault.LinkBroken, nil, RestsOnSilence, "firewall"},
	{"others catch up after a frozen rank", job{says(sums(8), timesOut), says(), says(paused), says()}, fault.Timeout, []int{2}, RestsOnSilence, "21s"},
	{"late and frozen", job{says(sums(8), timesOut), says(receives(2)), says()}, fault.Timeout, []int{2, 3}, RestsOnSilence, "alive but late"},
	{"a cycle with a tail", job{says(receives(1), timesOut), says(receives(2)), says(receives(3)), says(receives(2))},
		fault.Deadlock, []int{2, 3}, RestsOnSilence, "cycle"},
	{"one has only just called", job{says(sums(8), timesOut), says(sums(8)), says(sums(8), justCame), says(sums(8))}, fault.Timeout, []int{2}, RestsOnSilence, "ran out"},
	{"two have only just called", job{says(sums(8), timesOut), says(sums(8), justCame), says(sums(8), justCame), says(sums(8))}, fault.Timeout, nil, RestsOnSilence, ""},
	{"a starved rank keeps another busy", job{says(sums(8), timesOut), says(sums(8)), says(busy), says(busy, paused)}, fault.Timeout, []int{3}, RestsOnSilence, "starved"},
	{"one is starved, and another stuck", job{says(sums(8), timesOut), says(sums(8)), says(sleeps), says(sums(8), paused)}, fault.Timeout, []int{2}, RestsOnSilence, ""},
	{"all have called", job{says(sums(8), timesOut), says(sums(8)), says(sums(8)), says(sums(8))}, fault.Timeout, nil, RestsOnSilence, "drops packets"},
}

func TestJudge(t *testing.T) {
	for _, c := range cases {
		f, confidence := c.job.evidence().Judge()
		if f.Reason != c.reason || !slices.Equal(f.Culprits, c.culprits) || confidence != c.confidence || !strings.Contains(f.Text, c.text) {
			t.Errorf("%s: %s, culprits %v, confidence %d: %s\nwant %s, %v, %d and %q",
				c.name, f.Reason, f.Culprits, confidence, f.Text, c.reason, c.culprits, c.confidence, c.text)
		}
	}
}

func TestVerdictHasTheCulpritsHosts(t *testing.T) {
	f, _ := job{says(sawDie(1, 2, 3))}.evidence().Judge()
	if !slices.Equal(f.Hosts, []string{"a", "b"}) {
		t.Errorf("the hosts are %q", f.Hosts)
	}
}

func TestHostThatSeveralOthersHaveLostIsBlamed(t *testing.T) {
	e := NewEvidence([]string{"a", "b", "c"})
	e.Add(&Status{Rank: 0, CutOff: []int{2}})
	e.Add(&Status{Rank: 1, CutOff: []int{2}})
	if f, _ := e.Judge(); f.Reason != fault.LinkBroken || !slices.Equal(f.Culprits, []int{2}) {
		t.Errorf("the verdict is %#v", f)
	}
}

func TestSentences(t *testing.T) {
	judge := func(j job) *fault.Fault {
		f, _ := j.evidence().Judge()
		return f
	}
	fresh := func(_ *Status, g *GroupStatus) { g.Age = 0 }
	for want, f := range map[string]*fault.Fault{
		"peer lost: rank 1 on a ended":                 judge(job{says(sawDie(1))}),
		"aborted by rank 0 on a: why":                  judge(job{says(reports(fault.Aborted, 0))}),
		"aborted: rank 0 on a failed: why":             judge(job{says(reports(fault.Failed, 0))}),
		"timed out after 1m0s, waiting for ranks 1-3":  judge(job{says(sums(8), timesOut)}),
		"timed out: soon, waiting for ranks 1-3":       judge(job{says(sums(8), fresh, timesOut)}),
		"aborted by rank 0: why":                       JudgeAlone(says(reports(fault.Canceled, 0))),
		"peer lost: why; the other ranks do not run":   JudgeAlone(says(reports(fault.LinkBroken, 1))),
		"timed out after 1m0s, waiting for the other":  JudgeAlone(says(sums(8), timesOut)),
		"timed out: waiting for the other ranks; the ": JudgeAlone(says(timesOut)),
	} {
		if got := f.Sentence(); !strings.HasPrefix(got, want) {
			t.Errorf("%q does not begin with %q", got, want)
		}
	}
}

func TestRankAloneKeepsTheCode(t *testing.T) {
	s := says(reports(fault.Failed, 0))
	s.Symptom.Code = fault.CodeBadConfig
	if f := JudgeAlone(s); f.Code != fault.CodeBadConfig || !f.Alone {
		t.Errorf("the verdict is %#v", f)
	}
}

func TestRecvIsInVainOnlyIfNoMessageIsOnItsWay(t *testing.T) {
	for sender, want := range map[*Status]bool{says(closes, sentTo0): false, says(closes, listsTooMany): false, says(closes): false, says(closes, drained): true} {
		j := job{says(receives(1)), sender, says(), says()}
		proven, suspects := j.evidence().WaitsInVain(nil)
		if proven {
			t.Error("proven after one query")
		}
		j[0].Groups[0].Retries += 2
		if proven, _ = j.evidence().WaitsInVain(suspects); proven != want {
			t.Errorf("proven: %t, want %t", proven, want)
		}
	}
}

func TestRankThatHasYetToMakeAGroupHasNotLeftIt(t *testing.T) {
	makesGroup := func(s *Status, _ *GroupStatus) {
		s.Groups = append(s.Groups, GroupStatus{ID: 7, Members: RangesOf([]int{0, 1}), Issued: 1, InCall: true, Age: time.Minute})
		s.Symptom = &Symptom{Reason: fault.Timeout, Group: 7}
	}
	for name, c := range map[string]struct {
		job    job
		inVain bool
		reason fault.Reason
	}{
		"late":    {job{says(makesGroup), says(), says(), says()}, false, fault.Timeout},
		"closing": {job{says(makesGroup), says(closes), says(), says()}, true, fault.Left},
		"gone":    {job{says(makesGroup, sawGo(1), sawClose), nil, says(), says()}, true, fault.Left},
	} {
		inVain, _ := c.job.evidence().WaitsInVain(nil)
		f, _ := c.job.evidence().Judge()
		if inVain != c.inVain || f.Reason != c.reason || !slices.Equal(f.Culprits, []int{1}) {
			t.Errorf("%s: in vain: %t, and %s: %v", name, inVain, f.Reason, f)
		}
	}
}

func TestCallsThatAreJustEndingAreNotInVain(t *testing.T) {
	var suspects Suspects
	for tag := range 3 {
		j := job{says(receives(1)), says(closes, drained), says(), says()}
		g := &j[0].Groups[0]
		g.Transfers[0].Signature.Tag, g.Retries = tag, uint64(10*tag)
		var proven bool
		if proven, suspects = j.evidence().WaitsInVain(suspects); proven {
			t.Errorf("proven at tag %d", tag)
		}
	}
}

// The test measures memory, which is steadier than time. The work for each waiter must not grow with the job.
func TestJudgingALargeJobIsLinear(t *testing.T) {
	const size = 4096
	e := NewEvidence(make([]string, size))
	for rank := range size {
		s := says(sums(8), timesOut)
		if rank == 77 {
			s = says()
		}
		s.Rank = rank
		e.Add(s)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e.WaitsInVain(nil)
	f, _ := e.Judge()
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / size; !slices.Equal(f.Culprits, []int{77}) || each > 2048 {
		t.Errorf("%d bytes for each rank; the verdict is: %v", each, f)
	}
}

// The input has one status on each line. Whatever they hold, the verdict names only ranks that exist.
func FuzzJudge(f *testing.F) {
	for _, c := range cases {
		var lines bytes.Buffer
		for _, s := range c.job.evidence().statuses {
			if err := json.NewEncoder(&lines).Encode(s); err != nil {
				f.Fatal(err)
			}
		}
		f.Add(lines.Bytes())
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		e := NewEvidence(hosts)
		for line := range bytes.Lines(lines) {
			var s *Status
			if json.Unmarshal(line, &s) == nil && s != nil {
				e.Add(s)
			}
		}
		e.DoneByAll()
		e.WaitsInVain(nil)
		e.WaitGraph()
		verdict, _ := e.Judge()
		if verdict.Text == "" || slices.ContainsFunc(verdict.Culprits, func(rank int) bool { return rank < 0 || rank >= len(hosts) }) {
			t.Errorf("verdict %#v", verdict)
		}
	})
}
