package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// redirected starts allsum run as run does, with a shell's redirections.
func redirected(t *testing.T, host *netns.Host, flags, script, redirections string) *process {
	t.Helper()
	return start(t, host, "sh", "-c", `exec "$0" run `+flags+` sh -c "$1" `+redirections, allsum, script)
}

// stalledPipe returns the path of a pipe that is open for reading, and that nobody reads.
func stalledPipe(t *testing.T) string {
	t.Helper()
	path := t.TempDir() + "/pipe"
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	return path
}

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	t.Parallel()
	h, dir := netns.New(t, 1).Hosts[0], t.TempDir()
	redirected(t, h, "--nproc 2 --out "+dir+"/job.json", "echo result", ">/dev/full").exits(1, "output is incomplete", "no space left")
	if job := readJob(t, dir+"/job.json"); job.Status != report.Failed {
		t.Errorf("got %+v", job)
	}
	redirected(t, h, "", "echo result >&2", "2>/dev/full").exits(1)
	redirected(t, h, "", "echo result; exit 7", ">/dev/full").exits(7, "output is incomplete")

	h.Run("mount", "-t", "tmpfs", "-o", "size=16k", "none", dir)
	run(t, h, "--redirects 1 --log-dir "+dir, "seq 100000; echo finished >&2").exits(1, "stdout.log: no space left", "finished")
}

func TestStalledReaderHidesNoFailure(t *testing.T) {
	t.Parallel()
	const script = `[ $RANK = 0 ] && exec yes; sleep 0.5; echo why >&2; exit 7`
	stdout, both := stalledPipe(t), stalledPipe(t)
	h := netns.New(t, 2).Hosts
	const flags = "--nnodes 2 --master-addr a --max-restarts 1"
	a, b := redirected(t, h[0], flags, script, ">"+stdout), run(t, h[1], flags+" --node-rank 1", script)
	mute := redirected(t, nil, "--nproc 2 --shutdown-timeout 1", script, ">"+both+" 2>&1")
	a.exits(7, "rank 1 on b", "    why", "nothing was read from stdout")
	b.exits(7)
	mute.exits(7)
}

func TestSlowReaderLosesNothing(t *testing.T) {
	t.Parallel()
	const script = `"$0" run --nproc 2 seq 30000 | { sleep 2; grep -c .; }`
	start(t, nil, "sh", "-c", script, allsum).exits(0).prints("60000")
}

func TestLongLinesTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	const script = `head -c 250000000 /dev/zero
		for pid in $PPID $(sed -n 's/^PPid:.//p' /proc/$PPID/status); do sed -n 's/^VmHWM://p' /proc/$pid/status >&2; done`
	p := redirected(t, nil, "--nproc 2 --log-line-prefix-template x", script, ">/dev/null").exits(0)
	for line := range strings.Lines(p.stderr.String()) {
		var kiB int
		if _, err := fmt.Sscanf(line, "x %d", &kiB); err != nil || kiB > 160<<10 {
			t.Errorf("the agent or the launcher has taken %q", line)
		}
		t.Log(line)
	}
}
