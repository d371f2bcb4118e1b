package store

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// The test runs itself twice more, as a server on one host and a client on another.
func TestLargeValuesCrossAnMTUFault(t *testing.T) {
	const roleVar, addr = "STORE_TEST_ROLE", "a:29500"
	switch os.Getenv(roleVar) {
	case "server":
		s, err := Listen(addr)
		check(t, err)
		defer s.Close()
		fmt.Println("listening")
		_, _ = io.ReadAll(os.Stdin)
		return
	case "client":
		ctx, c, value := within(t, testTimeout), dial(t, addr), make([]byte, 64<<10)
		check(t, c.Set(ctx, "k", value))
		expect(t, value)(c.Get(ctx, "k"))
		return
	}

	t.Parallel()
	network := netns.New(t, 2)
	for _, h := range network.Hosts {
		h.Run("ip", "link", "set", "eth0", "mtu", "9000")
	}
	network.Hosts[1].PortMTU(1500)
	self, err := os.Executable()
	check(t, err)

	server := network.Hosts[0].Command(t.Context(), self, "-test.run=^"+t.Name()+"$")
	server.Env = append(os.Environ(), roleVar+"=server")
	stdin, err := server.StdinPipe()
	check(t, err)
	stdout, err := server.StdoutPipe()
	check(t, err)
	check(t, server.Start())
	defer func() {
		stdin.Close()
		check(t, server.Wait())
	}()
	expect(t, "listening\n")(bufio.NewReader(stdout).ReadString('\n'))

	client := network.Hosts[1].Command(t.Context(), self, "-test.run=^"+t.Name()+"$")
	client.Env = append(os.Environ(), roleVar+"=client")
	if out, err := client.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
