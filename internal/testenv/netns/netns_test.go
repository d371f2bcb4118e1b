package netns

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// TestMain lets the test binary stand in for the programs on a host.
func TestMain(m *testing.M) {
	var err error
	switch os.Args[len(os.Args)-1] {
	case "sink":
		err = sink()
	case "send":
		err = send(os.Args[1], os.Args[2], os.Args[3])
	default:
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or each stand-in takes a second to exit
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// sink reads each connection to its end, and then closes it.
func sink() error {
	listener, err := net.Listen("tcp", ":7000")
	if err != nil {
		return err
	}
	fmt.Println("listening")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}()
	}
}

// send succeeds once a sink has read size bytes.
func send(host, size, duration string) error {
	n, _ := strconv.Atoi(size)
	limit, _ := time.ParseDuration(duration)
	conn, err := net.DialTimeout("tcp", host+":7000", limit)
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write(make([]byte, n)); err != nil {
		return err
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	_, err = io.ReadAll(conn)
	return err
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// firstLine starts a command and returns the first line that it prints.
func firstLine(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(line)
}

func startSink(t *testing.T, h *Host) {
	t.Helper()
	if line := firstLine(t, h.Command(t.Context(), self(t), "sink")); line != "listening" {
		t.Fatal(line)
	}
}

func mustPass(t *testing.T, from *Host, to string, size int) {
	t.Helper()
	from.Run(self(t), to, strconv.Itoa(size), "30s", "send")
}

func mustNotPass(t *testing.T, from *Host, to string, size int) {
	t.Helper()
	out, err := from.Command(t.Context(), self(t), to, strconv.Itoa(size), "300ms", "send").Output()
	if err == nil || !bytes.Contains(out, []byte(" tcp ")) {
		t.Fatalf("sending %d bytes from %s to %s: %v, %s; want a network error", size, from.Name, to, err, out)
	}
}

// skipRecorder notes why its test would be skipped, and ends only the calling goroutine.
type skipRecorder struct {
	testing.TB
	reason string
}

func (r *skipRecorder) Skipf(format string, args ...any) {
	r.reason = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestScriptThatCallsAMissingProgramSkipsItsTest(t *testing.T) {
	network, recorder := New(t, 1), &skipRecorder{TB: t}
	network.t = recorder
	t.Setenv("ALLSUM_TEST_REQUIRE", "")
	var script sync.WaitGroup
	script.Go(func() { network.Hosts[0].Run("sh", "-ec", "no-such-program; true") })
	script.Wait()
	if !strings.Contains(recorder.reason, "no-such-program") {
		t.Errorf("the reason for skipping is %q", recorder.reason)
	}
}

func TestHostsAreIsolated(t *testing.T) {
	t.Parallel()
	network := New(t, 3)
	for i, h := range network.Hosts {
		got := strings.Fields(h.Run("sh", "-c", "uname -n; id -u; ls /sys/class/net; ls /dev/shm; touch /dev/shm/mine"))
		if got[0] != "abc"[i:i+1] || got[1] != "0" || !slices.Contains(got, "eth0") || slices.Contains(got, "mine") {
			t.Errorf("host %d sees %q", i, got)
		}
		if mac, link := h.Run("cat", "/sys/class/net/eth0/address"), h.Run("ip", "link", "show", "eth0"); !strings.Contains(link, strings.TrimSpace(mac)) {
			t.Errorf("/sys of %s shows %s for %s", h.Name, mac, link)
		}
		if routes := h.Run("ip", "route"); strings.Count(routes, "\n") != 1 || !strings.Contains(routes, "src "+h.IP) {
			t.Errorf("routes of %s: %s; want only the test network's subnet", h.Name, routes)
		}
	}
	if source := network.Hosts[0].Run("stat", "-f", "-c", "%T", "/etc/hosts"); source != "tmpfs\n" {
		t.Fatalf("/etc/hosts is on %s", source)
	}
	network.Hosts[0].Run("sh", "-c", "echo 127.0.1.1 a >/etc/hosts")
	if got := network.Hosts[1].Run("cat", "/etc/hosts"); !strings.Contains(got, "10.77.0.1 a\n") {
		t.Errorf("after a change on a, /etc/hosts of b is %q", got)
	}
	if _, err := net.InterfaceByName("to-a"); err == nil {
		t.Error("the switch is in the machine's network namespace")
	}
}

func TestNetworksAreIsolated(t *testing.T) {
	t.Parallel()
	one, other := New(t, 2), New(t, 2)
	startSink(t, one.Hosts[1])
	mustPass(t, one.Hosts[0], "b", 1)
	mustPass(t, one.Hosts[1], "localhost", 1)
	mustNotPass(t, other.Hosts[0], "b", 1)
}

func TestCommand(t *testing.T) {
	t.Parallel()
	h := New(t, 1).Hosts[0]
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const arg = `two "words" 'and' $HOME %s`
	cmd := h.Command(t.Context(), "sh", "-c", `echo "$$|$(pwd -P)|$WORD|$0"; exec "$1" 600`, arg, need.Program(t, "sleep"))
	cmd.Dir, cmd.Env = dir, []string{"WORD=hello"}
	got := firstLine(t, cmd)
	if want := fmt.Sprintf("%d|%s|hello|%s", cmd.Process.Pid, dir, arg); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err == nil || cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("after SIGTERM: %v", err)
	}
	if err := h.Command(t.Context(), "no-such-program").Run(); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("running a missing program: %v", err)
	}
}

func TestLinkDownAndUp(t *testing.T) {
	t.Parallel()
	network := New(t, 3)
	a, b, c := network.Hosts[0], network.Hosts[1], network.Hosts[2]
	startSink(t, a)
	b.LinkDown()
	mustNotPass(t, b, a.IP, 1)
	mustPass(t, c, a.IP, 1)
	b.LinkUp()
	mustPass(t, b, a.IP, 1)
}

func TestShape(t *testing.T) {
	t.Parallel()
	network := New(t, 2)
	a, b := network.Hosts[0], network.Hosts[1]
	startSink(t, a)
	startSink(t, b)
	const size = 8 << 20 // a minute's worth at 1 Mbit/s
	a.Shape(1)
	mustNotPass(t, a, b.IP, size)
	mustPass(t, a, b.IP, 1000)
	mustPass(t, b, a.IP, size/8)
	a.Shape(0)
	mustPass(t, a, b.IP, size)
}

func TestPortMTU(t *testing.T) {
	t.Parallel()
	network := New(t, 3)
	for _, h := range network.Hosts {
		h.Run("ip", "link", "set", "eth0", "mtu", "9000")
		startSink(t, h)
	}
	a, b, c := network.Hosts[0], network.Hosts[1], network.Hosts[2]
	c.PortMTU(1500)
	mustPass(t, a, b.IP, 1<<20)
	mustPass(t, a, c.IP, 1000)
	mustNotPass(t, a, c.IP, 1<<20)
	mustNotPass(t, c, a.IP, 1<<20)
}

func TestFirewall(t *testing.T) {
	t.Parallel()
	network := New(t, 2)
	a, b := network.Hosts[0], network.Hosts[1]
	startSink(t, b)
	mustPass(t, a, b.IP, 1)
	b.Run("nft", "add table inet f; add chain inet f in { type filter hook input priority 0; policy drop; }")
	mustNotPass(t, a, b.IP, 1)
}

// startDaemon leaves a process on the host that is nobody's child and ignores
// SIGTERM. It returns that process's id and those of the init processes.
func startDaemon(network *Network) []string {
	daemon := network.Hosts[0].Run("sh", "-c", `trap '' TERM; setsid sleep 600 >/dev/null 2>&1 & echo $!`)
	return []string{strings.TrimSpace(daemon), strconv.Itoa(network.Hosts[0].pid), strconv.Itoa(network.Switch.pid)}
}

// alive is false for a zombie too, which has no namespaces.
func alive(pid string) bool {
	_, err := os.Stat("/proc/" + pid + "/ns/net")
	return err == nil
}

func TestNothingOutlivesTheTest(t *testing.T) {
	t.Parallel()
	bystander := startDaemon(New(t, 1))
	var network *Network
	var pids []string
	if !t.Run("network", func(t *testing.T) {
		network = New(t, 1)
		pids = startDaemon(network)
	}) {
		return
	}
	if slices.ContainsFunc(pids, alive) {
		t.Errorf("one of %v is still alive", pids)
	}
	if !alive(bystander[0]) {
		t.Error("a process in another network was killed")
	}
	if err := network.Hosts[0].Command(t.Context(), "true").Err; err == nil {
		t.Error("a host that has ended still takes commands")
	}
}

func TestNothingOutlivesAKilledTest(t *testing.T) {
	t.Parallel()
	network := New(t, 1)
	if os.Getenv("NETNS_TEST_VICTIM") != "" {
		fmt.Println(strings.Join(startDaemon(network), " "))
		time.Sleep(timeout)
		return
	}
	victim := exec.CommandContext(t.Context(), self(t), "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "NETNS_TEST_VICTIM=1")
	victim.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pids := strings.Fields(firstLine(t, victim))
	if len(pids) != 3 || !alive(pids[0]) {
		t.Fatalf("the victim said %q", pids)
	}
	if err := syscall.Kill(-victim.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(timeout); slices.ContainsFunc(pids, alive); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("one of %v is still alive", pids)
		}
	}
}

// TestAsAnotherUser runs all the tests again without privileges, if they have any.
func TestAsAnotherUser(t *testing.T) {
	t.Parallel()
	network := New(t, 1)
	mine, err := os.Readlink("/proc/self/ns/user")
	if err != nil {
		t.Fatal(err)
	}
	if same := network.Hosts[0].Run("readlink", "/proc/self/ns/user") == mine+"\n"; same == network.userNS {
		t.Fatalf("the host shares the test's user namespace: %v; want %v", same, !same)
	}
	if network.userNS {
		return
	}
	// That user may not reach the test binary where it is. A mount on a host is the host's alone.
	const binary = "/mnt/netns.test"
	h := network.Hosts[0]
	h.Run("mount", "-n", "-t", "tmpfs", "tmpfs", filepath.Dir(binary))
	h.Run("install", "-m", "755", self(t), binary)
	const nobody = "65534"
	cmd := h.Command(t.Context(), need.Program(t, "setpriv"), "--reuid", nobody, "--regid", nobody, "--clear-groups", binary, "-test.v")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if bytes.Contains(out, []byte("--- SKIP")) {
		need.Missing(t, "test networks for users other than root:\n%s", out)
	}
}
