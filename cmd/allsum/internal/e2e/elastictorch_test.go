package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A resumingJob is resume.py under c10d.
type resumingJob struct{ *elasticJob }

func newResumingJob(t *testing.T, flags string) resumingJob {
	t.Helper()
	return resumingJob{underC10d(t, 3, flags)}
}

func (j resumingJob) arrive(hosts string) {
	j.t.Helper()
	command := slices.Concat([]string{"PYTHON_EXEC=" + need.Peer(j.t, "torch", "python"), allsum, "run"},
		strings.Fields(j.flags), []string{absolute(j.t, "testdata/resume.py"), j.dir})
	for name := range strings.FieldsSeq(hosts) {
		j.roots[name] = start(j.t, j.hosts[name], command...)
	}
	j.launcher = j.roots["a"]
}

// pauses waits until the job is in the middle, with so many ranks, having begun at a step.
func (j resumingJob) pauses(ranks, from int) {
	j.t.Helper()
	line := fmt.Sprintf("step 12 on %d ranks, from step %d\n", ranks, from)
	j.launcher.await(line, func() bool { return strings.Contains(j.launcher.stdout.String(), line) })
}

// weights lets the job finish, and returns their checksum.
func (j resumingJob) weights() string {
	j.t.Helper()
	j.touch("go")
	weights := regexp.MustCompile(`weights \w+`).FindString(j.launcher.exits(0).stdout.String())
	if weights == "" {
		j.t.Error("it printed no weights")
	}
	return weights
}

func TestPyTorchWithASpareEndsWithTheSameWeights(t *testing.T) {
	t.Parallel()
	unbroken := newResumingJob(t, "--nnodes 2")
	unbroken.arrive("a b")
	want := unbroken.weights()

	j := newResumingJob(t, "--nnodes 2 --max-restarts 1")
	j.arrive("a b")
	j.pauses(2, 0)
	j.arrive("c")
	j.launcher.says("c has joined")
	j.kill("b")
	j.pauses(2, 10)
	if got := j.weights(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	wantAttempts(t, readJob(t, j.dir+"/job.json"), "[a b] job.launch[b], [a c]")
}

func TestPyTorchGrowsAndFinishesOnTheRest(t *testing.T) {
	t.Parallel()
	j := newResumingJob(t, "--nnodes 1:3 --max-restarts 1 --rdzv-conf last_call_timeout=0.5")
	j.arrive("a")
	j.pauses(1, 0)
	j.arrive("b")
	j.pauses(2, 10)
	j.kill("b")
	j.pauses(1, 10)
	j.weights()
	wantAttempts(t, readJob(t, j.dir+"/job.json"), "[a] job.resized[], [a b] job.launch[b], [a]")
}

func TestHungPyTorchRankIsRestarted(t *testing.T) {
	t.Parallel()
	j := newResumingJob(t, "--nnodes 1:2 --max-restarts 1 --hang-seconds 10")
	j.arrive("a b")
	j.pauses(2, 0)
	j.touch("hang")
	j.pauses(2, 10)
	j.weights()
	wantAttempts(t, readJob(t, j.dir+"/job.json"), "[a b] job.stuck-rank[b], [a b]")
}

// The job starts on one node, and grows to two.
func TestElasticVariablesEqualTorchruns(t *testing.T) {
	t.Parallel()
	const flags = "--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint a:29400 --rdzv-id 7 --max-restarts 2 --rdzv-conf last_call_timeout=1 --no-python"
	const script = `env | while read -r line; do echo "$RANK/$WORLD_SIZE $line"; done; echo started; [ $WORLD_SIZE = 2 ] || exec sleep 600`
	// torchrun 2.13 cannot grow while its agents serve the ranks' store: the new node waits for a key that
	// the old ones do not write again. So it gets a setting with which rank 0 serves the store.
	const setting = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
	differs := regexp.MustCompile(` (MASTER_PORT|TORCHELASTIC_USE_AGENT_STORE|TORCHELASTIC_ERROR_FILE|HOME|TMPDIR)=.+`)
	variables := func(launcher ...string) (lines []string) {
		hosts := netns.New(t, 2).Hosts
		command := slices.Concat([]string{setting}, launcher, strings.Fields(flags), []string{"sh", "-c", script})
		first := start(t, hosts[0], command...)
		first.await("its rank", func() bool { return slices.Contains(first.lines(), "started") })
		second := start(t, hosts[1], command...)
		for _, line := range slices.Concat(first.exits(0).lines(), second.exits(0).lines()) {
			if !strings.Contains(line, "/allsum-hook-") && !strings.HasSuffix(line, " ALLSUM_RUN=1") {
				lines = append(lines, differs.ReplaceAllString(line, " $1 is set"))
			}
		}
		return lines
	}
	theirs, ours := variables(need.Peer(t, "torch", "torchrun")), variables(allsum, "run")
	if diff := cmp.Diff(theirs, ours); diff != "" || !slices.Contains(ours, "1/2 GROUP_WORLD_SIZE=2") {
		t.Errorf("-torchrun +allsum:\n%s", diff)
	}
}
