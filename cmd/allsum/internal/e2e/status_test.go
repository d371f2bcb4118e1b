package e2e

import (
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

// freeMaster returns the flag for a master address that no other job has.
func freeMaster(t *testing.T) string { return "--master-addr " + jobtest.FreeAddr(t) }
