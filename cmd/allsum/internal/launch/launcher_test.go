package launch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/store"
)

func TestMain(m *testing.M) {
	launch.Agent(func() (int, error) {
		n, err := strconv.Atoi(os.Getenv("TEST_GPUS"))
		if err != nil {
			return 0, errors.New("no driver")
		}
		return n, nil
	})
	if len(os.Args) > 1 && os.Args[1] == "count-in-store" {
		if err := countInStore(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			syscall.Exit(9)
		}
		syscall.Exit(0)
	}
	os.Setenv("GORACE", "atexit_sleep_ms=0") // for the agents
	goleak.VerifyTestMain(m)
}

// countInStore is a rank that prints how many ranks its store has seen. The
// last rank then fails, on the first attempt.
func countInStore() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := store.Dial(ctx, net.JoinHostPort(os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT")))
	if err != nil {
		return err
	}
	size, _ := strconv.Atoi(os.Getenv("WORLD_SIZE"))
	_, err = c.Add(ctx, "seen", 1)
	err = errors.Join(err, c.Barrier(ctx, "counted", size))
	seen, getErr := c.Get(ctx, "seen")
	attempt := os.Getenv("TORCHELASTIC_RESTART_COUNT")
	fmt.Printf("attempt %s saw %s on port %s\n", attempt, seen, os.Getenv("MASTER_PORT"))
	err = errors.Join(err, getErr, c.Barrier(ctx, "printed", size))
	if attempt == "0" && os.Getenv("RANK") == strconv.Itoa(size-1) {
		return errors.New("planned failure")
	}
	return err
}

// twoNodes are two agents on this host, with 2 ranks and 1.
var twoNodes = launch.Layout{Hosts: []hostfile.Host{{Name: "localhost", Slots: 2}, {Name: "127.0.0.1", Slots: 1}}}

func shell(layout launch.Layout, script string) launch.Job {
	return launch.Job{Layout: layout, Program: "sh", Args: []string{"-c", script}}
}

func ranks(n int) launch.Layout { return launch.Layout{Procs: launch.Procs{N: n}} }

// run returns the outcome, and the lines of stdout in sorted order.
func run(t *testing.T, job launch.Job) (launch.Outcome, []string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	console := &launch.Console{Stdout: &stdout, Stderr: &stderr}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	outcome := launch.Run(ctx, job, launch.Hooks{Output: console.Write})
	lines := strings.FieldsFunc(stdout.String(), func(r rune) bool { return r == '\n' })
	slices.Sort(lines)
	return outcome, lines
}

func succeed(t *testing.T, job launch.Job) []string {
	t.Helper()
	outcome, lines := run(t, job)
	if outcome.Failure != nil {
		t.Fatal(outcome.Summary())
	}
	return lines
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestRanksAreNumberedAcrossUnequalNodes(t *testing.T) {
	job := shell(twoNodes, `echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE $0 $EXTRA $ALLSUM_RUN`)
	job.Args = append(job.Args, "arg${local_rank}")
	job.Env = []string{"EXTRA=\xff=x"}
	equal(t, succeed(t, job), []string{"0/3 0/2 0/2 arg0 \xff=x 1", "1/3 1/2 0/2 arg1 \xff=x 1", "2/3 0/1 1/2 arg0 \xff=x 1"})
}

func TestManyRanksLeaveNoFile(t *testing.T) {
	dir := t.TempDir()
	job := shell(ranks(256), `echo $RANK; echo {} >"$TORCHELASTIC_ERROR_FILE"`)
	job.Env = []string{"TMPDIR=" + dir}
	equal(t, len(slices.Compact(succeed(t, job))), 256)
	left, _ := os.ReadDir(dir)
	equal(t, len(left), 0)
}

func TestProcs(t *testing.T) {
	for _, c := range []struct {
		procs launch.Procs
		gpus  string
		want  int // zero: fails
	}{
		{launch.Procs{}, "3", 1},
		{launch.Procs{GPUs: true}, "3", 3},
		{launch.Procs{GPUs: true}, "0", 0},
		{launch.Procs{GPUs: true}, "", 0},
		{launch.Procs{GPUs: true, CPUs: true, MaxCPUs: 1}, "5", 5},
		{launch.Procs{GPUs: true, CPUs: true}, "", runtime.NumCPU()},
		{launch.Procs{GPUs: true, CPUs: true, MaxCPUs: 1}, "0", 1},
		{launch.Procs{GPUs: true, CPUs: true, Min: 2}, "1", 2},
	} {
		job := shell(launch.Layout{Procs: c.procs}, "true")
		job.Env = []string{"TEST_GPUS=" + c.gpus}
		if outcome, _ := run(t, job); outcome.Size != c.want || (outcome.Failure != nil) != (c.want == 0) {
			t.Errorf("%+v with %q GPUs: %d ranks, want %d. %s", c.procs, c.gpus, outcome.Size, c.want, outcome.Summary())
		}
	}
}

func TestNodesWithOneGPUHaveOneRankEach(t *testing.T) {
	hosts := []hostfile.Host{{Name: "localhost"}, {Name: "127.0.0.1"}}
	job := shell(launch.Layout{Hosts: hosts, Procs: launch.Procs{GPUs: true, CPUs: true, Min: 2}}, "echo $RANK/$WORLD_SIZE")
	job.Env = []string{"TEST_GPUS=1"}
	equal(t, succeed(t, job), []string{"0/2", "1/2"})
}

func TestFirstFailureEndsAllNodes(t *testing.T) {
	for name, c := range map[string]struct {
		ending string
		code   int
		signal syscall.Signal
	}{"code": {"exit 7", 7, 0}, "signal": {"kill -KILL $$", 137, syscall.SIGKILL}} {
		t.Run(name, func(t *testing.T) {
			outcome, _ := run(t, shell(twoNodes, `[ $RANK = 2 ] || exec sleep 600
				seq 1 5000 >&2; printf '10%%\r99%%\n\nno newline' >&2
				echo '{"message": {"message": "ValueError: bad"}}' >"$TORCHELASTIC_ERROR_FILE"; `+c.ending))
			equal(t, outcome.ExitCode(), c.code)
			want := launch.Exit{
				Rank: 2, Node: 1, Host: "127.0.0.1", PID: outcome.Ranks[2].PID, Code: c.code, Signal: c.signal, Message: "ValueError: bad",
				Stderr: []string{"4993", "4994", "4995", "4996", "4997", "4998", "4999", "5000", "99%", "no newline"},
			}
			equal(t, outcome.Failure.Exit, want)
			for _, e := range outcome.Ranks[:2] {
				if !e.Stopped || e.Signal != syscall.SIGTERM {
					t.Errorf("%+v was not stopped by SIGTERM", e)
				}
			}
		})
	}
}

func TestGraceLetsRanksFinish(t *testing.T) {
	job := shell(twoNodes, `[ $RANK = 0 ] && sleep 0.5 && echo report; exit 3`)
	job.Grace = time.Hour
	outcome, lines := run(t, job)
	equal(t, lines, []string{"report"})
	for _, e := range outcome.Ranks {
		if e.Code != 3 || e.Stopped {
			t.Errorf("%+v, want code 3 by itself", e)
		}
	}
}

func TestGraceEnds(t *testing.T) {
	job := shell(ranks(2), `[ $RANK = 0 ] && exec sleep 600; exit 3`)
	job.Grace = 50 * time.Millisecond
	outcome, _ := run(t, job)
	equal(t, outcome.Ranks[0].Signal, syscall.SIGTERM)
}

func TestRestartHasAnEmptyStoreOnTheSamePort(t *testing.T) {
	outcome, lines := run(t, launch.Job{Layout: twoNodes, Args: []string{"count-in-store"}, MaxRestarts: 5})
	if outcome.Failure != nil || outcome.Restarts != 1 || len(lines) != 6 {
		t.Fatalf("%+v, %q", outcome, lines)
	}
	port := lines[0][strings.LastIndex(lines[0], " ")+1:]
	equal(t, slices.Compact(lines), []string{"attempt 0 saw 3 on port " + port, "attempt 1 saw 3 on port " + port})
}

func TestRestartsRunOut(t *testing.T) {
	job := shell(twoNodes, `[ $RANK = 1 ] || exit 0; echo $TORCHELASTIC_RESTART_COUNT; exit 4`)
	job.MaxRestarts = 2
	outcome, lines := run(t, job)
	equal(t, lines, []string{"0", "1", "2"})
	equal(t, []int{outcome.Restarts, outcome.ExitCode()}, []int{2, 4})
}

func TestLinesStayWhole(t *testing.T) {
	lines := succeed(t, shell(ranks(4), `for i in 1 2 3; do printf $RANK; sleep 0.05; echo $RANK; done
		head -c 3000000 /dev/zero | tr '\0' $RANK; echo; printf $RANK`))
	var want []string
	for _, rank := range []string{"0", "1", "2", "3"} {
		want = append(want, rank, rank+rank, rank+rank, rank+rank, strings.Repeat(rank, 3000000))
	}
	if !slices.Equal(lines, want) {
		t.Errorf("lines were cut or mixed: %.20q", lines)
	}
}

func TestOverlongLineLosesNothing(t *testing.T) {
	const length = 40 << 20
	total, longest := 0, 0
	job := shell(ranks(2), fmt.Sprintf(`[ $RANK = 1 ] || head -c %d /dev/zero`, length))
	launch.Run(t.Context(), job, launch.Hooks{Output: func(o launch.Output) error {
		total += len(o.Text)
		longest = max(longest, len(o.Text))
		return nil
	}})
	if total != length+1 || longest > 17<<20 {
		t.Errorf("%d bytes in pieces of up to %d, want %d in pieces of 16 MiB", total, longest, length+1)
	}
}

func TestSingleRankCanPrompt(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	text := ""
	launch.Run(ctx, shell(ranks(1), `printf '? '; read -r a; printf "$a"`), launch.Hooks{Stdin: r, Output: func(o launch.Output) error {
		text += string(o.Text)
		if text == "? " {
			fmt.Fprintln(w, "yes")
		}
		return nil
	}})
	equal(t, text, "? yes")
}

func TestLogs(t *testing.T) {
	dir := t.TempDir()
	job := shell(ranks(4), `echo out$RANK; echo err$RANK >&2`)
	job.ID = "a/b"
	job.Logs = launch.Logs{
		Dir: dir, Shown: []int{0, 1, 2},
		Redirects: launch.Streams{PerRank: map[int]launch.Stream{0: launch.Stdout | launch.Stderr}},
		Tee:       launch.Streams{PerRank: map[int]launch.Stream{1: launch.Stdout, 3: launch.Stdout}},
	}
	equal(t, succeed(t, job), []string{"[default1]:out1", "out2"})
	files := map[string]string{}
	paths, _ := filepath.Glob(dir + "/a_b_*/attempt_0/*/*")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		files[path[strings.Index(path, "attempt_0/")+len("attempt_0/"):]] = string(data)
	}
	equal(t, files, map[string]string{"0/stdout.log": "out0\n", "0/stderr.log": "err0\n", "1/stdout.log": "out1\n", "3/stdout.log": "out3\n"})

	job = shell(twoNodes, `printf 'a\nb\n'`)
	job.Logs = launch.Logs{Prefix: "${hostname} ${rank}.$local_rank ", Shown: []int{1}}
	equal(t, succeed(t, job), []string{"localhost 1.1 a", "localhost 1.1 b"})
}

func TestVirtualLocalRank(t *testing.T) {
	job := shell(ranks(2), `echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES`)
	job.VirtualLocalRank = true
	job.Env = []string{"CUDA_VISIBLE_DEVICES=5,3"}
	equal(t, succeed(t, job), []string{"0 0 5", "1 0 3"})
	job.Procs.N = 3
	outcome, _ := run(t, job)
	equal(t, outcome.Failure.Code, launch.NoStart)
}

func TestProgramThatCannotRun(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"text": 0o644, "garbage": 0o755} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte{0, 1}, mode); err != nil {
			t.Fatal(err)
		}
	}
	for program, code := range map[string]int{"no-such-program": 127, dir + "/absent": 127, dir + "/text": 126, dir + "/garbage": 126} {
		for _, layout := range []launch.Layout{ranks(2), twoNodes} {
			outcome, _ := run(t, launch.Job{Layout: layout, Program: program, MaxRestarts: 3})
			if outcome.ExitCode() != code || outcome.Restarts != 0 || !strings.Contains(outcome.Summary(), program) {
				t.Errorf("%s: exit %d, want %d. %s", program, outcome.ExitCode(), code, outcome.Summary())
			}
		}
	}
}

