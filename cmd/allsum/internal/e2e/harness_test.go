// Package e2e tests the built allsum command, with real launchers, PyTorch, sshd,
// Slurm and Kubernetes beside it.
package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
	"github.com/allsum-go/allsum/internal/testenv/wheeltest"
)

// waitTimeout bounds every wait. It decides only how long a broken test takes.
var waitTimeout = 3 * time.Minute

var allsum string // the command, alone in its directory

func TestMain(m *testing.M) {
	// Under nohup or &, children would inherit ignored signals. Caught ones they do not.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	dir, err := os.MkdirTemp("", "allsum-e2e-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	defer wheeltest.Remove()
	allsum = filepath.Join(dir, "allsum")
	if out, err := exec.Command("go", "build", "-o", allsum, "../..").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// A process is a command that a test has started.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr jobtest.Buffer
	exited         chan struct{}
}

// start runs a command on a host of a test network, or with a nil host on this machine.
// Leading arguments of the form NAME=value are variables.
func start(t *testing.T, host *netns.Host, args ...string) *process {
	t.Helper()
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir(), "LANG=C.UTF-8", "PYTHONDONTWRITEBYTECODE=1"}
	for strings.Contains(args[0], "=") {
		env = append(env, args[0])
		args = args[1:]
	}
	command := exec.CommandContext
	if host != nil {
		command = host.Command
	}
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	p := &process{t: t, cmd: command(ctx, args[0], args[1:]...), exited: make(chan struct{})}
	p.cmd.Env = env
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.WaitDelay = 5 * time.Second
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // the method exits reads the state
		close(p.exited)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.exited
		if t.Failed() {
			t.Logf("%q: %v\nstdout: %.1000s\nstderr: %.3000s", args, p.cmd.ProcessState, &p.stdout, &p.stderr)
		}
	})
	return p
}

// run starts allsum run with flags split at spaces, on a shell script.
func run(t *testing.T, host *netns.Host, flags, script string, env ...string) *process {
	t.Helper()
	return start(t, host, slices.Concat(env, []string{allsum, "run"}, strings.Fields(flags), []string{"sh", "-c", script})...)
}

// exits waits for the process, and checks its code and that stderr has the phrases.
func (p *process) exits(code int, phrases ...string) *process {
	p.t.Helper()
	<-p.exited
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("exit code %d, want %d", got, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.stderr.String(), phrase) {
			p.t.Errorf("stderr lacks %q", phrase)
		}
	}
	return p
}

// prints checks the lines of stdout, in any order.
func (p *process) prints(want ...string) {
	p.t.Helper()
	if got := p.lines(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Errorf("printed %q, want %q", got, want)
	}
}

func (p *process) lines() []string {
	return slices.Sorted(strings.FieldsFuncSeq(p.stdout.String(), func(r rune) bool { return r == '\n' }))
}

func (p *process) signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

// says waits for a phrase on stderr.
func (p *process) says(phrase string) {
	p.t.Helper()
	p.await(phrase, func() bool { return strings.Contains(p.stderr.String(), phrase) })
}

// pids waits for n lines of the form "LABEL NUMBER", and returns the numbers.
func (p *process) pids(label string, n int) []int {
	p.t.Helper()
	pattern := regexp.MustCompile(`(?m)^` + label + ` (\d+)\n`)
	var pids []int
	p.await(label, func() bool {
		pids = nil
		for _, match := range pattern.FindAllStringSubmatch(p.stdout.String(), -1) {
			pid, _ := strconv.Atoi(match[1])
			pids = append(pids, pid)
		}
		return len(pids) >= n
	})
	return pids
}

// await waits for something that the process must do before it exits.
func (p *process) await(what string, done func() bool) {
	p.t.Helper()
	for !done() {
		select {
		case <-p.exited:
			if !done() {
				p.t.Fatalf("exited before %q", what)
			}
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}

func awaitEnd(t *testing.T, pids []int) {
	t.Helper()
	eventually(t, fmt.Sprint("the end of ", pids), func() bool { return !slices.ContainsFunc(pids, alive) })
}

func awaitEmpty(t *testing.T, dir string) {
	t.Helper()
	eventually(t, "an empty "+dir, func() bool {
		entries, err := os.ReadDir(dir)
		return err == nil && len(entries) == 0
	})
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}
