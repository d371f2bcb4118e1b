package netns

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// timeout bounds what should take milliseconds.
const timeout = time.Minute

//go:embed host-init.sh
var initScript string

// A Host is one machine of a test network. Methods other than Command fail the test on
// an error, and so belong on its goroutine.
type Host struct {
	Name string
	IP   string // on eth0, in a /24

	network *Network
	pid     int         // of its init process
	ended   atomic.Bool // from then on, pid may be another process's
}

// start makes the host's namespaces. They last as long as the host's init process,
// which runs host-init.sh under the command in prefix.
func (h *Host) start(prefix []string) error {
	n := h.network
	argv := slices.Concat(prefix, []string{
		n.unshare, "--net", "--mount", "--uts", "--ipc", "--propagation", "private", "--",
		n.sh, "-c", initScript, "host-init", h.Name, n.hostsFile(),
	})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // to survive a signal to the test's process group
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	if out, _ := io.ReadAll(stdout); !bytes.HasSuffix(out, []byte("ready\n")) {
		stdin.Close()
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(out), cmd.Wait())
	}
	h.pid = cmd.Process.Pid
	n.t.Cleanup(func() {
		h.ended.Store(true)
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			n.t.Errorf("netns: the init process of host %s: %v", h.Name, err)
		}
	})
	return nil
}

// enter returns a command prefix that enters the network's user namespace, if
// it has one, and those of the host's namespaces that the flags name.
func (h *Host) enter(flags ...string) []string {
	if h.network.userNS {
		flags = append(flags, "--user", "--preserve-credentials")
	}
	if len(flags) == 0 {
		return nil
	}
	return slices.Concat([]string{h.network.nsenter, "--target", strconv.Itoa(h.pid)}, flags, []string{"--"})
}

// Command is [exec.CommandContext] for a program on the host. The started process
// execs the program, so signals and the exit status work as usual. The caller
// may set any field of the command but Path and Args.
func (h *Host) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	// Entering a mount namespace loses the working directory, so one shell notes
	// it before, and another returns to it after.
	const (
		inside  = `[ -e /run/netns-test/open ] && cd "$0" && unset OLDPWD && exec "$@"`
		outside = `exec %s "$0" -c '` + inside + `' "$PWD" "$@"`
	)
	enter := h.enter("--net", "--mount", "--uts", "--ipc")
	for i, word := range enter {
		enter[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	sh := h.network.sh
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Args = slices.Concat([]string{sh, "-c", fmt.Sprintf(outside, strings.Join(enter, " ")), sh, cmd.Path}, args)
	cmd.Path = sh
	if h.ended.Load() {
		cmd.Err = fmt.Errorf("netns: host %s has ended with its test", h.Name)
	}
	return cmd
}

// Run runs a short command on the host, such as ip, tc or nft, and returns its
// output. A program that the machine lacks ends the test as [need.Missing] says,
// also when a script of "sh -ec" calls it.
func (h *Host) Run(args ...string) string {
	t := h.network.t
	t.Helper()
	out, err := h.output(need.Program(t, args[0]), args[1:]...)
	const commandNotFound = 127 // the shell's exit status
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == commandNotFound {
		need.Missing(t, "a program that a script calls: %v", err)
	}
	if err != nil {
		t.Fatalf("netns: %v", err)
	}
	return out
}

func (h *Host) output(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout) // the test's context has ended in cleanups
	defer cancel()
	var stderr bytes.Buffer
	cmd := h.Command(ctx, name, args...)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin") // for a script's ip, tc and nft
	cmd.Stderr = &stderr
	cmd.WaitDelay = timeout
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("on %s, %s %q: %w: %s", h.Name, name, args, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