func TestEndOfContextStopsTheJob(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job := shell(twoNodes, `echo up; exec sleep 600`)
	job.MaxRestarts = 3
	job.Grace = time.Hour
	outcome := launch.Run(ctx, job, launch.Hooks{Output: func(launch.Output) error {
		cancel()
		return nil
	}})
	equal(t, outcome.Failure.Reason, fault.Canceled)
	equal(t, []int{outcome.Restarts, len(outcome.Ranks)}, []int{0, 3})
}

func TestBusyPortIsNamed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	outcome, _ := run(t, shell(launch.Layout{MasterPort: port}, "true"))
	if want := fmt.Sprintf("port %d on", port); outcome.ExitCode() != 1 || !strings.Contains(outcome.Summary(), want) {
		t.Errorf("%s, want %q", outcome.Summary(), want)
	}
}

func TestOtherClientsDoNotDisturbAJob(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	inputs := []string{"", "GET / HTTP/1.1\r\n\r\n", "a", "allsum-launch\n{]\n", "allsum-launch\n{\"Failed\":{}}\n", strings.Repeat("a", 100<<10)}
	var conns []net.Conn
	job := shell(ranks(1), `echo $MASTER_ADDR:$MASTER_PORT; cat`)
	outcome := launch.Run(t.Context(), job, launch.Hooks{Stdin: r, Output: func(o launch.Output) error {
		defer w.Close()
		addr := strings.TrimSpace(string(o.Text))
		for _, input := range inputs {
			if conn, err := net.Dial("tcp", addr); err == nil {
				conns = append(conns, conn)
				fmt.Fprint(conn, input)
			}
		}
		c, err := store.Dial(t.Context(), addr)
		if err != nil {
			t.Error(err)
			return nil
		}
		c.Close()
		return nil
	}})
	for _, conn := range conns {
		conn.Close()
	}
	equal(t, len(conns), len(inputs))
	equal(t, outcome.Summary(), "")
}

func TestJobsStartedTogetherDoNotCollide(t *testing.T) {
	var jobs sync.WaitGroup
	for range 20 {
		jobs.Go(func() {
			outcome, _ := run(t, shell(ranks(2), "sleep 0.5"))
			equal(t, outcome.Summary(), "")
		})
	}
	jobs.Wait()
}
