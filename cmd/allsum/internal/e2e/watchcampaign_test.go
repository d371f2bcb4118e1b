package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

var (
	watchRuns     = flag.Int("watch-runs", 0, "runs of the PyTorch campaign with a fault")
	watchTorchrun = flag.Int("watch-torchrun", 0, "how many of the same faults to run under torchrun")
	watchSlow     = flag.Int("watch-slow", 0, "runs with a rank that is 30% slower")
	watchHealthy  = flag.Int("watch-healthy", 0, "runs without a fault, while all cores are loaded")
	watchSeed     = flag.Uint64("watch-seed", 1, "the first run's seed; each further run takes the next")
)

const (
	campaignRanks = 3
	campaignStall = 5 * time.Second
)

// A plannedRun is a job of testdata/faulty.py, and where its fault is.
type plannedRun struct {
	job, fault    string
	culprit, step int
}

func planRun(seed uint64) plannedRun {
	random := rand.New(rand.NewPCG(seed, 13))
	jobs := []string{"ddp", "fsdp", "pipeline"}
	faults := []string{"stuck", "gil", "stop", "leave", "extra", "small", "large", "type", "operator", "raise", "kill", "segv"}
	return plannedRun{jobs[seed%3], faults[random.IntN(len(faults))], random.IntN(campaignRanks), 1 + random.IntN(6)}
}

// start starts the run under a launcher, with more arguments for the script.
func (r *plannedRun) start(t *testing.T, launcher []string, args string) *process {
	python := "PYTHON_EXEC=" + need.Peer(t, "torch", "python")
	args = fmt.Sprintf("%s %s --culprit %d --step %d %s", r.job, r.fault, r.culprit, r.step, args)
	return start(t, netns.New(t, 1).Hosts[0], slices.Concat([]string{python}, launcher,
		[]string{"--nproc-per-node", strconv.Itoa(campaignRanks), absolute(t, "testdata/faulty.py")}, strings.Fields(args))...)
}

// printedTime waits for the script to print when something happened.
func (p *process) printedTime(what string) time.Time {
	seconds, _ := strconv.ParseFloat(p.awaitMatch(what + ` at ([\d.]+)`)[1], 64)
	return time.UnixMilli(int64(seconds * 1000))
}

// firstFinding waits for the launcher to say a finding after the event. It then ends the
// job, and returns that finding and how long after the event it came.
func firstFinding(t *testing.T, r *plannedRun, event, args string) (f report.Finding, took time.Duration) {
	path := filepath.Join(t.TempDir(), "job.json")
	p := r.start(t, []string{allsum, "run", "--stall-seconds", fmt.Sprint(campaignStall.Seconds()), "--out", path}, args)
	at := p.printedTime(event)
	finding := regexp.MustCompile(`(?m)^allsum run: (?:the job failed: |warning: )?(.+)\n(?:  .*\n)*  fix: `)
	var summary string
	p.await("a finding", func() bool {
		for _, match := range finding.FindAllStringSubmatch(p.stderr.String(), -1) {
			if !strings.Contains(match[0], "in init_process_group") { // ranks import torch at uneven speeds
				summary = match[1]
				break
			}
		}
		return summary != ""
	})
	took = time.Since(at)
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	<-p.exited
	who := regexp.MustCompile(`^\D*[\d,-]+ on \w+ \w+`).FindString(summary)
	for _, f := range readJob(t, path).Findings {
		if strings.HasPrefix(f.Summary, who) {
			return f, took
		}
	}
	t.Fatalf("the report lacks %q", summary)
	return f, took
}

func score(r *plannedRun, named []int) string {
	switch {
	case len(named) == 0:
		return "named nobody"
	case slices.Equal(named, []int{r.culprit}):
		return "the exact culprit"
	}
	return "named a victim"
}

// A tally counts a campaign's results, and keeps the times of each.
type tally struct {
	mu    sync.Mutex
	times map[string][]time.Duration
}

