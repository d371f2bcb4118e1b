package launch

import (
	"net"
	"testing"
	"time"
)

func TestNodeStartsOnlyForAHubWithItsToken(t *testing.T) {
	t.Setenv(tokenVar, "hush")
	for name, proof := range map[string]func(*hello) []byte{
		"the hub's":         func(h *hello) []byte { return prove(byHub, h.Challenge) },
		"no":                func(*hello) []byte { return nil },
		"an agent's":        func(h *hello) []byte { return prove(byAgent, h.Challenge) },
		"an earlier link's": func(*hello) []byte { return prove(byHub, "earlier") },
	} {
		near, far := net.Pipe()
		go func() {
			hub := newLink(far)
			defer hub.close()
			if m, err := hub.receive(); err == nil {
				hub.send(message{Start: &start{Proof: proof(m.Hello)}})
			}
		}()
		n, s := new(node), &seat{link: newLink(near)}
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
		l := newLink(near)
		defer l.close()
		for _, err := l.receive(); err == nil; _, err = l.receive() {
			if n := len(l.lines.Bytes()); n > maxMessage {
				t.Errorf("a message of %d bytes was read", n)
			}
		}
	})
}
