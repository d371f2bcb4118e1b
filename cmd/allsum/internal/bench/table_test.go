package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Scripts depend on every character of these lines.
func TestTableIsThatOfNCCLTests(t *testing.T) {
	table := Table{Report: &Report{
		Plan: Plan{
			Program: "all_reduce", Iters: 20, AggIters: 1,
			Sweep: Sweep{Threads: 1, GPUs: 1, MinBytes: 32 << 20, MaxBytes: 32 << 20, StepBytes: 1 << 20, Warmups: 1, Checks: 1, MinBW: -1},
		},
		Setup:  Setup{MaxBytes: 32 << 20, Devices: []Device{{Rank: 1, PID: 4243, Host: "node\x1b", Index: 1, Bus: "0000:43:00", Model: "NVIDIA H100"}}},
		Ending: Ending{Totals: Totals{BusBW: 134.217728}},
	}}
	m := Measure{Micros: 250, Wrong: new(0)}
	m.AlgBW, m.BusBW = find("all_reduce").bandwidths(32<<20, 2, m.Micros)
	plain := Row{32 << 20, 8 << 20, "float", "sum", -1, m, m}
	wide := Row{8, 2, "half", "none", 0, Measure{Micros: 12345.67, AlgBW: 1234.56, BusBW: 123456.7, Wrong: new(1000000)}, Measure{Micros: 12345678}}
	got := strings.Split(table.Head()+table.Row(&plain, time.Time{})+table.Row(&wide, time.Time{})+table.Foot(), "\n")[1:]
	want := []string{
		"# Collective test starting: all_reduce_perf",
		"# nThread 1 nGpus 1 minBytes 33554432 maxBytes 33554432 step: 1048576(bytes) warmup iters: 1 iters: 20 agg iters: 1 validation: 1 graph: 0 unalign: 0",
		"#",
		"# Using devices",
		"#  Rank  1 Group  0 Pid   4243 on      node\ufffd device  1 [0000:43:00] NVIDIA H100",
		"#",
		"#                                                              out-of-place                       in-place          ",
		"#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong ",
		"#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)         ",
		"    33554432       8388608     float     sum      -1   250.00  134.22  134.22       0   250.00  134.22  134.22       0",
		"           8             2      half    none       0  12345.7  1234.6  123457   1e+06  1.2e+07    0.00    0.00    N/A",
		"# Out of bounds values : 0 OK",
		"# Avg bus bandwidth    : 134.218 ",
		"#",
		"# Collective test concluded: all_reduce_perf",
		"#",
		"",
		"",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
