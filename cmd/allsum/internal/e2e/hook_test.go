package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// cppTime matches the time in a message from PyTorch's C++ code.
var cppTime = regexp.MustCompile(`\[W\d+ [\d:.]+`)

// unharmed checks that a command prints the same, and exits alike, with the hook and without it.
func unharmed(t *testing.T, host *netns.Host, env []string, args ...string) (watched *process) {
	t.Helper()
	temporary, err := os.MkdirTemp("", "") //nolint:usetesting // t.TempDir's path is too long for multiprocessing's sockets
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(temporary)
	result := func(flags ...string) (*process, string) {
		p := start(t, host, slices.Concat(env, []string{"TMPDIR=" + temporary, allsum, "run"}, flags, args)...)
		<-p.exited
		return p, p.cmd.ProcessState.String() + "\n" + p.stdout.String() + cppTime.ReplaceAllString(p.stderr.String(), "")
	}
	_, want := result("--no-watch")
	watched, got := result()
	if got != want || !strings.HasPrefix(got, "exit status 0") {
		t.Errorf("%q gives\n%s\nand with --no-watch\n%s", args, got, want)
	}
	if left, _ := filepath.Glob(filepath.Join(temporary, "allsum-*")); left != nil {
		t.Errorf("left behind: %v", left)
	}
	return watched
}

func TestHookLeavesPythonAsItWas(t *testing.T) {
	t.Parallel()
	python := need.Program(t, "python3")
	own, broken := t.TempDir(), t.TempDir()
	write(t, filepath.Join(own, "sitecustomize.py"), "print('my own')\n")
	write(t, filepath.Join(broken, "sitecustomize.py"), "import absent\n")
	const show = `import os, sys; print(os.environ.get("PYTHONPATH"), sys.path, sys.modules.get("sitecustomize"))`
	for _, env := range [][]string{nil, {"PYTHONPATH=" + own}, {"PYTHONPATH=" + broken + "::/absent"}} {
		unharmed(t, nil, env, python, "-c", show)
		for _, value := range []string{"$PYTHONPATH:/src", "/src${PYTHONPATH:+:$PYTHONPATH}", "${PYTHONPATH:-/src}", "/src:${PYTHONPATH:-}"} {
			unharmed(t, nil, env, "sh", "-c", "PYTHONPATH="+value+` exec "$0" -c "$1"`, python, show)
		}
	}
}

func TestHookLeavesAPyTorchProgramAsItWas(t *testing.T) {
	t.Parallel()
	python := "PYTHON_EXEC=" + need.Peer(t, "torch", "python")
	unharmed(t, netns.New(t, 1).Hosts[0], []string{python}, absolute(t, "testdata/unusual.py")).matches("^done$")
}

func TestHookWorksThroughAShellAndSaysWhereItCannot(t *testing.T) {
	t.Parallel()
	python, host := need.Peer(t, "torch", "python"), netns.New(t, 1).Hosts[0]
	path := filepath.Join(t.TempDir(), "job.json")
	script := absolute(t, "testdata/faulty.py")
	long := filepath.Join(t.TempDir(), strings.Repeat("long", 40)) // too long for a socket's address
	if err := os.Mkdir(long, 0o700); err != nil {
		t.Fatal(err)
	}
	run(t, host, "--out "+path, python+" -c pass && cd "+filepath.Dir(script)+" && "+python+" -m faulty loop; true", "TMPDIR="+long).exits(0)
	if job := readJob(t, path); job.CallsCompared != 8 || len(job.NotSeen) > 0 {
		t.Errorf("got %+v", job)
	}

	const notice = "cannot see all calls"
	p := run(t, host, "--nproc-per-node 2 --out "+path, "PYTHONPATH=/src "+python+" "+script+" loop --work 1 --steps 1000")
	p.says(notice)
	p.signal(syscall.SIGTERM)
	p.exits(128+int(syscall.SIGTERM), "PYTHONPATH")
	if job := readJob(t, path); strings.Count(p.stderr.String(), notice) != 1 || len(job.NotSeen) != 1 {
		t.Errorf("not seen: %q", job.NotSeen)
	}
}
