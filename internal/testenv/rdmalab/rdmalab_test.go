package rdmalab

import (
	"flag"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

var runLab = flag.Bool("lab", false, "boot the RDMA lab to test the lab itself")

func TestPingPongFailsOnlyWhileRoCEIsBlocked(t *testing.T) {
	if !*runLab {
		t.Skip("boots two guests; run it with: go test ./internal/testenv/rdmalab -lab")
	}
	pingPong := need.Program(t, "ibv_rc_pingpong") + " --ib-dev rxe0 --gid-idx 1 --events --iters 10 --port 18515 "
	ss := need.Program(t, "ss")
	lab := New(t, 2, 1)
	a, b := lab.Hosts[0], lab.Hosts[1]

	startServer := func() *Job {
		server := a.Start(t, pingPong)
		a.Run(t, "until "+ss+" -Hltn 'sport = 18515' | grep -q .; do sleep 0.1; done")
		return server
	}
	mustPass := func(when string) {
		server := startServer()
		b.Run(t, pingPong+a.IP)
		if got := server.Wait(t); got.Code != 0 {
			t.Fatalf("%s: server = %+v, want success", when, got)
		}
	}

	mustPass("in a new lab")

	// ibv_rc_pingpong asks for 7 retries, which to rxe means no limit. So the
	// client never gives up, and is stopped after 20 more retries.
	b.SetSwitchPort(0, PortFault{BlockRoCE: true})
	server := startServer()
	b.Run(t, `
		retries=/sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err
		enough=$(($(cat $retries) + 20))
		`+pingPong+a.IP+` &
		while kill -0 $! && [ $(cat $retries) -lt $enough ]; do sleep 0.1; done
		kill $! # fails if the client has ended`)

	lab.Heal(t)
	const killed = 128 + 9
	if got := server.Wait(t); got.Code != killed {
		t.Fatalf("with RoCE blocked: server = %+v, want it to wait until Heal kills it", got)
	}
	mustPass("after Heal")
}
