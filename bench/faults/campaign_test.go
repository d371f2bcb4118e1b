package faults

import (
	"flag"
	"fmt"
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
	faultyRuns  = flag.Int("runs", 2*len(harms), "runs with a fault")
	healthyRuns = flag.Int("healthy", 4, "runs without one")
	firstSeed   = flag.Uint64("seed", 1, "the first run's seed; each further run takes the next")
	together    = flag.Int("together", 8, "runs at a time")
	silence     = flag.Duration("silence", 4*time.Second, "every rank's Silence; its Timeout is twice that")
)

// hangAfter counts from the harm, or from the start of a healthy run.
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

// campaign shares runs among workers, each with a lab of its own, and logs the score.
func campaign(t *testing.T, runs int, harmful bool) {
	netns.New(t, 1) // or skip
	var next atomic.Int64
	var workers sync.WaitGroup
	board := newScoreboard()
	for range min(*together, runs) {
		workers.Go(func() {
			t.Run("lab", func(t *testing.T) {
				l := netns.New(t, labHosts)
				for n := next.Add(1); n <= int64(runs); n = next.Add(1) {
					p := newPlan(*firstSeed+uint64(n)-1, harmful)
					r := carryOut(t, l, p)
					flaws := r.flaws()
					if board.add(p.kind, r.latency(), flaws); len(flaws) > 0 {
						t.Errorf("%v\n%v\n%v", flaws, p, r)
					}
				}
			})
		})
	}
	workers.Wait()
	t.Logf("\n%v", board)
}

// A run is what came of a plan.
type run struct {
	*plan
	harmedAt time.Time // the first time
	outcomes []jobtest.Outcome
	hung     bool
}

func carryOut(t *testing.T, l *netns.Lab, p *plan) *run {
	job := &jobtest.Job{Program: "campaign", Size: len(p.placement), Args: []string{fmt.Sprint(p.seed), string(p.kind)}}
	job.Env = []string{jobtest.Audit, fmt.Sprint("ALLSUM_SILENCE=", *silence), fmt.Sprint("ALLSUM_TIMEOUT=", 2**silence)}
	if p.tcp {
		job.Env = append(job.Env, "ALLSUM_TRANSPORT=tcp")
	}
	for _, host := range p.placement {
		job.Hosts = append(job.Hosts, l.Hosts[host])
	}
	all := job.StartAll(t)
	r := &run{plan: p}
	var blows sync.WaitGroup
	times := make([]time.Time, len(p.blows))
	for i, b := range p.blows[min(1, len(p.blows)):] {
		blows.Go(func() { times[i+1] = r.strike(b, all[b.rank], nil) })
	}
	if len(p.blows) > 0 { // on the test's goroutine, as a lab requires
		b := p.blows[0]
		times[0] = r.strike(b, all[b.rank], job.Hosts[b.rank])
	}
	blows.Wait()
	deadline := time.Now().Add(hangAfter)
	if times = slices.DeleteFunc(times, time.Time.IsZero); len(times) > 0 {
		r.harmedAt = slices.MinFunc(times, time.Time.Compare)
	}

	// A stopped rank is woken once the rest have ended, and must learn the verdict too.
	for _, stopped := range []bool{false, true} {
		for rank, process := range all {
			if stopped != (p.harmTo(rank) == stop) {
				continue
			}
			process.Signal(syscall.SIGCONT)
			if !process.EndsWithin(max(time.Until(deadline), time.Second)) {
				r.hung = true
				process.Signal(syscall.SIGKILL)
			}
		}
	}
	for _, process := range all {
		r.outcomes = append(r.outcomes, process.Wait())
	}
	if p.kind == linkDown {
		job.Hosts[p.blows[0].rank].LinkUp()
	}
	return r
}

// strike waits for a rank to reach its harm, does that if the rank does not, and
// returns when. It returns the zero time if the rank ends first.
func (r *run) strike(b blow, process *jobtest.Rank, host *netns.Host) time.Time {
	text, ok := process.Said(harmWord)
	if !ok {
		return time.Time{}
	}
	if !b.harm.external() {
		nanos, _ := strconv.ParseInt(text, 10, 64) // the rank printed a number
		return time.Unix(0, nanos)
	}
	time.Sleep(r.delay)
	now := time.Now()
	switch b.harm {
	case kill:
		process.Signal(syscall.SIGKILL)
	case stop:
		process.Signal(syscall.SIGSTOP)
	default:
		host.LinkDown()
	}
	return now
}

func (r *run) String() string {
	var lines []string
	for rank, o := range r.outcomes {
		lines = append(lines, fmt.Sprintf("%d: reported %t, %s, %s %v: %s %v", rank, o.Reported, o.Exit, o.Reason, o.Culprits, o.Text, o.Leftovers))
	}
	return strings.Join(lines, "\n")
}
