package launch

import (
	"net"
	"syscall"
	"testing"
	"time"
)

// cutOffNode returns node b of an elastic job, whose master a has fallen silent.
func cutOffNode(t *testing.T) *node {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	n := &node{launcher: newLauncherConn(nil), assignment: assignment{Host: "b"}}
	n.Job.MinNodes = 1
	n.conn = &coordinatorConn{connection: newConnection(conn), banner: banner{Host: "a"}, readErr: silentFor(time.Second)}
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
