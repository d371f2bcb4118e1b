package store

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

func TestPyTorchClient(t *testing.T) {
	t.Parallel()
	python, s := need.Peer(t, "torch", "python"), newServer(t)
	ctx, c := t.Context(), dial(t, s.Addr().String())
	check(t, c.Set(ctx, "from go", []byte("\x00\xff")))
	passed := background(func() error { return c.Barrier(ctx, "barrier", 2) })
	_, port, err := net.SplitHostPort(s.Addr().String())
	check(t, err)
	if out, err := exec.CommandContext(ctx, python, "testdata/client.py", port).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	check(t, passed())
	expect(t, []byte("v1+2"))(c.Get(ctx, "k"))
}

func TestPyTorchServer(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), need.Peer(t, "torch", "python"), "testdata/server.py")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() {
		stdin.Close()
		check(t, cmd.Wait())
	}()
	lines := bufio.NewReader(stdout)
	nextAddr := func() string {
		port, err := lines.ReadString('\n')
		check(t, err)
		return net.JoinHostPort("127.0.0.1", strings.TrimSpace(port))
	}
	testOperations(t, nextAddr())

	// The older server, which has no queues.
	ctx, c := within(t, testTimeout), dial(t, nextAddr())
	check(t, c.Set(ctx, "k", []byte("v")))
	expect(t, []byte("v"))(c.Get(ctx, "k"))
	expect(t, []string{"k"})(c.ListKeys(ctx))
	wantErr(t, c.QueuePush(ctx, "q", nil), ErrBroken)
}
