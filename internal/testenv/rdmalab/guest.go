package rdmalab

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// timeout bounds a boot or a job. On an idle machine these take seconds.
const timeout = 5 * time.Minute

// A guest is a QEMU process.
type guest struct {
	dir     string        // shared with the guest, as /run/jobs
	console io.Writer     // takes the numbers of jobs to start
	monitor net.Conn      // takes commands for QEMU
	nics    []net.Conn    // the first is mgmt
	exited  chan struct{} // closed once QEMU has ended
}

// startGuest starts the guest of host number 1, 2, ... and does not wait for it to boot.
func startGuest(t testing.TB, from image, name string, number, hosts, nics int) *guest {
	t.Helper()
	g := &guest{dir: t.TempDir(), exited: make(chan struct{})}
	// On a loaded machine the kernel measures the rates of the TSC and the APIC timer
	// wrongly, and its clock then runs at the wrong speed. The HPET states its own rate.
	const clockFlags = "clocksource=hpet tsc=unstable nolapic_timer no_timer_check"
	const kernelFlags = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests " + clockFlags
	cmd := exec.Command(need.Program(t, "setpriv"), "--pdeathsig", "KILL", need.Program(t, "qemu-system-x86_64"),
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-accel", "tcg", "-cpu", "max", "-m", "1G",
		"-kernel", from.kernel, "-initrd", from.initramfs,
		"-append", fmt.Sprintf("%s name=%s hosts=%d", kernelFlags, name, hosts),
		"-virtfs", "local,mount_tag=machine,security_model=none,readonly=on,multidevs=remap,path=/",
		"-virtfs", "local,mount_tag=jobs,security_model=none,path=.")
	cmd.Dir = g.dir

	var fd int
	g.monitor, fd = connect(t, cmd)
	cmd.Args = append(cmd.Args, "-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", fd), "-mon", "monitor")
	for i := range nics {
		nic, fd := connect(t, cmd)
		g.nics = append(g.nics, nic)
		cmd.Args = append(cmd.Args, "-netdev", fmt.Sprintf("socket,id=net%d,fd=%d", i, fd),
			"-device", fmt.Sprintf("virtio-net-pci,id=nic%d,netdev=net%[1]d,romfile=,mac=52:54:00:00:%02[1]x:%02x", i, number))
	}

	log, logErr := os.Create(filepath.Join(g.dir, "console"))
	console, pipeErr := cmd.StdinPipe()
	if err := cmp.Or(logErr, pipeErr); err != nil {
		t.Fatalf("rdmalab: %v", err)
	}
	defer log.Close()
	g.console = console
	cmd.Stdout, cmd.Stderr = log, log

	started := make(chan error)
	go g.run(cmd, started)
	if err := <-started; err != nil {
		t.Fatalf("rdmalab: starting host %s: %v", name, err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended already
		<-g.exited
	})
	return g
}

// run keeps its thread for as long as QEMU runs, because the parent-death
// signal comes when the thread that started a process ends.
func (g *guest) run(cmd *exec.Cmd, started chan<- error) {
	runtime.LockOSThread()
	defer close(g.exited)
	err := cmd.Start()
	for _, f := range cmd.ExtraFiles {
		f.Close()
	}
	started <- err
	if err == nil {
		_, _ = io.Copy(io.Discard, g.monitor) // callers watch the guest for a command's effect
		_ = cmd.Wait()                        // the console has the reason
	}
}

// connect returns one end of a socket pair, and the descriptor that the other end will have in cmd.
func connect(t testing.TB, cmd *exec.Cmd) (net.Conn, int) {
	t.Helper()
	syscall.ForkLock.RLock() // so that no other child inherits the pair
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatalf("rdmalab: socketpair: %v", err)
	}
	syscall.CloseOnExec(pair[1])
	cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(pair[1]), "QEMU's socket"))
	ours := os.NewFile(uintptr(pair[0]), "the lab's socket")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		t.Fatalf("rdmalab: %v", err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn, 2 + len(cmd.ExtraFiles)
}

// await waits until the guest has made a file in the shared directory.
func (g *guest) await(name string) error {
	deadline := time.After(timeout)
	for {
		if _, err := os.Stat(filepath.Join(g.dir, name)); err == nil {
			return nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-g.exited:
			return fmt.Errorf("QEMU has ended\nconsole: %s", g.read("console"))
		case <-deadline:
			return fmt.Errorf("not done after %v\nconsole: %s", timeout, g.read("console"))
		}
	}
}

// read returns a file of the shared directory, or nothing if the guest has not made it.
func (g *guest) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(g.dir, name))
	return string(data)
}
