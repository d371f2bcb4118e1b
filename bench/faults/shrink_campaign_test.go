package faults

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

var shrinkRuns = flag.Int("shrink-runs", 6, "runs of the campaign on Shrink")

// cut drops the packets between a rank's host and all others.
const cut faultKind = "cut"

// A shrinkFault is one of the faults of a shrinkRun.
type shrinkFault struct {
	kind   faultKind // kill, stop or cut
	rank   int
	after  string        // the line of that rank which sets it off
	delay  time.Duration // from that line
	length time.Duration // of a stop or a cut; 0 for as long as other ranks run
}

// A shrinkRun is a job that shrinks after each failure, with its faults and its results.
type shrinkRun struct {
	seed      uint64
	placement []int // each rank's host
	transport string
	lateness  time.Duration // of the last rank's calls of Shrink, which so last long enough to be hit
	faults    []shrinkFault // of different ranks

	injectedAt []time.Time
	outcomes   []jobtest.Outcome
	records    [][]shrinktest.Record // by rank
	hung       bool
}

func newShrinkRun(seed uint64) *shrinkRun {
	random := rand.New(rand.NewPCG(seed, 0))
	r := &shrinkRun{seed: seed, transport: pick(random, "auto", "auto", "tcp"), lateness: pick(random, 0, 200*time.Millisecond)}
	size, hosts := 3+random.IntN(6), 1+random.IntN(networkHosts)
	for _, place := range random.Perm(size) {
		r.placement = append(r.placement, place%hosts)
	}
	kinds := []faultKind{kill, kill, stop}
	if hosts > 1 {
		kinds = append(kinds, cut, cut)
	}
	for _, rank := range random.Perm(size)[:min(1+random.IntN(3), size-1)] {
		f := shrinkFault{kind: pick(random, kinds...), rank: rank, delay: time.Duration(random.IntN(10_000)) * time.Microsecond}
		f.after = pick(random, shrinktest.Shrinking, shrinktest.Shrinking, shrinktest.Running)
		if f.kind != kill && random.IntN(3) == 0 {
			f.length = time.Duration((0.5 + 2*random.Float64()) * float64(*silence)).Round(time.Millisecond)
		}
		if f.kind == cut { // a second cut would end the first
			kinds = kinds[:3]
		}
		r.faults = append(r.faults, f)
	}
	return r
}

func TestShrinkCampaign(t *testing.T) {
	netns.New(t, 1) // or skip
	seeds := make(chan uint64, *shrinkRuns)
	for i := range uint64(*shrinkRuns) {
		seeds <- *firstSeed + i
	}
	close(seeds)
	var mu sync.Mutex
	counts := map[string]int{}
	var workers sync.WaitGroup
	for range min(*busy, *shrinkRuns) {
		workers.Go(func() {
			t.Run("network", func(t *testing.T) {
				network := netns.New(t, networkHosts)
				for seed := range seeds {
					r := newShrinkRun(seed)
					r.execute(t, network)
					if violations := r.violations(); len(violations) > 0 {
						t.Errorf("%q\n%v", violations, r)
					}
					mu.Lock()
					r.count(counts)
					mu.Unlock()
				}
			})
		})
	}
	workers.Wait()
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%5d %s", counts[what], what)
	}
}

func (r *shrinkRun) execute(t *testing.T, network *netns.Network) {
	job := &jobtest.Job{Program: "shrink", Size: len(r.placement)}
	job.Env = []string{jobtest.CheckLeaks, fmt.Sprint("ALLSUM_SILENCE=", *silence), "ALLSUM_TRANSPORT=" + r.transport}
	for _, host := range r.placement {
		job.Hosts = append(job.Hosts, network.Hosts[host])
	}
	var all []*jobtest.Rank
	for rank := range job.Size - 1 {
		all = append(all, job.StartPaused(t, rank))
	}
	all = append(all, job.StartPaused(t, job.Size-1, fmt.Sprint(shrinktest.Delay, "=", r.lateness)))
	jobtest.ResumeAll(all...)
	for _, process := range all {
		process.Await(shrinktest.Running)
	}
	for i, f := range r.faults {
		if i > 0 {
			awaitLine(all[f.rank], f.after)
		}
		r.inject(f, all[f.rank], network)
	}
	for _, process := range all {
		process.Signal(shrinktest.Finish)
	}
	r.collect(all)
	network.Hosts[0].DropFor(time.Millisecond, network.Hosts[1]) // in place of any cut
}

// awaitLine waits for a line, but not for ever: the faults so far may have done the job no harm.
func awaitLine(process *jobtest.Rank, line string) {
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		process.TryAwait(line)
	}()
	select {
	case <-printed:
	case <-time.After(3 * *silence):
	}
}

func (r *shrinkRun) inject(f shrinkFault, process *jobtest.Rank, network *netns.Network) {
	time.Sleep(f.delay)
	switch f.kind {
	case kill:
		process.Signal(syscall.SIGKILL)
	case stop:
		process.Signal(syscall.SIGSTOP)
		if f.length > 0 {
			time.AfterFunc(f.length, func() { process.Signal(syscall.SIGCONT) })
		}
	case cut:
		host := r.placement[f.rank]
		others := slices.Delete(slices.Clone(network.Hosts), host, host+1)
		network.Hosts[host].DropFor(cmp.Or(f.length, time.Hour), others...)
	}
	r.injectedAt = append(r.injectedAt, time.Now())
}

// collect waits for all ranks. Those that are still stopped are continued once the rest have ended.
func (r *shrinkRun) collect(all []*jobtest.Rank) {
	deadline := time.Now().Add(hangAfter)
	for rank, process := range all {
		if !r.has(stop, rank) && !process.EndsWithin(max(time.Until(deadline), time.Second)) {
			r.hung = true
		}
	}
	for _, process := range all {
		process.Signal(syscall.SIGCONT)
	}
	deadline = time.Now().Add(hangAfter)
	for _, process := range all {
		if !process.EndsWithin(max(time.Until(deadline), time.Second)) {
			r.hung = true
			process.Signal(syscall.SIGKILL)
		}
		r.outcomes = append(r.outcomes, process.Wait())
		r.records = append(r.records, shrinktest.Records(process))
	}
}

// has reports whether a kind of fault is planned for a rank.
func (r *shrinkRun) has(kind faultKind, rank int) bool {
	return slices.ContainsFunc(r.faults, func(f shrinkFault) bool { return f.kind == kind && f.rank == rank })
}

func (r *shrinkRun) String() string {
	lines := []string{fmt.Sprintf("seed %d: hosts %v, %s, late by %v", r.seed, r.placement, r.transport, r.lateness)}
	for _, f := range r.faults {
		lines = append(lines, fmt.Sprintf("%s of rank %d for %v, %v after %q", f.kind, f.rank, f.length, f.delay, f.after))
	}
	for rank, o := range r.outcomes {
		var groups [][]int
		for _, record := range r.records[rank] {
			groups = append(groups, record.New)
		}
		lines = append(lines, fmt.Sprintf("%d: got %v; %s %s %v", rank, groups, o.Exit, o.Text, o.Leaks))
	}
	return strings.Join(lines, "\n")
}
