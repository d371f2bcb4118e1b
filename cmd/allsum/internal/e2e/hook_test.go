package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// unharmed checks that a command prints the same, and exits alike, with the hook and without it.
func unharmed(t *testing.T, host *netns.Host, env []string, args ...string) (watched *process) {
	t.Helper()
	temporary := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	if err := os.Mkdir(temporary, 0o700); err != nil {
		t.Fatal(err)
	}
	result := func(flags ...string) (*process, string) {
		p := start(t, host, slices.Concat(env, []string{"TMPDIR=" + temporary, allsum, "run"}, flags, args)...)
		<-p.exited
		return p, p.cmd.ProcessState.String() + "\n" + p.stdout.String() + p.stderr.String()
	}
	_, want := result("--no-watch")
	watched, got := result()
	if got != want || !strings.HasPrefix(got, "exit status 0") {
		t.Errorf("%q gives\n%s\nand with --no-watch\n%s", args, got, want)
	}
	awaitEmpty(t, temporary)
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
		unharmed(t, nil, env, "sh", "-c", `PYTHONPATH=$PYTHONPATH:/src exec "$0" -c "$1"`, python, show)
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
	run(t, host, "--out "+path, python+" -c pass && cd "+filepath.Dir(script)+" && "+python+" -m faulty loop; true").exits(0)
	if job := readJob(t, path); job.CallsCompared != 8 || len(job.NotSeen) > 0 {
		t.Errorf("got %+v", job)
	}

	const notice = "cannot watch rank"
	p := run(t, host, "--nproc-per-node 2 --out "+path, "PYTHONPATH=/src "+python+" "+script+" loop --work 1 --steps 1000")
	p.says(notice)
	p.signal(syscall.SIGTERM)
	p.exits(128+int(syscall.SIGTERM), "PYTHONPATH")
	if job := readJob(t, path); strings.Count(p.stderr.String(), notice) != 1 || len(job.NotSeen) != 1 {
		t.Errorf("not seen: %q", job.NotSeen)
	}
}
