package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// bench starts allsum bench on the CPU, with arguments split at spaces.
func bench(t *testing.T, host *netns.Host, args string, env ...string) *process {
	t.Helper()
	return start(t, host, slices.Concat(env, []string{noGPU, allsum, "bench"}, strings.Fields(args))...)
}

// rows returns the fields of each row of the table.
func (p *process) rows() [][]string {
	var rows [][]string
	for line := range strings.Lines(p.stdout.String()) {
		if fields := strings.Fields(line); len(fields) > 0 && line[0] != '#' {
			rows = append(rows, fields)
		}
	}
	return rows
}

// matches checks that stdout matches each pattern.
func (p *process) matches(patterns ...string) *process {
	p.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(p.stdout.String()) {
			p.t.Errorf("stdout does not match %q", pattern)
		}
	}
	return p
}

type benchMeasure struct {
	Time    float64 `json:"time_us"`
	Alg     float64 `json:"alg_bw"`
	Bus     float64 `json:"bus_bw"`
	Wrong   *int
	P50     float64 `json:"p50_us"`
	P99     float64 `json:"p99_us"`
	Slowest float64 `json:"slowest_us"`
}

type benchResult struct {
	Status, Backend, Error string
	WorldSize              int `json:"world_size"`
	Culprits               []int
	Transports             []string
	Results                []struct {
		Size, Count, Root int
		Redop             string
		Out               benchMeasure `json:"out_of_place"`
		In                benchMeasure `json:"in_place"`
	}
}

func parseBench(t *testing.T, text string) (r benchResult) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatalf("%v in %.300q", err, text)
	}
	return r
}

func TestBenchArithmetic(t *testing.T) {
	t.Parallel()
	// 1000 bytes of floats on 4 ranks: 250 elements, or parts of 60.
	for name, want := range map[string]struct {
		size, count, root int
		redop             string
		alg, bus          float64
	}{
		"all_reduce":     {1000, 250, -1, "max", 1, 1.5},
		"broadcast":      {1000, 250, 3, "none", 1, 1},
		"reduce":         {1000, 250, 3, "max", 1, 1},
		"all_gather":     {960, 60, -1, "none", 1, 0.75},
		"reduce_scatter": {960, 60, -1, "max", 1, 0.75},
		"gather":         {960, 60, 3, "none", 1, 0.75},
		"scatter":        {960, 60, 3, "none", 1, 0.75},
		"alltoall":       {960, 60, -1, "none", 1, 0.75},
		"alltoallv":      {960, 60, -1, "none", 1, 0.75},
		"sendrecv":       {1000, 250, -1, "max", 1, 1},
		"hypercube":      {960, 60, -1, "", 0.75, 1},
	} {
		r := parseBench(t, bench(t, nil, name+" -g 4 -b 10 -e 1000 -f 10 -n 3 -m 2 -u 1 -o max -r 3 --json").exits(0).stdout.String())
		if r.Status != "passed" || r.Backend != "cpu" || r.WorldSize != 4 || len(r.Results) != 3 {
			t.Fatalf("%s: %+v", name, r)
		}
		row := r.Results[2]
		if row.Size != want.size || row.Count != want.count || row.Root != want.root || row.Redop != want.redop {
			t.Errorf("%s: %+v, want %+v", name, row, want)
		}
		near := func(a, b float64) bool { return math.Abs(a/b-1) < 1e-9 }
		m := row.Out
		if !near(m.Alg, want.alg*float64(row.Size)/m.Time/1e3) || !near(m.Bus, want.bus*m.Alg) || m.P50 <= 0 || m.P99 < m.P50 || m.Slowest < m.Time {
			t.Errorf("%s: %+v", name, m)
		}
		noInPlace := strings.HasPrefix(name, "alltoall") || name == "sendrecv"
		if m.Wrong == nil || (row.In.Wrong == nil) != noInPlace {
			t.Errorf("%s: checked out of place: %v, in place: %v", name, m.Wrong != nil, row.In.Wrong != nil)
		}
	}
}

func TestBenchSweepsInOrder(t *testing.T) {
	t.Parallel()
	rows := bench(t, nil, "reduce -g 3 -b 1K -e 2K -i 1K -n 1 -z 1 -d all -o all -r -1 --buffers array").exits(0).rows()
	if len(rows) != 10*5*3*2 {
		t.Fatalf("%d rows", len(rows))
	}
	for i, want := range map[int]string{
		0: "1024 1024 int8 sum 0", 1: "2048 2048 int8 sum 0", 2: "1024 1024 int8 sum 1", 6: "1024 1024 int8 prod 0", 299: "2048 1024 bfloat16 avg 2",
	} {
		if got := strings.Join(rows[i][:5], " "); got != want || len(rows[i]) != 13 {
			t.Errorf("row %d is %q, want %s and 13 fields", i, rows[i], want)
		}
	}
}

