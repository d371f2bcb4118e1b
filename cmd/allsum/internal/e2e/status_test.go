package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// status starts allsum status, with flags split at spaces.
func status(t *testing.T, host *netns.Host, flags string, env ...string) *process {
	t.Helper()
	return start(t, host, slices.Concat(env, []string{allsum, "status"}, strings.Fields(flags))...)
}

// awaitMatch waits for stdout to match a pattern, and returns the submatches.
func (p *process) awaitMatch(pattern string) (match []string) {
	p.t.Helper()
	compiled := regexp.MustCompile("(?m)" + pattern)
	p.await(pattern, func() bool {
		match = compiled.FindStringSubmatch(p.stdout.String())
		return match != nil
	})
	return match
}

const (
	endless        = "bench all_reduce --backend cpu -b 1M -e 1M -n 500 -N 0" // a job that keeps making calls
	noSilenceLimit = "ALLSUM_SILENCE=-1"                                      // with this, a stopped rank does not end the job
)

func TestStatusWithoutAJob(t *testing.T) {
	t.Parallel()
	master := freeMaster(t)
	status(t, nil, master).exits(1).matches("nothing listens there")
	status(t, nil, master+" --json").exits(1).matches(`^\{"schema":1,.*"error":"nothing listens.*"jobs":\[\]\}$`)
	status(t, nil, "", "MASTER_PORT=70000").exits(64, "MASTER_PORT=70000")
	status(t, nil, master+" --rank x").exits(64, `--rank "x"`)
}

func TestStatusWatchesAJobForm(t *testing.T) {
	t.Parallel()
	master := freeMaster(t)
	rank := func(n string) {
		start(t, nil, append([]string{allsum}, strings.Fields(endless+" "+master+" --rank "+n)...)...)
	}
	watch := status(t, nil, master+" --watch --json --interval-seconds 0.1")
	watch.awaitMatch(`"error":"nothing listens`)
	rank("0")
	watch.awaitMatch(`^\{.*"state":"joining".*"culprits":\[1\].*\}$`)
	rank("1")
	watch.awaitMatch(`^\{.*"state":"running".*"call":"allreduce\(sum, 262144 x float32\)".*\}$`)
	watch.signal(syscall.SIGINT)
	watch.exits(0)
}

// stopRank1 stops a rank of a job that a watch has found, and waits until the watch shows that.
func stopRank1(t *testing.T, job, watch *process) {
	t.Helper()
	watch.awaitMatch(`^RUNNING`)
	pid, _ := strconv.Atoi(job.awaitMatch(`Rank  1 Group  0 Pid +(\d+) `)[1])
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Kill(pid, syscall.SIGKILL) }() // it may have ended
	watch.awaitMatch(`^WAITING  for rank 1 .*frozen`)
}

func TestStatusAcrossHosts(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	var nodes []*process
	for i, h := range hosts[:2] {
		args := strings.Fields(endless + " -g 1 --nnodes 2 --master-addr a --node-rank " + strconv.Itoa(i))
		nodes = append(nodes, start(t, h, append([]string{noSilenceLimit, allsum}, args...)...))
	}
	watch := status(t, hosts[2], "--watch --interval-seconds 0.2", "MASTER_ADDR=a")
	watch.awaitMatch(`ranks 0,1 +a, b +running`)
	stopRank1(t, nodes[0], watch)
	watch.matches(`rank 1 +b +silent`)
}

func TestStatusOnTorchrunsStore(t *testing.T) {
	t.Parallel()
	torchrun := need.Peer(t, "torch", "torchrun")
	h := netns.New(t, 1).Hosts[0]
	launcher := []string{noSilenceLimit, torchrun, "--nproc-per-node=2", "--master-port=29600", "--no-python", allsum}
	job := start(t, h, append(launcher, strings.Fields(endless)...)...)
	stopRank1(t, job, status(t, h, "--master-port 29600 --watch --interval-seconds 0.2"))
	job.exits(1)
}

// shownJob is the part of a job's JSON that these tests read.
type shownJob struct {
	ID, State string
	Culprits  []int
	Ranks     []struct {
		Host, State string
		PID         int
	}
	Findings []struct {
		ID    string
		Ranks []int
	}
}

// awaitJobs runs allsum status again and again, until it shows so many jobs, all in one state.
func awaitJobs(t *testing.T, host *netns.Host, flags string, n int, state string) []shownJob {
	t.Helper()
	var view struct{ Jobs []shownJob }
	eventually(t, fmt.Sprintf("%d jobs that are %s", n, state), func() bool {
		p := status(t, host, flags+" --json")
		<-p.exited
		view.Jobs = nil
		if err := json.Unmarshal([]byte(p.stdout.String()), &view); err != nil {
			t.Fatal(err)
		}
		return len(view.Jobs) == n && !slices.ContainsFunc(view.Jobs, func(j shownJob) bool { return j.State != state })
	})
	return view.Jobs
}

