package e2e

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// local is the transport between ranks on this machine.
func local() string {
	if runtime.GOOS == "linux" {
		return "shm"
	}
	return "tcp"
}

func TestCheckWithNoFlags(t *testing.T) {
	t.Parallel()
	p := check(t, nil, "").exits(0).shows("on one host only", fmt.Sprintf("1 host, %d ranks", min(max(runtime.NumCPU(), 2), 8)),
		"no launcher's variables are set", "0 wrong elements", "skip gpu no GPU on any host", "Not tested: the network between hosts, GPUs")
	if !strings.HasPrefix(p.stdout.String(), "PASS") || strings.Contains(p.stderr.String(), "begins") {
		t.Error("want the verdict first, and no log of steps")
	}
}

func TestCheckFindsItsRankAndJob(t *testing.T) {
	t.Parallel()
	const flags = "--json" + quick
	outer := []string{"RANK=5", "WORLD_SIZE=9", "LOCAL_WORLD_SIZE=9"} // of a surrounding job
	t.Run("--rank, before all else", func(t *testing.T) {
		t.Parallel()
		flags := flags + " --nproc-per-node 5 --master-addr " + jobtest.FreeAddr(t)
		second := check(t, nil, flags+" --rank 1", outer...)
		check(t, nil, flags+" --rank 0", outer...).exits(0, "--nproc-per-node has no effect").checkReport().passes("--rank", localLayout(t, 2))
		second.exits(0, "PASS", "rank 0 has the report").prints()
	})
	t.Run("run's flags, before variables", func(t *testing.T) {
		t.Parallel()
		check(t, nil, flags+" --nproc 3", outer...).exits(0).checkReport().passes("for --nproc-per-node", localLayout(t, 3)).used(local())
	})
	t.Run("variables", func(t *testing.T) {
		t.Parallel()
		master := "MASTER_ADDR=tcp://" + jobtest.FreeAddr(t)
		second := check(t, nil, flags, master, "RANK=1", "WORLD_SIZE=2")
		check(t, nil, flags, master, "RANK=0", "WORLD_SIZE=2").exits(0).checkReport().passes("RANK and WORLD_SIZE", localLayout(t, 2))
		second.exits(0).prints()
	})
	t.Run("allsum run", func(t *testing.T) {
		t.Parallel()
		run(t, nil, "--nproc 3", allsum+" check "+flags, noGPU).exits(0).checkReport().passes("allsum run", localLayout(t, 3))
	})
	t.Run("allsum run, and a master of its own", func(t *testing.T) {
		t.Parallel()
		script := allsum + " check " + flags + " --master-addr " + jobtest.FreeAddr(t)
		run(t, nil, "--nproc 2", script, noGPU).exits(0).checkReport().passes("allsum run", localLayout(t, 2))
	})
	t.Run("Kubeflow's variables", func(t *testing.T) {
		t.Parallel()
		check(t, nil, flags, "PET_NPROC_PER_NODE=3").exits(0).checkReport().passes("for PET_NPROC_PER_NODE", localLayout(t, 3))
	})
}

func TestCheckAcrossNodes(t *testing.T) {
	t.Parallel()
	for name, meet := range map[string]string{
		"static": "--master_addr a --master_port 4000 --node_rank %d",
		"c10d":   "--rdzv_backend c10d --rdzv_endpoint a --rdzv_id 7 --local_addr a --node_rank %d",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts, dir := netns.New(t, 2).Hosts, t.TempDir()
			flags := "--json --nnodes 2 --interface eth --require-hosts 2 --require-transport shm,tcp " + meet
			// Only the first node needs to be able to write the file.
			second := check(t, hosts[1], fmt.Sprintf(flags, 1)+" --nproc 1 --out /absent/r.json")
			first := check(t, hosts[0], fmt.Sprintf(flags, 0)+" --nproc 2 --out "+dir+"/r.json")
			first.exits(0).checkReport().passes("--nnodes", "a[0 1] b[2]").used("shm", "tcp")
			second.exits(0, "PASS", "across 2 hosts").prints()
			parseCheckReport(t, read(t, dir+"/r.json")).passes("--nnodes", "a[0 1] b[2]")
			first.leftNothing(hosts[0])
			second.leftNothing(hosts[1])
		})
	}
}