func TestBenchUnderTheNameOfNCCLTests(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	link, copied := filepath.Join(dir, "all_gather_perf"), filepath.Join(dir, "sendrecv_perf_mpi")
	if err := os.Symlink(allsum, link); err != nil {
		t.Fatal(err)
	}
	start(t, nil, "cp", allsum, copied).exits(0)
	flags := strings.Fields("-b8 --maxbytes=1KB -f 0x80 --agg_iters 2 -c 0 -G 0")
	for ranks, args := range map[int][]string{
		1: {link}, 2: {copied, "-g", "2"}, 4: {link, "-t", "2", "-g", "2"}, 3: {allsum, "run", "--nproc-per-node", "3", link, "-g", "1"},
	} {
		p := start(t, nil, slices.Concat([]string{noGPU}, args, flags)...).exits(0)
		p.matches(`^# Collective test concluded: (all_gather|sendrecv)_perf$`, `^# Out of bounds values : 0 OK$`, `step: 128\(factor\).* agg iters: 2 `, `N/A$`)
		if got := strings.Count(p.stdout.String(), "#  Rank "); got != ranks || len(p.rows()) != 2 {
			t.Errorf("%q: %d ranks and %d rows", args, got, len(p.rows()))
		}
	}
	start(t, nil, allsum, "run", "--nproc-per-node", "2", link, "-g", "8").exits(64, `(-g) "8"`, "one rank of 2")
}

func TestBenchFilesAndColumns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	old := write(t, dir+"/nccl.json", "old")
	p := bench(t, nil, fmt.Sprintf("all_reduce -g 2 -b 8 -e 8 -n 5 -z 3 -I 1 -K 2 -S 1 --percentiles -J %s --out %s/r.json --out %[2]s/r.csv", old, dir),
		"SECRET=hunter2").exits(0)
	if row := p.rows()[0]; len(row) != 13+2*(4+3)+2 {
		t.Errorf("the row is %q", row)
	}
	if read(t, old) != "old" {
		t.Error("-J overwrote a file")
	}
	text := read(t, old+".0")
	for _, want := range []string{`"version":3,`, `"root":" +-1"`, `"nwrong":0`, `"times_us":\[[^,]+,[^,]+,[^,]+\]`, `"okay":"true"`, `"okay":"unchecked"`, `"errors":\[""\]`} {
		if !regexp.MustCompile(want).MatchString(text) || strings.Contains(text, "hunter2") {
			t.Errorf("%s does not match %s, or has the environment", text, want)
		}
	}
	if r := parseBench(t, read(t, dir+"/r.json")); len(r.Results) != 1 || strings.Count(read(t, dir+"/r.csv"), "\nall_reduce,2,8,2,float,sum,-1,") != 2 {
		t.Errorf("saved %+v and %s", r, read(t, dir+"/r.csv"))
	}
}

func TestBenchVariables(t *testing.T) {
	t.Parallel()
	p := bench(t, nil, "gather -g 5 -b 960 -e 960 -r all", "NCCL_TESTS_SPLIT=MOD 2", "NCCL_TESTS_MIN_BW=0").exits(0)
	p.matches(`Rank  3 Group  1 `, `^ +960 +80 +float +none +1 `, `^# Avg bus bandwidth .* OK$`)
	if len(p.rows()) != 2 {
		t.Errorf("%d rows, for groups of 3 and 2", len(p.rows()))
	}
	bench(t, nil, "all_reduce -g 2 -b 8 -e 8", "NCCL_TESTS_MIN_BW=1e6").exits(1).matches(`^# Avg bus bandwidth .* FAILED$`)
	bench(t, nil, "hypercube -g 3 -b 1K -e 1K --json").exits(0).matches(`"status":"skipped"`)
	bench(t, nil, "hypercube -g 3 -b 1K -e 1K --json", "NCCL_TESTS_MIN_BW=1").exits(1).matches(`"status":"failed"`)
}

