package launch

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// fakeMaster listens on loopback, and returns a node that has it as its master. It
// answers the magic line with reply, and then shakes hands with key.
func fakeMaster(t *testing.T, reply string, key auth.Key) *node {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(wire.Serve(listener, func(_ context.Context, conn net.Conn, _ func() bool) {
		defer conn.Close()
		_, _ = io.ReadFull(conn, make([]byte, len(magic)))
		_, _ = io.WriteString(conn, reply)
		_ = key.Accept(conn, nil)
	}).Close)
	n := new(node)
	n.Job.ID = "job"
	n.Job.MasterPort = listener.Addr().(*net.TCPAddr).Port
	return n
}

const ownBanner = `{"Greeting":{"Protocol":6,"ID":"job"}}` + "\n"

func TestNodeJoinsOnlyACoordinatorWithItsToken(t *testing.T) {
	noToken := tokenKey(ownToken())
	t.Setenv(env.TokenVariable, "secret")
	conn, err := fakeMaster(t, ownBanner, tokenKey(ownToken())).findCoordinator(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	conn.close()
	for name, key := range map[string]auth.Key{"no token": noToken, "a key for another purpose": auth.FromToken("secret")} {
		if _, err := fakeMaster(t, ownBanner, key).findCoordinator(t.Context()); !errors.Is(err, auth.ErrWrongKey) {
			t.Errorf("from a coordinator with %s, the node gets %v", name, err)
		}
	}
}

func TestWrongListenerIsNamed(t *testing.T) {
	for reply, want := range map[string]string{
		`{"Greeting":{"Protocol":1,"ID":"job","Hub":"x"}}`: "speaks launch protocol 1, and this one 6",
		`{"Greeting":{"Protocol":6,"ID":"other"}}`:         `belongs to job "other"`,
		"HTTP/1.1 400 Bad Request":                         "is not allsum's launcher",
	} {
		_, err := fakeMaster(t, reply+"\n", tokenKey(ownToken())).findCoordinator(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %s: got %v, want %q", reply, err, want)
		}
	}
}

func FuzzConnection(f *testing.F) {
	f.Add([]byte(`{"Join":{"Procs":1,"Problem":{"Hosts":["a"]}}}` + "\n{}\n" + `{"Verdict":{}}`))
	f.Add(make([]byte, maxMessage+1))
	f.Add([]byte(`{"Notice":"` + strings.Repeat("a", maxMessage+1) + "\"}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		near, far := net.Pipe()
		go func() {
			_, _ = far.Write(data)
			far.Close()
		}()
		conn := newConnection(near)
		defer conn.close()
		for {
			m, err := conn.receive()
			if err != nil {
				return
			}
			if n := len([]rune(m.Notice)); n > maxMessage {
				t.Errorf("a notice of %d characters was read", n)
			}
		}
	})
}

func TestNodeThatNeverStartedDoesNotSucceed(t *testing.T) {
	for _, m := range []message{{Verdict: &verdict{}}, {Verdict: &verdict{Failure: &Failure{}}}, {Stop: &Failure{ExitCode: 256}}} {
		near, far := net.Pipe()
		go func() {
			master := newConnection(far)
			defer master.close()
			if _, err := master.receive(); err == nil {
				master.send(m)
			}
		}()
		n := &node{launcher: newLauncherConn(nil), conn: &coordinatorConn{connection: newConnection(near)}}
		n.conn.join(new(joinRequest), time.Minute)
		n.runAttempts()
		if n.outcome.ExitCode() != 1 {
			t.Errorf("after %+v, the node exits with %d", m, n.outcome.ExitCode())
		}
		n.conn.close()
	}
}

func TestCoordinatorStartsOnlyNodesWithItsToken(t *testing.T) {
	t.Setenv(env.TokenVariable, "secret")
	port, err := openMasterPort(loopback + ":0")
	if err != nil {
		t.Fatal(err)
	}
	job := Job{Layout: Layout{Nodes: 2, ID: "job", MasterPort: port.number()}}.withDefaults()
	c := startCoordinator(port, job, "a", "", History{})
	t.Cleanup(func() {
		<-c.stopped
		c.close(nil)
	})
	// join sends a join request, after what choose makes of the right proof.
	join := func(node int, choose func(right []byte) []byte) <-chan message {
		conn, err := dialCoordinator(t.Context(), loopback, job.MasterPort, job.ID)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.close)
		right, err := tokenKey(ownToken()).Start(conn.conn, nil)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = conn.conn.Write(choose(right))
		conn.join(&joinRequest{Node: node, Nodes: 2, MinNodes: 2, Procs: 1, Quiet: true}, time.Minute)
		return conn.inbox
	}

	var used []byte
	first := join(0, func(right []byte) []byte {
		used = right
		return right
	})
	for name, proof := range map[string][]byte{"no": nil, "another connection's": used} {
		if m, open := <-join(1, func([]byte) []byte { return proof }); open {
			t.Errorf("with %s proof, a node gets %+v", name, m)
		}
	}
	second := join(1, func(right []byte) []byte { return right })
	if a, b := <-first, <-second; a.Start == nil || b.Start == nil {
		t.Errorf("the nodes with the token get %+v and %+v", a, b)
	}
}

func TestConnectionWithoutTheTokenStaysPending(t *testing.T) {
	near, far := net.Pipe()
	go func() {
		conn := newConnection(far)
		defer conn.close()
		_, _ = io.WriteString(far, magic)
		_, _ = conn.receive()
		proof, _ := tokenKey(ownToken()).Start(far, nil)
		_, _ = far.Write(make([]byte, len(proof)))
	}()
	new(coordinator).serveAgent(t.Context(), near, func() bool {
		t.Error("a connection without the token was kept")
		return false
	})
}