func TestCheckTakesEveryFlagInBothSpellings(t *testing.T) {
	t.Parallel()
	flags := regexp.MustCompile(`(?m)^ +(?:-\w, )?--([a-z]+-[a-z-]+) `).FindAllStringSubmatch(check(t, nil, "--help").exits(0).stdout.String(), -1)
	if len(flags) < 15 {
		t.Fatalf("the help has only %q", flags)
	}
	for _, flag := range flags {
		check(t, nil, "--"+strings.ReplaceAll(flag[1], "-", "_")+" x --help").exits(0)
	}
	const all = "--json --strict --backend=gloo --nccl-lib none --timeout-seconds 170.5 --tensor-elements=77 --require-world-size 3 " +
		"--require-hosts 1 --require-transport tcp --standalone --nproc-per-node 3 --bind-to none --rdzv-conf timeout=170"
	for _, flags := range []string{all, regexp.MustCompile(`\b-\b`).ReplaceAllString(all, "_")} {
		v := check(t, nil, flags, "ALLSUM_TRANSPORT=tcp").exits(0).checkReport().passes("--standalone", localLayout(t, 3))
		v.used("tcp")
		if v.TensorElements != 77 || v.Backend != "cpu" || v.WorldSize != 3 {
			t.Errorf("got %+v", v.Report)
		}
	}
}

// refusals are bad command lines, with any variables first, and what the error quotes of each.
var refusals = map[string]string{
	"--tensor-elements 0":                     `--tensor-elements "0"`,
	"--tensor_elements 1e6":                   `--tensor-elements "1e6"`,
	"--tensor-elements 1000000000000":         `--tensor-elements "1000000000000"`,
	"--timeout-seconds 0":                     `--timeout-seconds "0"`,
	"--timeout-seconds NaN":                   `--timeout-seconds "NaN"`,
	"--backend mpi":                           `--backend "mpi"`,
	"--backend cpu --require-gpus 1":          `--require-gpus "1"`,
	"--require-hosts -1":                      `--require-hosts "-1"`,
	"--require-world-size two":                `--require-world-size "two"`,
	"--require-transport tcp,ib":              `--require-transport "tcp,ib"`,
	"--out r.txt":                             `--out "r.txt"`,
	"--out /absent/r.json":                    `--out "/absent/r.json"`,
	"--rank 0 --out /absent/r.json":           `--out "/absent/r.json"`,
	"--rank 2":                                `--rank "2"`,
	"--rank 0 --world-size 0":                 `--world-size "0"`,
	"--world-size 4":                          `--world-size "4"`,
	"--rank 1 --master-port 70000":            `--master-port "70000"`,
	"--rank 1 --master-addr a/b":              `--master-addr "a/b"`,
	"--interface absent0":                     `"absent0"`,
	"--rank 1 --interface absent0":            `"absent0"`,
	"--nproc-per-node 0":                      `--nproc-per-node "0"`,
	"--nnodes 1:4":                            `--nnodes "1:4"`,
	"--nnodes 2 --node-rank 2":                `--node-rank "2"`,
	"--hosts b[1-":                            `--hosts "b[1-"`,
	"--hostfile /absent":                      `--hostfile "/absent"`,
	"--tensor 5":                              `--tensor`,
	"now":                                     `"now"`,
	"RANK=1":                                  `RANK=1`,
	"RANK=4 WORLD_SIZE=4":                     `RANK=4`,
	"RANK=1 WORLD_SIZE=2 MASTER_PORT=70000":   `MASTER_PORT=70000`,
	"PET_NNODES=many":                         `PET_NNODES="many"`,
	"ALLSUM_TRANSPORT=udp":                    `ALLSUM_TRANSPORT="udp"`,
	"ALLSUM_SILENCE=long --nproc-per-node 2":  `ALLSUM_SILENCE="long"`,
	"ALLSUM_INTERFACE=absent0 --standalone":   `"absent0"`,
	"ALLSUM_TRANSPORT=udp --rank 1 --verbose": `ALLSUM_TRANSPORT="udp"`,
}

func refuseAll(t *testing.T, host *netns.Host) {
	t.Helper()
	for line, quoted := range refusals {
		words := strings.Fields(line + " --json")
		n := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
		check(t, host, strings.Join(words[n:], " "), words[:n]...).exits(64, quoted).prints()
	}
}

func TestCheckRefusesBadSettings(t *testing.T) {
	t.Parallel()
	refuseAll(t, nil)
}

