// Package jobtest runs the ranks of a test as real processes: copies of the test
// binary, each of which runs a named program and reports how it ended.
package jobtest

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A Job describes ranks to start.
type Job struct {
	Program string
	Args    []string
	Size    int
	Env     []string      // for all ranks, after the usual variables
	Hosts   []*netns.Host // each rank's; nil for this machine
	Addr    string        // of the store; set by the first Start if empty
}

// rankTimeout is how long a rank may run: a hang fails the test that met it.
const rankTimeout = 4 * time.Minute

// A Rank is a running process.
type Rank struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	stdin   io.Writer
	lines   chan string // what it has printed, apart from its outcome
	outcome Outcome
	stderr  Buffer
	done    chan struct{}
}

// FreeAddr returns a loopback address at which a rank 0 can serve a store.
func FreeAddr(t testing.TB) string {
	t.Helper()
	if runtime.GOOS == "linux" {
		// An address of its own, and a port below those that the kernel hands out.
		return fmt.Sprintf("127.%d.%d.%d:%d", 1+rand.N(250), rand.N(256), 1+rand.N(250), 10000+rand.N(9000))
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	return ln.Addr().String()
}

// Start starts one rank, with more variables.
func (j *Job) Start(t testing.TB, rank int, env ...string) *Rank {
	t.Helper()
	r := j.StartPaused(t, rank, env...)
	r.Resume()
	return r
}

// StartPaused starts the process of one rank, whose program then waits for [ResumeAll].
func (j *Job) StartPaused(t testing.TB, rank int, env ...string) *Rank {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), rankTimeout)
	r := &Rank{t: t, name: fmt.Sprint("rank ", rank), lines: make(chan string, 1024), done: make(chan struct{})}
	if j.Hosts == nil {
		r.cmd = exec.CommandContext(ctx, self, j.Args...)
		if j.Addr == "" {
			j.Addr = FreeAddr(t)
		}
	} else {
		r.cmd = j.Hosts[rank].Command(ctx, self, j.Args...)
		j.Addr = cmp.Or(j.Addr, j.Hosts[0].IP+":29500")
	}
	host, port, _ := net.SplitHostPort(j.Addr)
	r.cmd.Env = append(os.Environ(), programVariable+"="+j.Program, "MASTER_ADDR="+host, "MASTER_PORT="+port,
		fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", j.Size), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	r.cmd.Env = slices.Concat(r.cmd.Env, j.Env, env)
	r.cmd.Stderr = &r.stderr
	stdin, inErr := r.cmd.StdinPipe()
	stdout, outErr := r.cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	if err := r.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	r.stdin = stdin
	go r.readOutput(stdout)
	t.Cleanup(func() { cancel(); <-r.done })
	return r
}

// ResumeAll lets paused ranks begin together, so that the time it takes to start a
// process does not count against their timeouts.
func ResumeAll(ranks ...*Rank) {
	for _, r := range ranks {
		r.t.Helper()
		r.Await(readyLine)
	}
	for _, r := range ranks {
		r.Resume()
	}
}

// StartAll starts every rank.
func (j *Job) StartAll(t testing.TB) []*Rank {
	t.Helper()
	ranks := make([]*Rank, j.Size)
	for rank := range ranks {
		ranks[rank] = j.StartPaused(t, rank)
	}
	ResumeAll(ranks...)
	return ranks
}

// Run runs every rank, and fails the test unless all succeed.
func (j *Job) Run(t testing.TB) {
	t.Helper()
	for _, r := range j.StartAll(t) {
		r.Succeeds()
	}
}

func (r *Rank) readOutput(stdout io.Reader) {
	defer close(r.done)
	defer close(r.lines)
	scanner := bufio.NewScanner(stdout)
	for scanner.Scan() {
		isOutcome := json.Unmarshal(scanner.Bytes(), &r.outcome) == nil
		if !isOutcome && len(r.lines) < cap(r.lines) {
			r.lines <- scanner.Text()
		}
	}
	if err := r.cmd.Wait(); err != nil {
		r.outcome.Exit = err.Error()
	}
}

// Await waits until the rank prints a line that starts with prefix, and returns the rest.
func (r *Rank) Await(prefix string) string {
	r.t.Helper()
	rest, ok := r.TryAwait(prefix)
	if !ok {
		r.t.Fatalf("%s ended before it printed %q: %s\n%s", r.name, prefix, r.Wait().Text, r.Stderr())
	}
	return rest
}

// TryAwait is like Await, but returns false if the rank ends first.
func (r *Rank) TryAwait(prefix string) (rest string, ok bool) {
	for line := range r.lines {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return rest, true
		}
	}
	return "", false
}

// Resume lets the rank go on from its next [Pause].
func (r *Rank) Resume() { _, _ = r.stdin.Write([]byte{'\n'}) } // it may have ended

// Signal sends the process a signal.
func (r *Rank) Signal(sig syscall.Signal) { _ = r.cmd.Process.Signal(sig) } // it may have ended

// PID returns the process's id.
func (r *Rank) PID() int { return r.cmd.Process.Pid }

// Wait waits for the process to end.
func (r *Rank) Wait() Outcome {
	<-r.done
	return r.outcome
}

// EndsWithin reports whether the process ends within d.
func (r *Rank) EndsWithin(d time.Duration) bool {
	select {
	case <-r.done:
		return true
	case <-time.After(d):
		return false
	}
}

// Succeeds waits, and fails the test unless the program returned nil.
func (r *Rank) Succeeds() {
	r.t.Helper()
	if o := r.Wait(); !o.Reported || o.Text != "" {
		r.t.Errorf("%s: %s\n%s", r.name, cmp.Or(o.Text, r.cmd.ProcessState.String()), r.Stderr())
	}
}

// Stderr returns what the rank has logged so far.
func (r *Rank) Stderr() string { return r.stderr.String() }

// A Buffer holds a process's output, and can be read while the process writes to it.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// PlaceRanks returns each rank's host in a new test network: host i gets the ranks
// whose entry in placement is i.
func PlaceRanks(t testing.TB, placement ...int) []*netns.Host {
	t.Helper()
	network := netns.New(t, slices.Max(placement)+1)
	hosts := make([]*netns.Host, len(placement))
	for rank, host := range placement {
		hosts[rank] = network.Hosts[host]
	}
	return hosts
}
