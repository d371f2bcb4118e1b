//go:build linux

// Command scale measures what joining and a verdict cost as a job grows:
//
//	go run ./bench/scale [-ranks 200,500,1000,2048] [-processes 8] [-rounds 3]
//
// The ranks are goroutines that call allsum.Join, with a token, spread over a few
// processes. All that they say to the store and to each other goes over real
// sockets, on loopback; the barrier that ends Join uses shared memory. The store
// has this process to itself. The job then idles, and at last one rank aborts.
// Each figure is the median of the rounds.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/store"
)

func main() {
	sizes := flag.String("ranks", "200,500,1000,2048", "sizes of the jobs")
	processes := flag.Int("processes", 8, "processes among which the ranks are divided; each rank takes some 25 descriptors")
	rounds := flag.Int("rounds", 3, "jobs of each size")
	flag.Parse()
	var err error
	if os.Getenv(workerVariable) != "" {
		err = work()
	} else {
		err = sweep(strings.Split(*sizes, ","), *processes, *rounds)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

// A figure is one measurement of a job.
type figure struct {
	name  string
	value float64
}

func sweep(sizes []string, processes, rounds int) error {
	rows := []string{"ranks"}
	for _, text := range sizes {
		size, err := strconv.Atoi(text)
		if err != nil || size < 2 || processes < 1 || rounds < 1 {
			return fmt.Errorf("cannot run %d rounds of %q ranks in %d processes", rounds, text, processes)
		}
		jobs := make([][]figure, rounds)
		for i := range jobs {
			if jobs[i], err = measure(size, min(processes, size)); err != nil {
				return err
			}
		}
		rows[0] += "\t" + text
		for i, f := range jobs[0] {
			if len(rows) == i+1 {
				rows = append(rows, f.name)
			}
			var values []float64
			for _, job := range jobs {
				values = append(values, job[i].value)
			}
			slices.Sort(values)
			rows[i+1] += fmt.Sprintf("\t%.2f", values[rounds/2])
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	return table.Flush()
}

// jobTimeout bounds one job.
const jobTimeout = 2 * time.Minute

// workers are the processes of one job. After an error, which stays in err, they
// carry out no more steps.
type workers struct {
	requests  []*wire.Writer[request]
	responses []*wire.Reader[response]
	err       error
}

// step sends a request to all processes, and adds up their responses.
func (w *workers) step(req request) (total response, took time.Duration) {
	began := time.Now()
	for i := 0; i < len(w.requests) && w.err == nil; i++ {
		req.Process = i
		w.err = w.requests[i].Write(req)
	}
	for i := 0; i < len(w.responses) && w.err == nil; i++ {
		var r response
		r, w.err = w.responses[i].Read()
		if w.err == nil && i > 0 && r.Verdict != total.Verdict {
			w.err = fmt.Errorf("verdicts differ: %q and %q", r.Verdict, total.Verdict)
		}
		total = response{total.Sockets + r.Sockets, total.Bytes + r.Bytes, max(total.Busiest, r.Busiest), r.Verdict}
	}
	return total, time.Since(began)
}

func measure(size, processes int) ([]figure, error) {
	ctx, cancel := context.WithTimeout(context.Background(), jobTimeout)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var w workers
	for range processes {
		cmd := exec.CommandContext(ctx, self)
		cmd.Env = append(os.Environ(), workerVariable+"=1")
		cmd.Stderr = os.Stderr
		in, _ := cmd.StdinPipe() // if these fail, so does Start
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		defer func() { cancel(); _ = cmd.Wait() }() // it was killed
		w.requests = append(w.requests, wire.NewWriter[request](in))
		w.responses = append(w.responses, wire.NewReader[response](out, maxMessage))
	}
	ln, err := listen()
	if err != nil {
		return nil, err
	}
	defer store.Serve(ln).Close()

	w.step(request{Step: count})
	debug.FreeOSMemory()
	cpuBefore := cpuTime()
	peakMemory := watchMemory()
	_, joining := w.step(request{Step: join, Size: size, Processes: processes, Addr: ln.Addr().String()})
	cpu := cpuTime() - cpuBefore
	peak := peakMemory()
	joined, _ := w.step(request{Step: count})
	const idle = 10 * time.Second
	time.Sleep(idle)
	idled, _ := w.step(request{Step: count})
	_, judging := w.step(request{Step: abort})
	judged, _ := w.step(request{Step: count})
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%d ranks were not done within %v", size, jobTimeout)
	}
	each := func(n int) float64 { return float64(n) / float64(size) }
	return []figure{
		{"join, s", joining.Seconds()},
		{"verdict, s", judging.Seconds()},
		{"store: CPU time, ms", cpu.Seconds() * 1000},
		{"store: peak memory, MiB", float64(peak) / (1 << 20)},
		{"store: traffic, MiB", float64(ln.bytes.Load()) / (1 << 20)},
		{"each rank: traffic with the store, KiB", each(int(ln.bytes.Load())) / 1024},
		{"each rank: control links", each(joined.Sockets)},
		{"each rank: sent until joined, KiB", each(joined.Bytes) / 1024},
		{"each rank: sent when idle, B/s", each(idled.Bytes-joined.Bytes) / idle.Seconds()},
		{"each rank: sent for the verdict, KiB", each(judged.Bytes-idled.Bytes) / 1024},
		{"busiest link: sent in all, KiB", float64(judged.Busiest) / 1024},
	}, w.err
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// watchMemory returns a function that tells by how much heap and stacks have grown at most.
func watchMemory() func() uint64 {
	inUse := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.HeapInuse + m.StackInuse
	}
	before := inUse()
	result := make(chan uint64)
	go func() {
		peak := before
		for {
			select {
			case result <- peak - before:
				return
			case <-time.After(20 * time.Millisecond):
				peak = max(peak, inUse())
			}
		}
	}()
	return func() uint64 { return <-result }
}
