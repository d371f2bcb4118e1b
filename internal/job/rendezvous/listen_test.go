package rendezvous

import (
	"net"
	"testing"
)

func TestPrivatePortComesFirst(t *testing.T) {
	public, err := listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	private := withPrivatePort(public)
	defer private.Close()
	for _, ln := range []net.Listener{public, private} {
		conn, err := net.Dial("tcp", dialable(ln.Addr()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	for _, want := range []net.Listener{private, public} {
		conn, err := private.Accept()
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		if conn.LocalAddr().String() != want.Addr().String() {
			t.Errorf("accepted at %v, want %v", conn.LocalAddr(), want.Addr())
		}
	}
}
