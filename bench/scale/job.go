//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/store"
)

// patience bounds one job.
const patience = 2 * time.Minute

// A crew is the processes of one job.
type crew struct {
	orders  []*json.Encoder
	reports []*json.Decoder
	err     error
}

// step has all processes carry out an order, and adds up what they report.
func (c *crew) step(o order) (total report, took time.Duration) {
	began := time.Now()
	for i, orders := range c.orders {
		if o.Process = i; c.err == nil {
			c.err = orders.Encode(o)
		}
	}
	for _, reports := range c.reports {
		var r report
		if c.err == nil {
			c.err = reports.Decode(&r)
		}
		if r.Verdict != total.Verdict && total.Verdict != "" && c.err == nil {
			c.err = fmt.Errorf("verdicts differ: %q and %q", r.Verdict, total.Verdict)
		}
		total = report{total.Sockets + r.Sockets, total.Bytes + r.Bytes, max(total.Busiest, r.Busiest), r.Verdict}
	}
	return total, time.Since(began)
}

func measure(size, processes int) ([]figure, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var c crew
	for range processes {
		cmd := exec.CommandContext(ctx, self)
		cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"=1"), os.Stderr
		in, _ := cmd.StdinPipe() // if these fail, so does Start
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		defer func() { cancel(); _ = cmd.Wait() }() // it was killed
		c.orders, c.reports = append(c.orders, json.NewEncoder(in)), append(c.reports, json.NewDecoder(out))
	}
	ln, err := listen()
	if err != nil {
		return nil, err
	}
	defer store.Serve(ln).Close()

	c.step(order{Do: count})
	debug.FreeOSMemory()
	cpu, memory := cpuTime(), watchMemory()
	_, joining := c.step(order{Do: join, Size: size, Processes: processes, Addr: ln.Addr().String()})
	cpu, peak := cpuTime()-cpu, memory()
	joined, _ := c.step(order{Do: count})
	const idle = 10 * time.Second
	time.Sleep(idle)
	idled, _ := c.step(order{Do: count})
	_, judging := c.step(order{Do: abort})
	judged, _ := c.step(order{Do: count})
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%d ranks were not done within %v", size, patience)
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
	}, c.err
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
	before, result := inUse(), make(chan uint64)
	go func() {
		for peak := before; ; peak = max(peak, inUse()) {
			select {
			case result <- peak - before:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() uint64 { return <-result }
}
