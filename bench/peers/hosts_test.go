package main

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule/costmodel"
	"github.com/allsum-go/allsum/internal/coll"
)

var (
	mbit  = flag.Int("mbit", 0, "compare on 16 hosts, whose links have this `rate`")
	delay = flag.Int("delay", 1, "the `milliseconds` from one of those hosts to another")
)

const (
	hostTurns     = 3
	hostBatchTime = 100 * time.Millisecond // long beside the 10 ms for which a shaped link may burst
	// Of a frame of 1,514 bytes, 1,448 are data.
	payloadShare = 1448.0 / 1514
)

// TestOnHosts compares allsum with tuned Open MPI and MPICH, and with the model, on 16 hosts with delay
// between them. It is a test because package netns needs one. As root, with vde-wirefilter and ping:
//
//	go test ./bench/peers -run OnHosts -v -mbit 40 [-delay 1] [-only REGEXP] [-sizes LIST]
func TestOnHosts(t *testing.T) {
	if *mbit == 0 {
		t.Skip("-mbit asks for this benchmark")
	}
	l := newLab(t, *delay)
	fmt.Printf("A ping every 10 ms: %s. Every 0.7 ms: %s.\n", l.ping(0.01), l.ping(0.0007))
	fmt.Printf("Without a limit, each link carries %.0f Mbit/s in an all-to-all.\n", l.capacity())
	l.shape(*mbit)

	table := "| Collective | Bytes | allsum, ms | Model | Best peer | Times faster | That peer |\n|---|--:|--:|--:|--:|--:|---|\n"
	for _, kind := range []coll.Kind{coll.AllReduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll} {
		if regexp.MustCompile(*only).MatchString(kind.String()) {
			table += l.compare(kind)
		}
	}
	fmt.Print(table)
}

func (l *lab) startOnHosts(op string, who entrant) *job {
	j, err := l.start(benchCase{op: op, ranks: labHosts}, who.contender)
	l.must(err)
	return j
}

// must ends the test on an error.
func (l *lab) must(err error) {
	if err != nil {
		l.t.Helper()
		l.t.Fatal(err)
	}
}

// seconds returns the time of one call in a batch.
func (l *lab) seconds(j *job, size, calls int) float64 {
	took, err := j.batch(size, calls)
	l.must(err)
	return took.Seconds() / float64(calls)
}

// capacity returns the Mbit/s of each link when only the machine's cores limit them.
func (l *lab) capacity() float64 {
	const size = 4 << 20
	j := l.startOnHosts("alltoall", l.entrants("alltoall")[0])
	defer func() { l.must(j.close()) }()
	return size * 8 * (labHosts - 1) / labHosts / payloadShare / l.seconds(j, size, 4) / 1e6
}

// compare returns the table's rows for one collective.
func (l *lab) compare(kind coll.Kind) (rows string) {
	entrants := l.entrants(kind.String())
	var jobs []*job
	for _, who := range entrants {
		j := l.startOnHosts(kind.String(), who)
		defer func() { l.must(j.close()) }()
		jobs = append(jobs, j)
	}
	network := costmodel.Network{Latency: float64(*delay) * 1e-3, Gbit: float64(*mbit) / 1000 * payloadShare}
	for _, size := range usualSizes[:5] { // at a rate that the cores can carry, 64 MiB would take too long
		if isUnwanted(size) {
			continue
		}
		times := l.takeTurns(entrants, jobs, size)
		for i, who := range entrants {
			if size <= who.upTo {
				l.t.Logf("%v of %d bytes, %s: %.2f ms", kind, size, who.name, times[i]*1e3)
			}
		}
		best := 1 + slices.Index(times[1:], slices.Min(times[1:]))
		model := costmodel.Case{Kind: kind, Ranks: labHosts, PerHost: 1, Bytes: size}.Schedule().Time(network)
		rows += fmt.Sprintf("| %v | %d | %s | %s | %s | %.2f | %s |\n",
			kind, size, digits(times[0]*1e3), digits(model*1e3), digits(times[best]*1e3), times[best]/times[0], entrants[best].name)
	}
	return rows
}

// takeTurns returns the median seconds of each job's call. A peer that
// takes twice as long as another gets no further turn, which saves minutes.
func (l *lab) takeTurns(entrants []entrant, jobs []*job, size int) []float64 {
	times := slices.Repeat([]float64{math.Inf(1)}, len(jobs))
	samples := make([][]float64, len(jobs))
	for i, j := range jobs {
		if size <= entrants[i].upTo {
			times[i] = l.seconds(j, size, 1) // which touches the buffers, and makes the connections
			if size <= short {
				times[i] = l.seconds(j, size, 2)
			}
		}
	}
	for turn := range hostTurns {
		for i, j := range jobs {
			if size > entrants[i].upTo || turn > 0 && i > 0 && times[i] > 2*slices.Min(times[1:]) {
				continue
			}
			calls := min(int(hostBatchTime.Seconds()/times[i])+1, 200)
			samples[i] = append(samples[i], l.seconds(j, size, calls))
			times[i] = median(samples[i])
		}
	}
	for i, j := range jobs {
		if size <= entrants[i].upTo {
			l.must(j.verify(size))
		}
	}
	return times
}