func TestStatusFindsAJobUnderHosts(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	const token = "ALLSUM_TOKEN=only-the-job-knows-this"
	start(t, c.login, append([]string{c.ssh, token, allsum, "run", "--hosts", "b,c", allsum}, strings.Fields(endless)...)...)
	for _, host := range []*netns.Host{c.login, c.c} {
		status(t, host, "--watch --interval-seconds 0.2").awaitMatch(`ranks 0,1 +b, c +running +around call`)
		for _, flags := range []string{"", "--json"} {
			out := status(t, host, flags).exits(0).stdout.String()
			if strings.Contains(out, "only-the-job") || strings.Contains(out, "the store at") {
				t.Errorf("status %s shows the token, or the default address:\n%s", flags, out)
			}
		}
	}
}

func TestStatusFindsABenchThatStartsItsRanks(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	start(t, h, append([]string{allsum}, strings.Fields(endless+" -g 2")...)...)
	status(t, h, "--watch --interval-seconds 0.2").awaitMatch(`ranks 0,1 +a +running +around call`)
}

func TestStatusShowsAJobOnce(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	launcher := []string{"ALLSUM_TOKEN=secret", allsum, "run", "--nproc-per-node=2", "--master-addr=a", "--master-port=29500", allsum}
	start(t, h, append(launcher, strings.Fields(endless)...)...)
	status(t, h, "--watch --interval-seconds 0.2").awaitMatch(`running +around call`)
	for _, flags := range []string{"", "--master-addr a", "--master-addr localhost"} {
		awaitJobs(t, h, flags, 1, "running")
	}
}

func TestStatusListsTheRanksOfAnyProgram(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	const script = `echo rank$RANK $$; exec sleep 600`
	first := run(t, h, "--nproc-per-node 2 --rdzv-id first --master-port 29600", script)
	run(t, h, "--rdzv-id second --master-port 29601", script).pids("rank0", 1)
	pids := slices.Concat(first.pids("rank0", 1), first.pids("rank1", 1))
	awaitJobs(t, h, "", 2, "running")

	for _, flags := range []string{"--job-id first", "--master-port 29600"} {
		job := awaitJobs(t, h, flags, 1, "running")[0]
		if job.ID != "first" || len(job.Ranks) != 2 || job.Ranks[1].PID != pids[1] || job.Ranks[1].Host != "a" || job.Findings == nil {
			t.Errorf("%s shows %+v", flags, job)
		}
		status(t, h, flags).exits(0).matches(fmt.Sprintf(`ranks 0,1 +a +running +pid %d, %d$`, pids[0], pids[1]))
	}
	status(t, h, "--job-id third").exits(1)
	status(t, h, "--master-port 29602").exits(1).matches("nothing listens there")
}

func TestStatusAsksALauncherOnAnotherHost(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	const token = "ALLSUM_TOKEN=secret"
	run(t, hosts[0], "--master-addr a --master-port 29600", `echo pid $$; exec sleep 600`, token).pids("pid", 1)
	status(t, hosts[1], "--master-addr a:29600", token).exits(0).matches(`^RUNNING`, `rank 0 +a +running +pid \d+`)
	status(t, hosts[1], "--master-addr a:29600").exits(0).matches(`^UNREACHABLE .* its ALLSUM_TOKEN`)
	status(t, hosts[1], "").exits(1)
}

func TestStatusNamesAStuckPyTorchRank(t *testing.T) {
	t.Parallel()
	script := write(t, t.TempDir()+"/hang.py", `import time, torch, torch.distributed as dist
def load_batch(step):
    if dist.get_rank() == 1 and step == 3:
        print("stuck", flush=True)
        time.sleep(600)
    return torch.ones(8)
dist.init_process_group("gloo")
for step in range(9):
    dist.all_reduce(load_batch(step))
`)
	h := netns.New(t, 1).Hosts[0]
	start(t, h, "PYTHON_EXEC="+need.Peer(t, "torch", "python"), allsum, "run", "--standalone", "--nproc-per-node=3", script).awaitMatch("stuck")
	status(t, h, "--watch --interval-seconds 0.2").awaitMatch(`^WAITING  rank 1 on a is stuck`)

	job := awaitJobs(t, h, "", 1, "waiting")[0]
	if len(job.Findings) != 1 || job.Findings[0].ID != "job.stuck-rank" || !slices.Equal(job.Findings[0].Ranks, []int{1}) || !slices.Equal(job.Culprits, []int{1}) {
		t.Errorf("got %+v", job)
	}
	status(t, h, "--rank 2").exits(0).matches(`hang.py:5 in load_batch`, `^ranks 0,2 on a: .*all_reduce #4`, `^Rank 2 is pid \d+ on a. Its stack(.*\n)+.*hang.py:9 in <module>`)
}

// freeMaster returns the flag for a master address that no other job has.
func freeMaster(t *testing.T) string { return "--master-addr " + jobtest.FreeAddr(t) }