func TestBenchRefuses(t *testing.T) {
	t.Parallel()
	for args, phrase := range map[string]string{
		"":                                      "name a collective",
		"allsum":                                `"allsum" is none of`,
		"reduce -G 2 -z 1":                      `--cudagraph (-G) "2"`,
		"reduce -R 2":                           `(-R) "2"`,
		"reduce -R 1 --buffers slice":           "registered buffers need NCCL",
		"reduce -C 1":                           `(-C) "1"`,
		"reduce -d f8e4m3 --backend cpu":        "the fp8 types need NCCL",
		"reduce -o mulsum":                      `(-o) "mulsum"`,
		"reduce -b 8B":                          `(-b) "8B"`,
		"reduce -e 1M":                          "is above the last",
		"reduce -b 8 -i 0":                      "never end",
		"reduce -n 0":                           `(-n) "0"`,
		"reduce -n 3 -K 3":                      `(-K) "3"`,
		"reduce -J r.txt":                       `(-J) "r.txt"`,
		"reduce --out /nowhere/r.csv":           "cannot write it",
		"reduce -g 2 --nproc-per-node 2":        "does not go with",
		"reduce --backend nccl --buffers slice": "never travel",
	} {
		bench(t, nil, args).exits(64, phrase).prints()
	}
	bench(t, nil, "reduce", "NCCL_TESTS_SPLIT=MOD 0").exits(64, `NCCL_TESTS_SPLIT="MOD 0"`)
	bench(t, nil, "reduce -g 2 -r 2").exits(64, "no root 2 in a group of 2").prints()
	bench(t, nil, "reduce -g 2 -b 100000G -e 100000G").exits(1, "there is memory for sizes up to").prints()
	bench(t, nil, "reduce -g 2 --backend nccl --json").exits(2, "no usable GPU on ranks 0,1").matches(`"status":"failed"`)
}

func TestBenchRanksByHandMustAgree(t *testing.T) {
	t.Parallel()
	place := "all_reduce -b 8 -e 8 " + freeMaster(t)
	first, second := bench(t, nil, place+" --rank 0 -n 5"), bench(t, nil, place+" --rank 1 -n 6")
	first.exits(1, "rank 0 and rank 1 were given different flags")
	second.exits(1)
	first, second = bench(t, nil, place+" --rank 0 --json"), bench(t, nil, place+" --rank 1")
	second.exits(0).prints()
	first.exits(0).matches(`"status":"passed".*"p99_us"`)
}

func TestBenchThatBreaksOff(t *testing.T) {
	t.Parallel()
	sweep := func(out string) (p *process, lastPID int) {
		p = bench(t, nil, "all_reduce -g 3 -b 1M -e 1M -n 100 -N 0 --out "+out)
		p.await("a row", func() bool { return len(p.rows()) > 0 })
		lastPID, _ = strconv.Atoi(regexp.MustCompile(`Rank  2 Group  0 Pid +(\d+)`).FindStringSubmatch(p.stdout.String())[1])
		return p, lastPID
	}
	out := t.TempDir() + "/r.json"
	p, pid := sweep(out)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	p.exits(1, "rank 2")
	if r := parseBench(t, read(t, out)); r.Status != "failed" || !slices.Equal(r.Culprits, []int{2}) || len(r.Results) == 0 {
		t.Errorf("saved %s, culprits %v, %d results", r.Status, r.Culprits, len(r.Results))
	}
	if strings.Contains(p.stdout.String(), "OK") {
		t.Error("the table says OK")
	}
	p = bench(t, nil, "all_reduce -g 3 -b 1M -e 1M -n 100 -N 1000000")
	p.await("a row", func() bool { return len(p.rows()) > 0 })
	p.signal(syscall.SIGINT)
	p.exits(1, "SIGINT")
}

func TestBenchOverSSH(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := bench(t, c.login, "all_reduce --hosts b,c -g 2 --bind-to core --backend cpu -b 1K -e 1K --json", c.ssh).exits(0)
	if r := parseBench(t, p.stdout.String()); r.WorldSize != 4 || !slices.Equal(r.Transports, []string{"shm", "tcp"}) {
		t.Errorf("%+v", r)
	}
}

func TestBenchUnderTorchrun(t *testing.T) {
	t.Parallel()
	torchrun := need.Peer(t, "torch", "torchrun")
	p := start(t, netns.New(t, 1).Hosts[0], noGPU, torchrun, "--standalone", "--nproc-per-node=2", "--no-python", allsum, "bench", "alltoall", "-b1K", "-e1K", "-g1")
	p.exits(0).matches(`started by torchrun`, `Rank  1 `, `^# Out of bounds values : 0 OK$`)
}

func TestBenchGivesTheShareOfTheRatedSpeed(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	var ranks []*process
	for rank, h := range hosts {
		equip(t, h, hosttest.Tree{}.Put("sys/class/net/eth0", "speed", []string{"8000", "800"}[rank], "device/vendor", "0x8086"))
		h.Shape(fullRate)
		ranks = append(ranks, bench(t, h, fmt.Sprintf("all_reduce -b 256K -e 256K -n 1 --rank %d --master-addr %s", rank, hosts[0].IP)))
	}
	ranks[1].exits(0)
	ranks[0].exits(0).matches(`^# Rated speed +: the peak is \d+% of the 0.10* GB/s .* check --links`)
}
