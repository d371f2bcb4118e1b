package launch

import (
	"syscall"
	"testing"
	"time"
)

// cutOffNode returns node b of an elastic job, whose master a has fallen silent.
func cutOffNode(t *testing.T) *node {
	n := fakeMaster(t, ownBanner, tokenKey(ownToken()))
	conn, err := n.findCoordinator(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	conn.Host = "a"
	conn.readErr = silentFor(time.Second)
	n.conn = conn
	n.launcher = newLauncherConn(nil)
	n.Host = "b"
	n.Job.MinNodes = 1
	return n
}

func TestStopAndLossOfTheMasterMayComeInAnyOrder(t *testing.T) {
	mastersVerdict := nodeLost(1, "b", "it was silent")
	mastersVerdict.WholeJob = true
	for name, c := range map[string]struct {
		stop   *Failure
		blamed string
		cutOff bool // so it votes against the master, or tries to come back
	}{
		"the master's verdict": {mastersVerdict, "a", true},
		"a signal":             {interrupted("b", syscall.SIGTERM), "b", false},
	} {
		stopFirst, lossFirst := cutOffNode(t), cutOffNode(t)
		stopFirst.leave(c.stop)
		stopFirst.onDisconnect()
		lossFirst.onDisconnect()
		lossFirst.leave(c.stop)
		for order, o := range map[string]Outcome{"before": stopFirst.outcome, "after": lossFirst.outcome} {
			if o.CutOff != c.cutOff || o.Failure.Hosts[0] != c.blamed {
				t.Errorf("%s %s the loss: CutOff is %v, and the failure %q", name, order, o.CutOff, o.Failure.Text)
			}
		}
	}
}
