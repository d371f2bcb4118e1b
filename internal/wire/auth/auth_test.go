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

func TestSealHoldsOnlyWhereItWasMade(t *testing.T) {
	sealed := key.Sign("ab", []byte("c"))
	if data, ok := key.Verify("ab", sealed); !ok || string(data) != "c" {
		t.Fatalf("Open = %q, %t", data, ok)
	}
	shifted := append(bytes.Clone(sealed[:SignatureSize]), "bc"...)
	for name, open := range map[string]func() ([]byte, bool){
		"another token":      func() ([]byte, bool) { return other.Verify("ab", sealed) },
		"another attempt":    func() ([]byte, bool) { return key.Derive("2").Verify("ab", sealed) },
		"another place":      func() ([]byte, bool) { return key.Verify("ba", sealed) },
		"a shifted boundary": func() ([]byte, bool) { return key.Verify("a", shifted) },
	} {
		if _, ok := open(); ok {
			t.Errorf("it opens with %s", name)
		}
	}
}

// handshake returns what the listener makes of a dialler's opening and last word.
func handshake(knock Knock, last func(answer [AnswerSize]byte) []byte) error {
	dialler, listener := net.Pipe()
	defer listener.Close()
	go func() {
		defer dialler.Close()
		var answer [AnswerSize]byte
		_, _ = dialler.Write(knock.Opening()[len("hello"):])
		_, _ = io.ReadFull(dialler, answer[:])
		_, _ = dialler.Write(last(answer))
	}()
	return key.Admit(listener, []byte("hello"))
}

func TestHandshake(t *testing.T) {
	knock := key.Knock([]byte("hello"))
	var answer [AnswerSize]byte
	var proof []byte
	if err := handshake(knock, func(a [AnswerSize]byte) []byte {
		answer = a
		proof, _ = knock.Finish(a)
		return proof
	}); err != nil {
		t.Fatal(err)
	}
	for name, last := range map[string]func([AnswerSize]byte) []byte{
		"a recorded proof":   func([AnswerSize]byte) []byte { return proof },
		"its own proof":      func(a [AnswerSize]byte) []byte { return a[challengeSize:] },
		"another token's":    func(a [AnswerSize]byte) []byte { return other.prove("dialler", knock.opening, a[:challengeSize]) },
		"one of other hello": func(a [AnswerSize]byte) []byte { return key.prove("dialler", knock.opening[1:], a[:challengeSize]) },
	} {
		if err := handshake(knock, last); !errors.Is(err, ErrWrongKey) {
			t.Errorf("given %s, the listener says %v", name, err)
		}
	}
	for name, k := range map[string]Knock{"a recorded answer": key.Knock([]byte("hello")), "another token's": {other, knock.opening}} {
		if _, err := k.Finish(answer); !errors.Is(err, ErrWrongKey) {
			t.Errorf("given %s, the dialler says %v", name, err)
		}
	}
}

func TestKeysPrintAlike(t *testing.T) {
	if a, b := fmt.Sprintf("%v %x", key, key), fmt.Sprintf("%v %x", other, other); a != b {
		t.Errorf("a key prints as %s", a)
	}
}

func FuzzOpen(f *testing.F) {
	sealed := key.Sign("place", []byte("data"))
	f.Add(sealed)
	f.Add(sealed[:SignatureSize-1])
	f.Add(bytes.ToUpper(sealed))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, ok := key.Verify("place", data); ok != bytes.Equal(data, sealed) {
			t.Errorf("Open(%q) says %t", data, ok)
		}
	})
}
