package launch

import (
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
)

// orders returns every order of the numbers below n.
func orders(n int) (all [][]int) {
	if n == 0 {
		return [][]int{nil}
	}
	for _, shorter := range orders(n - 1) {
		for i := range n {
			all = append(all, slices.Insert(slices.Clone(shorter), i, n-1))
		}
	}
	return all
}

// endWith gives a launcher the outcomes of the hosts a, b, c and so on, in some order.
// It returns the job's outcome, and the launcher that goes on with a new master, if any.
func endWith(outcomes []Outcome, order []int, minNodes int) (Outcome, *launcher) {
	l := &launcher{session: session{hooks: newHookCaller(Hooks{})}, pending: map[int]bool{}}
	l.history = History{Started: 2, Restarts: 1}
	l.job.MinNodes, l.job.MaxRestarts = minNodes, 5
	l.job.Silence = time.Hour // so that no vote expires
	for node := range outcomes {
		l.job.Hosts = append(l.job.Hosts, hostfile.Host{Name: "abcd"[node : node+1]})
		l.agents = append(l.agents, new(agentConn))
		l.pending[node] = true
	}
	for _, node := range order {
		o := outcomes[node]
		o.Size, o.Restarts = len(outcomes), 1
		l.onEvent(nodeEvent{node: node, event: event{Outcome: &o}})
	}
	l.judgeCutOffs()
	l.outcome.History = l.history
	next := l.withNewMaster(&l.outcome)
	return l.outcome, next
}

func TestOrderOfOutcomesDoesNotChangeTheBlame(t *testing.T) {
	lostA := nodeLost(0, "a", "it was silent")
	victim := rankDied(Exit{Rank: 2, Host: "c", Code: 1})
	var (
		lostB     = Outcome{Failure: nodeLost(1, "b", "it was silent")}
		succeeded = Outcome{}
		complains = Outcome{Failure: lostA, Left: true, CutOff: true, Complaint: lostA}
		hasVictim = Outcome{Failure: victim, Left: true, CutOff: true, Complaint: lostA}
		wasFrozen = Outcome{Failure: lostA, Left: true, CutOff: true}
		linkDown  = Outcome{Failure: nodeLost(3, "d", "its interface is down"), Left: true, CutOff: true}
	)
	for name, c := range map[string]struct {
		outcomes []Outcome
		blamed   string
	}{
		"the master is cut off":         {[]Outcome{lostB, complains, complains}, "a"},
		"and a victim's rank has died":  {[]Outcome{lostB, complains, hasVictim}, "a"},
		"and another host has no link":  {[]Outcome{lostB, complains, complains, linkDown}, "a"},
		"another host is cut off":       {[]Outcome{lostB, complains, lostB}, "b"},
		"half are cut off":              {[]Outcome{lostB, complains, complains, lostB}, "b"},
		"one of two is cut off":         {[]Outcome{lostB, complains}, "b"},
		"most were frozen":              {[]Outcome{lostB, wasFrozen, wasFrozen}, "b"},
		"one is cut off after its work": {[]Outcome{succeeded, complains, succeeded}, ""},
		"most are, after their work":    {[]Outcome{succeeded, complains, complains}, ""},
	} {
		for _, order := range orders(len(c.outcomes)) {
			for minNodes, kind := range []string{"not elastic", "elastic"} {
				o, next := endWith(c.outcomes, order, minNodes)
				blamed := ""
				if o.Failure != nil {
					blamed = o.Failure.Hosts[0]
				}
				if blamed != c.blamed || o.Restarts != 1 || (next != nil) != (kind == "elastic" && c.blamed == "a") {
					t.Errorf("%s, %s, in the order %v: blamed %q after %d restarts, with a new master: %v", name, kind, order, blamed, o.Restarts, next != nil)
				}
			}
		}
	}
}

func TestSplitDoesNotHideAnEarlierCause(t *testing.T) {
	for _, cause := range []*Failure{rankDied(Exit{Rank: 2, Host: "c", Code: 7}), nodeLost(0, "a", "it heard nothing from its launcher")} {
		cutOff := Outcome{Failure: cause, Left: true, CutOff: true, Complaint: nodeLost(0, "a", "it closed the connection")}
		for _, order := range orders(3) {
			if o, _ := endWith([]Outcome{{Failure: cause}, cutOff, cutOff}, order, 0); o.Failure != cause {
				t.Errorf("in the order %v: got %q, want %q", order, o.Failure.Text, cause.Text)
			}
		}
	}
}
