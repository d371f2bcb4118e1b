package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

var (
	elasticRuns = flag.Uint64("elastic-runs", 2, "runs of the elastic campaign")
	elasticSeed = flag.Uint64("elastic-seed", 1, "the first run's seed; each further run takes the next")
)

func TestElasticCampaign(t *testing.T) {
	t.Parallel()
	for seed := *elasticSeed; seed < *elasticSeed+*elasticRuns; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			newElasticRun(t, seed).run()
		})
	}
}

// An elasticRun is a job for 2 or 3 of the hosts a to e, with up to three faults. The faults
// come at random times, so also while the job restarts.
type elasticRun struct {
	*elasticJob
	random   *rand.Rand
	listed   bool // by --hosts; otherwise under c10d, where e comes late or never
	restarts int
	begin    func()

	faulty, killed, frozen []string
}

func newElasticRun(t *testing.T, seed uint64) *elasticRun {
	t.Helper()
	r := &elasticRun{random: rand.New(rand.NewPCG(seed, 0)), listed: seed%2 == 0}
	r.restarts = 1 + r.random.IntN(4)
	flags := fmt.Sprintf("--nnodes %d:3 --max-restarts %d --shutdown-timeout 1 --rdzv-conf last_call_timeout=1,join_timeout=12,read_timeout=8,%s",
		2+r.random.IntN(2), r.restarts, shortSilence)
	if r.listed {
		r.elasticJob, r.begin = overSSH(t, 5, flags)
	} else {
		r.elasticJob = underC10d(t, 5, flags)
		r.begin = func() { r.arrive("a b c d") }
	}
	if r.random.IntN(2) == 0 {
		r.touch("stubborn")
	}
	return r
}

func (r *elasticRun) run() {
	r.begin()
	r.launcher.await("the first attempt", func() bool { return r.latest() != "" })
	var repairs []func()
	for _, i := range r.random.Perm(4)[:1+r.random.IntN(3)] {
		time.Sleep([]time.Duration{0, 30, 300, 3200, 4500}[r.random.IntN(5)] * time.Millisecond)
		if !r.listed && r.roots["e"] == nil && r.random.IntN(2) == 0 {
			r.arrive("e")
		}
		repairs = append(repairs, r.inject(string(rune('a'+i))))
	}
	time.Sleep([]time.Duration{1, 4, 6}[r.random.IntN(3)] * time.Second)
	var late []func() // these last until the job has ended
	for _, repair := range repairs {
		if r.random.IntN(2) == 0 || !r.listed && slices.Contains(r.frozen, "a") {
			repair()
		} else {
			late = append(late, repair)
		}
	}
	time.Sleep(time.Duration(r.random.IntN(3000)) * time.Millisecond)
	r.touch("finish")
	<-r.launcher.exited
	for _, repair := range late {
		repair()
	}
	r.judge()
}

// inject gives a host a fault, and returns what ends that.
func (r *elasticRun) inject(host string) (repair func()) {
	r.faulty = append(r.faulty, host)
	kind := []string{"kill", "cut", "freeze"}[r.random.IntN(3)]
	r.t.Log(time.Now().Format("15:04:05.000"), kind, host)
	switch kind {
	case "cut":
		r.hosts[host].LinkDown()
		return r.hosts[host].LinkUp
	case "freeze":
		r.frozen = append(r.frozen, host)
		r.signal(host, syscall.SIGSTOP)
		return func() { r.signal(host, syscall.SIGCONT) }
	}
	r.killed = append(r.killed, host)
	r.kill(host)
	return func() {}
}

func (r *elasticRun) judge() {
	t := r.t
	for host, p := range r.roots {
		if !r.listed && !slices.Contains(r.killed, host) {
			<-p.exited
			if code := p.cmd.ProcessState.ExitCode(); code != 0 && code != 1 {
				t.Errorf("the launcher on %s ended with %v", host, p.cmd.ProcessState)
			}
		}
	}
	r.ranAlone(r.frozen...)
	if !r.listed && slices.Contains(r.killed, "a") {
		r.judgeLostEndpoint()
		return
	}
	job := readJob(t, r.dir+"/job.json")
	t.Log("outcome:", job.Status, "after", attemptsOf(job))
	if (job.Status == report.Passed) != (r.launcher.cmd.ProcessState.ExitCode() == 0) {
		t.Errorf("the job has %s, and its launcher ended with %v", job.Status, r.launcher.cmd.ProcessState)
	}
	// A master that is cut off or frozen under c10d can tell only that the others have gone.
	endpointFailed := !r.listed && slices.Contains(r.faulty, "a")
	for _, a := range job.Attempts {
		if a.Cause != nil && !endpointFailed && !r.areFaulty(a.Cause.Hosts) {
			t.Errorf("attempt %d blames %v: %s", a.Number, a.Cause.Hosts, a.Cause.Summary)
		}
	}
	if job.Status == report.Passed {
		return
	}
	cause := job.Findings[0]
	if len(cause.Hosts) == 0 || !endpointFailed && !r.areFaulty(cause.Hosts) {
		t.Errorf("the job blames %v: %s", cause.Hosts, cause.Summary)
	}
	if !endpointFailed && job.Restarts < r.restarts && !strings.Contains(cause.Summary, "That leaves") {
		t.Errorf("it could have gone on after: %s", cause.Summary)
	}
	if left := len(r.roots) - len(r.faulty); !endpointFailed && left >= 3 && len(r.faulty) <= r.restarts {
		t.Errorf("with %d healthy hosts, it failed: %s", left, cause.Summary)
	}
}

func (r *elasticRun) areFaulty(hosts []string) bool {
	return !slices.ContainsFunc(hosts, func(host string) bool { return !slices.Contains(r.faulty, host) })
}

// judgeLostEndpoint checks that each healthy node has failed, and names the endpoint or an earlier loss.
func (r *elasticRun) judgeLostEndpoint() {
	r.t.Log("outcome: failed without its endpoint")
	for host, p := range r.roots {
		if slices.Contains(r.faulty, host) {
			continue
		}
		_, verdict, _ := strings.Cut(p.exits(1).stderr.String(), "the job failed")
		namesCulprit := func(culprit string) bool { return strings.Contains(verdict, "("+culprit+")") }
		if !slices.ContainsFunc(r.faulty, namesCulprit) && !strings.Contains(verdict, "did not reach the master") {
			r.t.Errorf("%s says: %s", host, verdict)
		}
	}
}
