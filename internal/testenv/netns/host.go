package netns

import (
	"bytes"
	"context"
	_ "embed"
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

// patience bounds what should take milliseconds.
const patience = time.Minute

//go:embed host-init.sh
var keeperScript string

// A Host is one machine of a lab. Methods other than Command fail the test on
// an error, and so belong on its goroutine.
type Host struct {
	Name string
	IP   string // on eth0, in a /24

	lab   *Lab
	pid   int         // the keeper's
	ended atomic.Bool // from then on, pid may be another process's
}

// start makes the host's namespaces. Its keeper runs under the command in prefix.
func (h *Host) start(prefix []string) error {
	l := h.lab
	argv := slices.Concat(prefix, []string{
		l.tools.unshare, "--net", "--mount", "--uts", "--ipc", "--propagation", "private", "--",
		l.tools.sh, "-c", keeperScript, "lab-keeper", h.Name, l.hostsFile(),
	})
	keeper := exec.Command(argv[0], argv[1:]...)
	keeper.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // to survive a signal to the test's process group
	lifeline, err := keeper.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := keeper.StdoutPipe()
	if err != nil {
		return err
	}
	keeper.Stderr = keeper.Stdout
	if err := keeper.Start(); err != nil {
		return err
	}
	if said, _ := io.ReadAll(stdout); !bytes.HasSuffix(said, []byte("ready\n")) {
		lifeline.Close()
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(said), keeper.Wait())
	}
	h.pid = keeper.Process.Pid
	l.t.Cleanup(func() {
		h.ended.Store(true)
		lifeline.Close()
		if err := keeper.Wait(); err != nil {
			l.t.Errorf("lab: the keeper of host %s: %v", h.Name, err)
		}
	})
	return nil
}

// enter returns a command prefix that enters the lab's user namespace, if
// it has one, and those of the host's namespaces that the flags name.
func (h *Host) enter(flags ...string) []string {
	if h.lab.userNS {
		flags = append(flags, "--user", "--preserve-credentials")
	}
	if len(flags) == 0 {
		return nil
	}
	return slices.Concat([]string{h.lab.tools.nsenter, "--target", strconv.Itoa(h.pid)}, flags, []string{"--"})
}

// Command is [exec.CommandContext] for a program on the host. The process
// becomes the program, so signals and the exit status need no relay. The caller
// may set any field of the command but Path and Args.
func (h *Host) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	// Entering a mount namespace loses the working directory, so one shell notes
	// it before, and another returns to it after.
	const (
		inside  = `[ -e /run/lab/open ] && cd "$0" && unset OLDPWD && exec "$@"`
		outside = `exec %s "$0" -c '` + inside + `' "$PWD" "$@"`
	)
	enter := h.enter("--net", "--mount", "--uts", "--ipc")
	for i, word := range enter {
		enter[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	sh := h.lab.tools.sh
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Args = slices.Concat([]string{sh, "-c", fmt.Sprintf(outside, strings.Join(enter, " ")), sh, cmd.Path}, args)
	cmd.Path = sh
	if h.ended.Load() {
		cmd.Err = fmt.Errorf("lab: host %s has ended with its test", h.Name)
	}
	return cmd
}

// Run runs a short command on the host, such as ip, tc or nft, and returns its
// output. A program that the machine lacks ends the test as [need.Missing] says.
func (h *Host) Run(args ...string) string {
	h.lab.t.Helper()
	return h.run(nil, args...)
}

// ip runs several commands of the ip program.
func (h *Host) ip(commands ...string) {
	h.lab.t.Helper()
	h.run(batch(commands...), "ip", "-batch", "-")
}

func batch(lines ...string) io.Reader { return strings.NewReader(strings.Join(lines, "\n") + "\n") }

func (h *Host) run(stdin io.Reader, args ...string) string {
	t := h.lab.t
	t.Helper()
	out, err := h.output(stdin, need.Program(t, args[0]), args[1:]...)
	if err != nil {
		t.Fatalf("lab: %v", err)
	}
	return out
}

func (h *Host) output(stdin io.Reader, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience) // not the test's, so as to work in cleanups
	defer cancel()
	var stderr bytes.Buffer
	cmd := h.Command(ctx, name, args...)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin") // for a script's tc and nft
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = stdin, &stderr, patience
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("on %s, %s %q: %w: %s", h.Name, name, args, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
