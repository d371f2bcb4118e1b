package auth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
)

var key, other = FromToken("right"), FromToken("")

func TestSignatureHoldsOnlyWhereItWasMade(t *testing.T) {
	signed := key.Sign("ab", []byte("c"))
	if data, ok := key.Verify("ab", signed); !ok || string(data) != "c" {
		t.Fatalf("Verify = %q, %t", data, ok)
	}
	shifted := append(bytes.Clone(signed[:SignatureSize]), "bc"...)
	for name, verify := range map[string]func() ([]byte, bool){
		"another token":      func() ([]byte, bool) { return other.Verify("ab", signed) },
		"another attempt":    func() ([]byte, bool) { return key.Derive("2").Verify("ab", signed) },
		"another place":      func() ([]byte, bool) { return key.Verify("ba", signed) },
		"a shifted boundary": func() ([]byte, bool) { return key.Verify("a", shifted) },
	} {
		if _, ok := verify(); ok {
			t.Errorf("it is valid with %s", name)
		}
	}
}

var hello = []byte("hello")

// A scripted end of a connection answers what it has been sent so far.
type scripted struct {
	sent   []byte
	answer func(sent []byte) []byte
}

func (s *scripted) Read(p []byte) (int, error) { return copy(p, s.answer(s.sent)), nil }
func (s *scripted) Write(p []byte) (int, error) {
	s.sent = append(s.sent, p...)
	return len(p), nil
}

func TestHandshake(t *testing.T) {
	near, far := net.Pipe()
	accepted := make(chan error)
	go func() {
		_, _ = io.ReadFull(far, make([]byte, len(hello)))
		accepted <- key.Accept(far, hello)
	}()
	var fromClient, fromServer bytes.Buffer
	recorder := struct {
		io.Reader
		io.Writer
	}{io.TeeReader(near, &fromServer), io.MultiWriter(near, &fromClient)}
	if err := errors.Join(key.Connect(recorder, hello), <-accepted); err != nil {
		t.Fatal(err)
	}
	opening := fromClient.Next(len(hello) + challengeSize)

	for name, proof := range map[string]func(answer []byte) []byte{
		"the right proof":      func(a []byte) []byte { return key.prove(client, opening, a[:challengeSize]) },
		"a recorded proof":     func([]byte) []byte { return fromClient.Bytes() },
		"its own proof":        func(a []byte) []byte { return a[challengeSize:] },
		"another token's":      func(a []byte) []byte { return other.prove(client, opening, a[:challengeSize]) },
		"one of another hello": func(a []byte) []byte { return key.prove(client, opening[1:], a[:challengeSize]) },
	} {
		err := key.Accept(&scripted{answer: func(sent []byte) []byte {
			if len(sent) == 0 {
				return opening[len(hello):]
			}
			return proof(sent)
		}}, hello)
		if errors.Is(err, ErrWrongKey) == (name == "the right proof") {
			t.Errorf("given %s, the server says %v", name, err)
		}
	}
	for name, answer := range map[string]func(opening []byte) []byte{
		"a recorded answer": func([]byte) []byte { return fromServer.Bytes() },
		"another token's": func(opening []byte) []byte {
			challenge := newChallenge()
			return append(challenge, other.prove(server, opening, challenge)...)
		},
	} {
		if err := key.Connect(&scripted{answer: answer}, hello); !errors.Is(err, ErrWrongKey) {
			t.Errorf("given %s, the client says %v", name, err)
		}
	}
}

func TestKeysPrintAlike(t *testing.T) {
	if a, b := fmt.Sprintf("%v %x", key, key), fmt.Sprintf("%v %x", other, other); a != b {
		t.Errorf("a key prints as %s", a)
	}
}

func FuzzVerify(f *testing.F) {
	signed := key.Sign("place", []byte("data"))
	f.Add(signed)
	f.Add(signed[:SignatureSize-1])
	f.Add(bytes.ToUpper(signed))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, ok := key.Verify("place", data); ok != bytes.Equal(data, signed) {
			t.Errorf("Verify(%q) says %t", data, ok)
		}
	})
}
