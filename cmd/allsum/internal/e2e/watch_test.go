package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A training is testdata/faulty.py on two hosts: ranks 0 and 1 on a, and the others on b.
type training struct {
	t     *testing.T
	hosts []*netns.Host
	a, b  *process
	dir   string // has job.json and job.html in the end
}

// train starts a launcher on each host, with those flags and then the script's arguments.
func train(t *testing.T, ranks int, flags, args string) *training {
	t.Helper()
	python := "PYTHON_EXEC=" + need.Peer(t, "torch", "python")
	tr := &training{t: t, hosts: netns.New(t, 2).Hosts, dir: t.TempDir()}
	node := func(i, procs int) *process {
		return start(t, tr.hosts[i], slices.Concat(
			[]string{python, allsum, "run", "--nnodes=2", "--master-addr=a", "--node-rank", strconv.Itoa(i), "--nproc-per-node", strconv.Itoa(procs)},
			[]string{"--out", filepath.Join(tr.dir, "job.json"), "--out", filepath.Join(tr.dir, "job.html")},
			strings.Fields(flags), []string{absolute(t, "testdata/faulty.py")}, strings.Fields(args))...)
	}
	tr.a, tr.b = node(0, 2), node(1, ranks-2)
	return tr
}

// interruptAfter waits until both launchers have said something, and then ends the job.
func (tr *training) interruptAfter(phrase string) *training {
	tr.t.Helper()
	tr.a.says(phrase)
	tr.b.says(phrase)
	tr.a.signal(syscall.SIGTERM)
	return tr.exits(128 + int(syscall.SIGTERM))
}

func (tr *training) exits(code int, phrases ...string) *training {
	tr.t.Helper()
	tr.a.exits(code, phrases...)
	tr.b.exits(code, phrases...)
	return tr
}

func readJob(t *testing.T, path string) (job report.Job) {
	t.Helper()
	text, _ := os.ReadFile(path)
	if err := json.Unmarshal(text, &job); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return job
}

func (tr *training) report() report.Job { return readJob(tr.t, filepath.Join(tr.dir, "job.json")) }

// failsBy checks the cause in the saved report, and that explain finds the same in the output.
func (tr *training) failsBy(id, phrase string, ranks ...int) {
	tr.t.Helper()
	job := tr.report()
	f := job.Findings[0]
	if job.Status != report.Failed || f.ID != id || !slices.Equal(f.Ranks, ranks) || !strings.Contains(f.Lines(), phrase) {
		tr.t.Fatalf("got %s of %v:\n%s\nwant %s of %v, with %q", f.ID, f.Ranks, f.Lines(), id, ranks, phrase)
	}
	log := write(tr.t, filepath.Join(tr.dir, "log"), tr.a.stderr.String()+tr.b.stderr.String())
	explains(tr.t, log, id, "", ranks...)
}

// warnsOf checks that the report has one such warning. On a busy machine it may also have stalls.
func (tr *training) warnsOf(id string, ranks ...int) {
	tr.t.Helper()
	job := tr.report()
	found := slices.DeleteFunc(slices.Clone(job.Findings), func(f report.Finding) bool { return f.ID != id })
	if len(found) != 1 || found[0].Severity != report.Warning || !slices.Equal(found[0].Ranks, ranks) {
		tr.t.Errorf("findings: %+v", job.Findings)
	}
	log := write(tr.t, filepath.Join(tr.dir, "log"), tr.a.stderr.String())
	start(tr.t, nil, allsum, "explain", log).exits(0).matches("^warning +" + id)
}

const soon = "--stall-seconds 3"

func TestWatchNamesAStuckRank(t *testing.T) {
	t.Parallel()
	tr := train(t, 3, soon, "ddp stuck --culprit 2").interruptAfter("in load_batch <- faulty.py")
	tr.failsBy("job.stuck-rank", "ranks 0,1 wait for it in all_reduce #", 2)
	if page, _ := os.ReadFile(filepath.Join(tr.dir, "job.html")); !strings.Contains(string(page), "CULPRIT: rank 2 on b") {
		t.Error("the page's graph lacks the culprit")
	}
}

func TestWatchNamesARankThatHoldsTheGIL(t *testing.T) {
	t.Parallel()
	train(t, 3, soon, "pipeline gil --culprit 2").interruptAfter("in load_batch <- faulty.py").failsBy("job.stuck-rank", "holds the GIL", 2)
}

func TestWatchNamesAStoppedRank(t *testing.T) {
	t.Parallel()
	train(t, 3, soon, "loop stop --culprit 0").interruptAfter("rank 0 on a is stopped").failsBy("job.stuck-rank", "all_reduce #4", 0)
}

