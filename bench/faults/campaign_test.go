package faults

import (
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

var (
	faultyRuns  = flag.Int("runs", len(faultKinds), "runs with a fault")
	healthyRuns = flag.Int("healthy", 4, "runs without one")
	firstSeed   = flag.Uint64("seed", 1, "the first run's seed; each further run takes the next")
	onlyKinds   = flag.String("faults", "", "skip the seeds whose kind of fault does not match this `regexp`")
	together    = flag.Int("together", 20, "runs at a time")
	busy        = flag.Int("busy", 8, "how many of those may be before their fault, when they use most of their CPU time")
	silence     = flag.Duration("silence", 4*time.Second, "every rank's Silence; its Timeout follows from that")
)

// hangAfter counts from the fault, or from the start of a healthy run.
const hangAfter = time.Minute

func TestCampaign(t *testing.T) { campaign(t, *faultyRuns, true) }

func TestHealthyUnderLoad(t *testing.T) {
	var load sync.WaitGroup
	var done atomic.Bool
	for range runtime.NumCPU() {
		load.Go(func() {
			for !done.Load() { //nolint:revive // spinning is the load
			}
		})
	}
	defer load.Wait()
	defer done.Store(true)
	campaign(t, *healthyRuns, false)
}

// campaign shares runs among workers, each with a test network of its own, and logs the score.
func campaign(t *testing.T, runs int, faulty bool) {
	netns.New(t, 1) // or skip
	plans := makePlans(t, runs, faulty)
	beforeFault := make(chan struct{}, max(*busy, 1))
	var workers sync.WaitGroup
	board := newScoreboard()
	for range min(*together, runs) {
		workers.Go(func() {
			t.Run("network", func(t *testing.T) {
				network := netns.New(t, networkHosts)
				for p := range plans {
					beforeFault <- struct{}{}
					r := execute(t, network, p, sync.OnceFunc(func() { <-beforeFault }))
					violations := r.violations()
					board.add(p.kind, r.latency(), violations)
					if len(violations) > 0 {
						t.Errorf("%v\n%v\n%v", violations, p, r)
					}
				}
			})
		})
	}
	workers.Wait()
	t.Logf("\n%v", board)
}

// makePlans returns a closed channel that holds the plan of each run.
func makePlans(t *testing.T, runs int, faulty bool) <-chan *plan {
	wanted, err := regexp.Compile(*onlyKinds)
	if err != nil || !slices.ContainsFunc(faultKinds, func(k faultKind) bool { return wanted.MatchString(string(k)) }) {
		t.Fatalf("-faults %q matches none of %q", *onlyKinds, faultKinds)
	}
	plans := make(chan *plan, runs)
	for seed := *firstSeed; len(plans) < runs; seed++ {
		if p := newPlan(seed, faulty, *silence); !faulty || wanted.MatchString(string(p.kind)) {
			plans <- p
		}
	}
	close(plans)
	return plans
}

// A run is a plan with its results.
type run struct {
	*plan
	hosts      []*netns.Host
	onFault    func()
	injectedAt time.Time // of the first fault
	outcomes   []jobtest.Outcome
	hung       bool
}

// execute makes one run. It calls onFault when it is time for the fault, and again at the end.
func execute(t *testing.T, network *netns.Network, p *plan, onFault func()) *run {
	defer onFault()
	job := &jobtest.Job{Program: "campaign", Size: len(p.placement), Args: []string{fmt.Sprint(p.seed), string(p.kind), silence.String()}}
	job.Env = []string{jobtest.CheckLeaks, fmt.Sprint("ALLSUM_SILENCE=", *silence), fmt.Sprint("ALLSUM_TIMEOUT=", p.timeout(*silence))}
	if p.tcp {
		job.Env = append(job.Env, "ALLSUM_TRANSPORT=tcp")
	}
	for _, host := range p.placement {
		job.Hosts = append(job.Hosts, network.Hosts[host])
	}
	all := job.StartAll(t)
	r := &run{plan: p, hosts: network.Hosts, onFault: onFault}
	var injecting sync.WaitGroup
	times := make([]time.Time, len(p.injections))
	for i, in := range p.injections[min(1, len(p.injections)):] {
		injecting.Go(func() { times[i+1] = r.inject(in, all[in.rank]) })
	}
	if len(p.injections) > 0 { // on the test's goroutine, as a test network requires
		in := p.injections[0]
		times[0] = r.inject(in, all[in.rank])
	}
	injecting.Wait()
	deadline := time.Now().Add(hangAfter)
	times = slices.DeleteFunc(times, time.Time.IsZero)
	if len(times) > 0 {
		r.injectedAt = slices.MinFunc(times, time.Time.Compare)
	}

	// A stopped rank is woken once the rest have ended, and must learn the verdict too.
	for _, stopped := range []bool{false, true} {
		for rank, process := range all {
			if stopped != (p.faultOf(rank) == stop) {
				continue
			}
			if stopped {
				process.Resume()
				process.Signal(syscall.SIGCONT)
			}
			if !process.EndsWithin(max(time.Until(deadline), time.Second)) {
				r.hung = true
				process.Signal(syscall.SIGKILL)
			}
		}
	}
	for _, process := range all {
		r.outcomes = append(r.outcomes, process.Wait())
	}
	switch p.kind {
	case linkDown:
		job.Hosts[p.injections[0].rank].LinkUp()
	case reject:
		network.Hosts[0].StopRejecting()
	}
	return r
}

// inject waits until a rank reaches the step of its fault, and injects the fault if it is
// external. It waits out one that ends by itself, and then resumes the rank. It returns the
// time of the fault, or the zero time if the rank ends first.
func (r *run) inject(in injection, process *jobtest.Rank) time.Time {
	text, ok := process.TryAwait(faultPrefix)
	r.onFault()
	if !ok {
		return time.Time{}
	}
	if !in.kind.external() {
		nanos, _ := strconv.ParseInt(text, 10, 64) // the rank printed a number
		return time.Unix(0, nanos)
	}
	time.Sleep(r.delay)
	now := time.Now()
	switch in.kind {
	case kill:
		process.Signal(syscall.SIGKILL)
	case stop:
		process.Signal(syscall.SIGSTOP)
	case shortStop, longStop:
		process.Signal(syscall.SIGSTOP)
		time.Sleep(r.length)
		process.Resume()
		process.Signal(syscall.SIGCONT)
	case linkDown:
		r.hosts[r.placement[in.rank]].LinkDown()
	case reset:
		r.hosts[0].ResetConnections(r.hosts[1])
	case reject:
		r.hosts[0].Reject(r.hosts[1], r.rejection)
	case outage:
		peers := r.hosts[1:2]
		if r.wholeHost {
			peers = r.hosts[1:]
		}
		r.hosts[0].DropFor(r.length, peers...)
		time.Sleep(r.length)
		process.Resume()
	}
	return now
}

func (r *run) String() string {
	var lines []string
	for rank, o := range r.outcomes {
		lines = append(lines, fmt.Sprintf("%d: reported %t, %s, %s %v: %s %v", rank, o.Reported, o.Exit, o.Reason, o.Culprits, o.Text, o.Leaks))
	}
	return strings.Join(lines, "\n")
}
