package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

func TestEndlessBenchHasAResultAtCtrlC(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := bench(t, nil, "all_reduce -g 3 -b 1M -e 1M -N 0"+outFlags(dir))
	p.await("three rows", func() bool { return len(p.rows()) > 2 })
	p.signal(syscall.SIGINT)
	p.exits(0).matches(`^# Stopped by a signal after \d+ s; the slowest run, at size 1 MiB, took`, `Transports +: shm`, `Out of bounds values : 0 OK`)
	if r := parseBench(t, read(t, dir+"/r.json")); r.Status != "passed" || len(r.Results) < 3 {
		t.Errorf("saved %+v", r)
	}
	if html := read(t, dir+"/r.html"); !strings.Contains(html, "Slowest run") || !strings.Contains(html, "times as long as the fastest") {
		t.Error("the page lacks the slowest run")
	}
	if !strings.Contains(read(t, dir+"/r.prom"), "allsum_bench_slowest_operation_seconds{") {
		t.Error("the gauges lack the slowest run")
	}
}

// On a GPU that shares the host's memory, to find the limit by allocating can freeze the host.
func TestBenchLeavesSomeOfAGPUsMemory(t *testing.T) {
	t.Parallel()
	onDouble(t, gputest.Memory+"=48000000 allsum bench all_gather --backend nccl -g 2 -b 1K -e 16G -f 1024 -n 1 -w 0 --json").exits(0).
		matches(`"max_bytes":(39\d{5}|4000000),`) // half of it, for two ranks with three buffers each
}

func TestCheckRefusesMoreMemoryThanItsRanksHaveTogether(t *testing.T) {
	t.Parallel()
	elements := procinfo.Memory() / 64 / 2 // enough for two ranks
	p := check(t, nil, fmt.Sprint("--nproc-per-node 3 --backend cpu --tensor-elements ", elements))
	p.exits(64, "--tensor-elements", "3 ranks would need", "give at most")
}