func TestCheckRefusesBeforeItUsesTheNetwork(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	h.Run("nft", "add table inet t; add chain inet t out { type filter hook output priority 0; }; add rule inet t out meta l4proto { tcp, udp } counter")
	silent := func() bool { return strings.Contains(h.Run("nft", "list ruleset"), "packets 0 ") }
	refuseAll(t, h)
	if !silent() {
		t.Error("packets were sent")
	}
	check(t, h, quick).exits(0).leftNothing(h)
	if silent() {
		t.Error("the counter misses a real check's packets")
	}
}

func TestCheckRequirements(t *testing.T) {
	t.Parallel()
	for flags, id := range map[string]string{
		"--require-world-size 1":   "require.world-size",
		"--require-world-size 3":   "require.world-size",
		"--require-hosts 2":        "require.hosts",
		"--require-transport rdma": "require.transport",
	} {
		// What one rank requires fails all.
		master := "--json --master-addr " + jobtest.FreeAddr(t) + quick
		second := check(t, nil, master+" --rank 1 "+flags)
		check(t, nil, master+" --rank 0").exits(1).checkReport().fails(id)
		second.exits(1, "FAIL").prints()
	}
	check(t, nil, "--json --require-transport shm"+quick, "ALLSUM_TRANSPORT=tcp").exits(1).checkReport().fails("require.transport")
}

func TestTwoJobsOfOneRankAreNoCluster(t *testing.T) {
	t.Parallel()
	for _, h := range netns.New(t, 2).Hosts {
		alone := func(flags string) *process {
			return check(t, h, flags+quick, "RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=a")
		}
		alone("").exits(0).shows("PASS one rank only", "warning job.single-rank", "Not tested: the network between hosts")
		alone("--json --require-hosts 2").exits(1).checkReport().fails("require.hosts")
		alone("--json --require-world-size 2").exits(1).checkReport().fails("require.world-size")
		if f := alone("--json --strict").exits(1).checkReport().fails("job.single-rank"); f.Severity != report.Warning {
			t.Errorf("got %+v", f)
		}
	}
}

func TestCheckOfRanksWithDifferentFlags(t *testing.T) {
	t.Parallel()
	script := allsum + ` check --json --tensor-elements $((RANK == 1 ? 5 : 6))`
	run(t, nil, "--nproc 3", script, noGPU).exits(1).checkReport().fails("job.different-flags", 1)
}

func TestCheckWithoutAGPU(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--backend nccl", "--backend RCCL", "--require-gpus 1"} {
		flags += " --json --master-addr " + jobtest.FreeAddr(t) + quick
		second := check(t, nil, flags+" --rank 1")
		v := check(t, nil, flags+" --rank 0").exits(2).checkReport()
		second.exits(2, "no usable GPU")
		if f := v.fails("gpu.unavailable", 0, 1); !regexp.MustCompile(`driver|CUDA`).MatchString(f.Message) || v.Stages[2].Status != report.Passed {
			t.Errorf("want what is missing, and the data in host memory tested: %+v", v.Report)
		}
	}
}

func TestGPUWithoutADriverIsNoPass(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	hosts[1].Run("sh", "-ec", `mount -t tmpfs none /sys/bus; d=/sys/bus/pci/devices/0; mkdir -p $d; echo 0x10de >$d/vendor; echo 0x030200 >$d/class`)
	const shown = "CUDA_VISIBLE_DEVICES=99" // does not hide the hardware as an empty value does, but names no device
	allExit(2, byHand(t, hosts, quick, shown))
	allExit(0, byHand(t, hosts, "--backend cpu"+quick, shown))
}

func TestCheckLogsEveryStep(t *testing.T) {
	t.Parallel()
	p := check(t, nil, "-v --json --nproc 2"+quick).exits(0)
	p.checkReport().passes("", localLayout(t, 2))
	for line := range strings.Lines(p.stderr.String()) {
		if !regexp.MustCompile(`^\[\d\d:\d\d:\d\d\.\d{3}\] \[rank [01]\] \S`).MatchString(line) {
			t.Errorf("logged %q", line)
		}
	}
	for rank := range 2 {
		for _, step := range []string{"join: begins", "join: passed", "hosts: passed", "data: passed", "PASS"} {
			p.says(fmt.Sprintf("[rank %d] %s", rank, step))
		}
	}
}

func TestTwentyChecksAtOnce(t *testing.T) {
	t.Parallel()
	var ps []*process
	for range 20 {
		ps = append(ps, check(t, nil, "--json --nproc 2"+quick))
	}
	for _, p := range ps {
		p.exits(0).checkReport().passes("", localLayout(t, 2))
	}
}