// runs runs so many subtests, and logs what they return.
func runs(t *testing.T, n int, run func(t *testing.T, r *plannedRun) (result string, took time.Duration)) {
	if n == 0 {
		t.Skip("part of the PyTorch campaign: see the flags -watch-runs, -watch-torchrun, -watch-slow and -watch-healthy")
	}
	all := tally{times: map[string][]time.Duration{}}
	t.Cleanup(func() {
		for _, result := range slices.Sorted(maps.Keys(all.times)) {
			times := slices.Sorted(slices.Values(all.times[result]))
			t.Logf("%s: %d, median %.1f s, worst %.1f s", result, len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
		}
	})
	for seed := *watchSeed; seed < *watchSeed+uint64(n); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := new(planRun(seed))
			result, took := run(t, r)
			t.Logf("%+v: %s, after %.1f s", *r, result, took.Seconds())
			all.mu.Lock()
			defer all.mu.Unlock()
			all.times[result] = append(all.times[result], took)
		})
	}
}

func TestWatchCampaignFaults(t *testing.T) {
	runs(t, *watchRuns, func(t *testing.T, r *plannedRun) (string, time.Duration) {
		f, took := firstFinding(t, r, "fault", "")
		result := score(r, f.Ranks)
		// An extra collective in a pipeline can close a cycle, and a deadlock names all its ranks.
		if f.ID == "job.deadlock" && slices.Contains(f.Ranks, r.culprit) {
			return f.ID + ": a cycle with the culprit in it", took
		}
		if result != "the exact culprit" || took > campaignStall+3*time.Second {
			t.Errorf("after %v: %s", took, f.Lines())
		}
		return f.ID + ": " + result, took
	})
}

// Torchrun's verdict is the root cause in its table of failures. Its groups time out as
// soon as allsum reports a stall.
func TestWatchCampaignTorchrun(t *testing.T) {
	runs(t, *watchTorchrun, func(t *testing.T, r *plannedRun) (string, time.Duration) {
		p := r.start(t, []string{need.Peer(t, "torch", "torchrun"), "--shutdown-timeout=2"}, fmt.Sprint("--timeout ", campaignStall.Seconds()))
		at := p.printedTime("fault")
		<-p.exited
		var named []int
		if match := regexp.MustCompile(`(?s)Root Cause.*?rank +: (\d+)`).FindStringSubmatch(p.stderr.String()); match != nil {
			rank, _ := strconv.Atoi(match[1])
			named = append(named, rank)
		}
		return score(r, named), time.Since(at)
	})
}

func TestWatchCampaignStragglers(t *testing.T) {
	runs(t, *watchSlow, func(t *testing.T, r *plannedRun) (string, time.Duration) {
		r.job = []string{"ddp", "fsdp"}[r.step%2]
		r.fault = "slow"
		f, took := firstFinding(t, r, "training", "--work 0.2 --steps 300")
		if f.ID != "job.straggler" || !slices.Equal(f.Ranks, []int{r.culprit}) || took > 30*time.Second {
			t.Errorf("after %v: %s", took, f.Lines())
		}
		return f.ID + ": " + score(r, f.Ranks), took
	})
}

func TestWatchCampaignHealthy(t *testing.T) {
	for range min(*watchHealthy, runtime.NumCPU()) {
		spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
		if err := spinner.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = spinner.Wait() }) // the end of the test kills it
	}
	runs(t, *watchHealthy, func(t *testing.T, r *plannedRun) (string, time.Duration) {
		r.fault = "none"
		path := filepath.Join(t.TempDir(), "job.json")
		p := r.start(t, []string{allsum, "run", "--out", path}, "--work 0.1 --steps 150") // long enough to find a straggler
		began := p.printedTime("training")
		p.exits(0)
		job := readJob(t, path)
		if len(job.Findings) > 0 || job.CallsCompared == 0 {
			t.Errorf("got %+v", job)
			return "a finding", time.Since(began)
		}
		return "no finding", time.Since(began)
	})
}
