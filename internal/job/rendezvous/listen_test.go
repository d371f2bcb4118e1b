package rendezvous

import (
	"net"
	"testing"
)

func TestSideDoorComesFirst(t *testing.T) {
	front, err := listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	door := withSideDoor(front)
	defer door.Close()
	for _, ln := range []net.Listener{front, door} {
		conn, err := net.Dial("tcp", dialable(ln.Addr()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	for _, want := range []net.Listener{door, front} {
		conn, err := door.Accept()
		if err != nil {
			t.Fatal(err)
		}
		if conn.Close(); conn.LocalAddr().String() != want.Addr().String() {
			t.Errorf("accepted at %v, want %v", conn.LocalAddr(), want.Addr())
		}
	}
}