func TestWatchNamesARankThatNeverJoins(t *testing.T) {
	t.Parallel()
	train(t, 3, soon, "loop stuck --step -1").interruptAfter("rank 1 on a is stuck").failsBy("job.stuck-rank", "in init_process_group", 1)
}

func TestWatchNamesAnExtraCall(t *testing.T) {
	t.Parallel()
	train(t, 3, soon, "loop extra").interruptAfter("rank 1 called broadcast #4").failsBy("job.mismatch", "ranks 0,2 called all_reduce #4", 1)
}

func TestWatchNamesAWrongSizeThatAbortsAnotherRank(t *testing.T) {
	t.Parallel()
	tr := train(t, 3, "", "loop large --culprit 2")
	<-tr.a.exited // with the code of whichever rank ended first
	<-tr.b.exited
	tr.failsBy("job.mismatch", "rank 2 called all_reduce #4 (2048 x float32, sum, default group), at faulty.py:", 2)
}

func TestWatchWarnsOfAWrongTypeInAJobThatSucceeds(t *testing.T) {
	t.Parallel()
	train(t, 3, "", "loop type").exits(0, "rank 1 on a passed a different element type to all_reduce", "wrong result").warnsOf("job.mismatch", 1)
}

func TestWatchNamesADeadlockAcrossGroups(t *testing.T) {
	t.Parallel()
	train(t, 4, soon, "groups order").interruptAfter("wait for each other").failsBy("job.deadlock", "rank 0 waits for rank 1 in all_reduce #4", 0, 1)
}

func TestWatchBlamesNoRankForTheNetwork(t *testing.T) {
	t.Parallel()
	tr := train(t, 3, soon, "loop --steps 1000000")
	tr.b.awaitMatch("training")
	nft(tr.hosts[1], "iifname eth0 ip protocol tcp tcp sport != 29500 drop")
	tr.a.await("a finding", func() bool { return strings.Contains(tr.a.stderr.String(), "all_reduce #") })
	tr.interruptAfter("all_reduce #").failsBy("job.network", "all_reduce #")
}

func TestWatchNamesAStraggler(t *testing.T) {
	t.Parallel()
	train(t, 3, "", "ddp slow --culprit 2 --work 0.1 --slowdown 4 --steps 1000").interruptAfter("keeps arriving last").warnsOf("job.straggler", 2)
}

func TestWatchNamesACrashAndNotItsVictims(t *testing.T) {
	t.Parallel()
	train(t, 3, "", "fsdp raise --culprit 2").exits(1, "the job failed: rank 2 on b failed with ValueError: bad batch").
		failsBy("job.crashed", "in load_batch <- faulty.py", 2)
}

func TestWatchFindsNothingInSizesThatDifferByRight(t *testing.T) {
	t.Parallel()
	job := train(t, 4, "", "groups").exits(0).report()
	if len(job.Findings)+len(job.NotSeen) > 0 || job.Calls != 80 || job.CallsCompared != job.Calls {
		t.Errorf("got %+v", job)
	}
}

// The job hangs at its first wait, so that no delay on a busy machine can pass for a hang.
func TestHangSecondsRestartsAndThenFailsTheJob(t *testing.T) {
	t.Parallel()
	script := write(t, filepath.Join(t.TempDir(), "t.py"), `
import os, time, torch, torch.distributed as dist
if os.environ["RANK"] == "1":
    time.sleep(1000)
dist.init_process_group("gloo")
`)
	start(t, netns.New(t, 1).Hosts[0], "PYTHON_EXEC="+need.Peer(t, "torch", "python"), allsum, "run",
		"--nproc-per-node=2", "--hang-seconds=2", "--max-restarts=1", script).
		exits(1, "; restart 1 of 1", "the job failed after 1 restart: rank 1 on a is stuck", "ended by --hang-seconds")
}

func TestRunSavesTheReportOfAnyProgram(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "job.json")
	for script, want := range map[string]string{"true": "", "exit $((7 * RANK))": "job.crashed"} {
		<-run(t, nil, "--nproc-per-node 2 --out "+path, script).exited
		job := readJob(t, path)
		if (job.Status == report.Passed) != (want == "") || want != "" && (job.Findings[0].ID != want || job.Findings[0].Ranks[0] != 1) {
			t.Errorf("%s: got %+v", script, job)
		}
	}
	start(t, nil, allsum, "run", "--out", path, "./absent").exits(127)
	if job := readJob(t, path); job.Status != report.Failed || !strings.Contains(job.Summary, "absent") {
		t.Errorf("got %+v", job)
	}
	run(t, nil, "--out /absent/job.json", "echo started").exits(64, "/absent/job.json").prints()
}
