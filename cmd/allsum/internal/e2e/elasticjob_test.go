package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// beating is a rank that logs ten lines a second, until a file tells it to end. One file makes it fail, once.
const beating = `host=$(hostname); attempt=$(basename "$TORCHELASTIC_ERROR_FILE"); [ -e "$DIR/stubborn" ] && trap '' TERM
while :; do
	echo "$MASTER_PORT-${attempt%%-*} $host $RANK $WORLD_SIZE $TORCHELASTIC_RESTART_COUNT $$" >>"$DIR/log"
	[ -e "$DIR/finish" ] && exit 0
	[ -e "$DIR/fail-$host" ] && rm "$DIR/fail-$host" && exit 7
	sleep 0.1
done`

// shortSilence makes a node count as lost after 3 s.
const shortSilence = "keep_alive_interval=1,keep_alive_max_attempt=3"

// An elasticJob runs one rank of beating on each node. Its hosts are a, b, c and so on.
type elasticJob struct {
	t     *testing.T
	dir   string
	flags string
	ssh   string // the variable, for --hosts
	hosts map[string]*netns.Host
	// roots has, for each host, the process under which all of its part in the job runs: its launcher, or its sshd.
	roots    map[string]*process
	launcher *process // that saves the report
}

func newElasticJob(t *testing.T, hosts []*netns.Host, flags string) *elasticJob {
	t.Helper()
	j := &elasticJob{t: t, dir: t.TempDir(), hosts: map[string]*netns.Host{}, roots: map[string]*process{}}
	j.flags = fmt.Sprintf("-x DIR=%s --out %[1]s/job.json %s", j.dir, flags)
	for _, h := range hosts {
		j.hosts[h.Name] = h
	}
	return j
}

// underC10d returns a job that meets at host a, and has no launcher yet.
func underC10d(t *testing.T, hosts int, flags string) *elasticJob {
	t.Helper()
	return newElasticJob(t, netns.New(t, hosts).Hosts, "--rdzv-backend c10d --rdzv-endpoint a "+flags)
}

// arrive starts launchers.
func (j *elasticJob) arrive(hosts string) {
	j.t.Helper()
	for name := range strings.FieldsSeq(hosts) {
		j.roots[name] = run(j.t, j.hosts[name], j.flags, beating)
	}
	j.launcher = j.roots["a"]
}

// overSSH returns a job on some hosts, and a function that starts it from one more host.
func overSSH(t *testing.T, hosts int, flags string) (j *elasticJob, launch func()) {
	t.Helper()
	all := netns.New(t, hosts+1).Hosts
	c := newSSHConfig(t)
	var names []string
	for _, h := range all[:hosts] {
		names = append(names, h.Name)
	}
	j = newElasticJob(t, all, "--hosts "+strings.Join(names, ",")+" "+flags)
	j.ssh = c.ssh
	for _, h := range all[:hosts] {
		j.roots[h.Name] = c.serve(t, h, h.IP)
	}
	return j, func() { j.launcher = run(t, all[hosts], j.flags, beating, j.ssh) }
}

// rootsOf returns the process ids of some hosts' roots.
func (j *elasticJob) rootsOf(hosts string) (pids []int) {
	for name := range strings.FieldsSeq(hosts) {
		pids = append(pids, j.roots[name].cmd.Process.Pid)
	}
	return pids
}

func (j *elasticJob) signal(hosts string, sig syscall.Signal) { signalTrees(sig, j.rootsOf(hosts)...) }

// kill ends all of a host's processes at once.
func (j *elasticJob) kill(host string) {
	j.signal(host, syscall.SIGSTOP)
	j.signal(host, syscall.SIGKILL)
}

// cutOff drops all packets between a host and some others. The launcher still reaches them all.
func (j *elasticJob) cutOff(host, from string) {
	var others []*netns.Host
	for name := range strings.FieldsSeq(from) {
		if name != host {
			others = append(others, j.hosts[name])
		}
	}
	j.hosts[host].DropFor(time.Hour, others...)
}

func (j *elasticJob) touch(name string) { write(j.t, j.dir+"/"+name, "") }

// A beat is a line of the log.
type beat struct {
	attempt, host             string
	rank, size, restarts, pid int
}

func (j *elasticJob) beats() (all []beat) {
	log, _ := os.ReadFile(j.dir + "/log")
	for line := range strings.Lines(string(log)) {
		var b beat
		if _, err := fmt.Sscanf(line, "%s %s %d %d %d %d\n", &b.attempt, &b.host, &b.rank, &b.size, &b.restarts, &b.pid); err == nil {
			all = append(all, b)
		}
	}
	return all
}

// latest describes the newest attempt, as in "a b d after 1". It is empty until all its ranks run.
func (j *elasticJob) latest() string {
	beats := j.beats()
	var first beat
	seen := map[string]bool{}
	for _, b := range beats {
		if !seen[b.attempt] {
			first = b
		}
		seen[b.attempt] = true
	}
	hosts := make([]string, first.size)
	for _, b := range beats {
		if b.attempt == first.attempt {
			if b.size != first.size || b.restarts != first.restarts || hosts[b.rank] != "" && hosts[b.rank] != b.host {
				j.t.Fatalf("one attempt has %+v and %+v", first, b)
			}
			hosts[b.rank] = b.host
		}
	}
	if len(hosts) == 0 || slices.Contains(hosts, "") {
		return ""
	}
	return strings.Join(hosts, " ") + " after " + strconv.Itoa(first.restarts)
}

// runsOn waits until the newest attempt is one of those that are wanted.
func (j *elasticJob) runsOn(want ...string) {
	j.t.Helper()
	j.launcher.await(fmt.Sprint("an attempt on ", want), func() bool { return slices.Contains(want, j.latest()) })
}

// finish lets the ranks succeed, checks that the launchers on some hosts do, and returns the report.
func (j *elasticJob) finish(hosts string) report.Job {
	j.t.Helper()
	j.touch("finish")
	j.launcher.exits(0)
	for name := range strings.FieldsSeq(hosts) {
		j.roots[name].exits(0)
	}
	return readJob(j.t, j.dir+"/job.json")
}

// ranAlone checks that no rank has outlived the start of a later attempt, except on hosts that were frozen, and that none is left.
func (j *elasticJob) ranAlone(frozen ...string) {
	j.t.Helper()
	order := map[string]int{}
	var pids []int
	for _, b := range j.beats() {
		if _, known := order[b.attempt]; !known {
			order[b.attempt] = len(order)
		}
		if order[b.attempt] < len(order)-1 && !slices.Contains(frozen, b.host) {
			j.t.Fatalf("%+v ran beside a later attempt", b)
		}
		pids = append(pids, b.pid)
	}
	awaitEnd(j.t, slices.Compact(slices.Sorted(slices.Values(pids))))
}

// attemptsOf writes a report's attempts, as in "[a b] job.launch[b], [a c]".
func attemptsOf(job report.Job) string {
	var parts []string
	for _, a := range job.Attempts {
		text := fmt.Sprint(a.Hosts)
		if a.Cause != nil {
			text += fmt.Sprint(" ", a.Cause.ID, a.Cause.Hosts)
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ", ")
}

func wantAttempts(t *testing.T, job report.Job, want string) {
	t.Helper()
	if got := attemptsOf(job); got != want {
		t.Errorf("the attempts are %s, want %s", got, want)
	}
}
