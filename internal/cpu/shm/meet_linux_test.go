package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/secret"
)

// The socket's name is there for all to see, in /proc/net/unix.
func TestMemoryGoesOnlyToHoldersOfTheKey(t *testing.T) {
	key := secret.FromToken(rand.Text())
	first, stop, err := Meet(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	defer stop()
	addr := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@allsum-%d-%x", os.Geteuid(), key.ID())}
	if _, err := fetch(t.Context(), addr, secret.FromToken("")); !errors.Is(err, secret.ErrStranger) {
		t.Errorf("with another key, fetch = %v", err)
	}

	conn, err := net.DialUnix("unix", nil, addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	second, _, err := Meet(t.Context(), key) // while that one says nothing
	if err != nil || second.ID() != first.ID() {
		t.Fatalf("Meet = %v, %v", second, err)
	}
	second.Close()
	_, err = conn.Write(make([]byte, secret.AnswerSize))
	for control := 0; err == nil; {
		if _, control, _, _, err = conn.ReadMsgUnix(make([]byte, 64), make([]byte, unix.CmsgSpace(4))); control > 0 {
			t.Fatal("a wrong proof got the descriptor")
		}
	}
}
