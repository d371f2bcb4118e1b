package launch

import (
	"net"
	"testing"
	"time"
)

func TestNodeStartsOnlyForAHubWithItsToken(t *testing.T) {
	t.Setenv(tokenVar, "hush")
	for name, proof := range map[string]func(*joinRequest) []byte{
		"the hub's":         func(h *joinRequest) []byte { return prove(byHub, h.Challenge) },
		"no":                func(*joinRequest) []byte { return nil },
		"an agent's":        func(h *joinRequest) []byte { return prove(byAgent, h.Challenge) },
		"an earlier link's": func(*joinRequest) []byte { return prove(byHub, "earlier") },
	} {
		near, far := net.Pipe()
		go func() {
			hub := newConnection(far)
			defer hub.close()
			if m, err := hub.receive(); err == nil {
				hub.send(message{Start: &start{Proof: proof(m.Hello)}})
			}
		}()
		n, s := new(node), &coordinatorConn{connection: newConnection(near)}
		n.Job.Silence = time.Minute
		n.sitDown(s, time.Minute, nil)
		if m := <-s.inbox; (m.Start != nil) != (name == "the hub's") {
			t.Errorf("with %s proof, the node gets %+v", name, m)
		}
		s.close()
	}
}

func FuzzLink(f *testing.F) {
	f.Add([]byte(`{"Hello":{"Procs":1,"Problem":{"Hosts":["a"]}}}` + "\n{}\n" + `{"Verdict":{}}`))
	f.Add(make([]byte, maxMessage+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		near, far := net.Pipe()
		go func() {
			_, _ = far.Write(data)
			far.Close()
		}()
		l := newConnection(near)
		defer l.close()
		for _, err := l.receive(); err == nil; _, err = l.receive() {
			if n := len(l.lines.Bytes()); n > maxMessage {
				t.Errorf("a message of %d bytes was read", n)
			}
		}
	})
}

func TestNodeThatNeverStartedDoesNotSucceed(t *testing.T) {
	for _, m := range []message{{Verdict: &verdict{}}, {Verdict: &verdict{&Failure{}}}, {Stop: &Failure{Code: 256}}} {
		near, far := net.Pipe()
		go func() {
			hub := newConnection(far)
			defer hub.close()
			if _, err := hub.receive(); err == nil {
				hub.send(m)
			}
		}()
		n := &node{up: new(launcherConn)}
		n.Job.Silence = time.Minute
		n.sitDown(&coordinatorConn{connection: newConnection(near)}, time.Minute, nil)
		if n.follow(); n.outcome.ExitCode() != 1 {
			t.Errorf("after %+v, the node exits with %d", m, n.outcome.ExitCode())
		}
		n.seat.close()
	}
}

// visit says hello to a hub for two nodes, and returns its answer.
func visit(t *testing.T, port, node int, proof func(*coordinatorConn) []byte) <-chan message {
	s, err := dialHub(t.Context(), loopback, port, "job")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	s.timeout = time.Minute
	s.send(message{Hello: &joinRequest{Proof: proof(s), Node: node, Nodes: 2, Procs: 1, Quiet: true}})
	answer := make(chan message, 1)
	go func() {
		var m message
		for err := error(nil); err == nil && m == (message{}); {
			m, err = s.receive()
		}
		answer <- m
	}()
	return answer
}

func TestHubStartsOnlyNodesWithItsToken(t *testing.T) {
	t.Setenv(tokenVar, "hush")
	d, err := openMasterPort(loopback + ":0")
	if err != nil {
		t.Fatal(err)
	}
	h := startCoordinator(d, Job{Layout: Layout{Nodes: 2, ID: "job"}}.withDefaults(), "a")
	t.Cleanup(func() { <-h.stopped })
	var used []byte
	first := visit(t, d.port(), 0, func(s *coordinatorConn) []byte { used = s.proof; return used })
	for name, proof := range map[string][]byte{"no": nil, "another link's": used} {
		if m := <-visit(t, d.port(), 1, func(*coordinatorConn) []byte { return proof }); m.Verdict == nil || m.Verdict.Failure == nil {
			t.Errorf("with %s proof, a node gets %+v", name, m)
		}
	}
	second := visit(t, d.port(), 1, func(s *coordinatorConn) []byte { return s.proof })
	if a, b := <-first, <-second; a.Start == nil || b.Start == nil {
		t.Errorf("the true nodes get %+v and %+v", a, b)
	}
}

func TestKnockingLeavesAConnectionAStranger(t *testing.T) {
	near, far := net.Pipe()
	go func() {
		l := newConnection(far)
		defer l.close()
		if l.knock() == nil {
			_, _ = l.receive()
			l.send(message{Hello: &joinRequest{Proof: []byte("wrong")}})
		}
	}()
	new(coordinator).greet(near, func() bool {
		t.Error("a connection without the token gave up its seat among the strangers")
		return false
	})
}
