package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

func TestPyTorchOnOneHost(t *testing.T) {
	t.Parallel()
	python := "PYTHON_EXEC=" + need.Peer(t, "torch", "python")
	start(t, netns.New(t, 1).Hosts[0], python, "PYTHONPATH="+absolute(t, "testdata"), allsum, "run", "--standalone", "--nproc_per_node=2", "-m", "train").
		exits(0).prints("attempt 0 rank 0 gradient 1.5", "attempt 0 rank 1 gradient 1.5")
}

func TestPyTorchAcrossHostsThroughARestart(t *testing.T) {
	t.Parallel()
	python := "PYTHON_EXEC=" + need.Peer(t, "torch", "python")
	var ps []*process
	for i, h := range netns.New(t, 2).Hosts {
		ps = append(ps, start(t, h, python, allsum, "run", "--nnodes=2", "--nproc-per-node", strconv.Itoa(2-i), "--max-restarts=1",
			"--rdzv-backend=c10d", "--rdzv-endpoint=a:29400", "--rdzv-id=7", absolute(t, "testdata/train.py"), "--crash"))
	}
	ps[0].exits(0, "restart 1 of 1").prints("attempt 1 rank 0 gradient 2.0", "attempt 1 rank 1 gradient 2.0")
	ps[1].exits(0, "planned failure").prints("attempt 1 rank 2 gradient 2.0")
}

func TestVariablesEqualTorchruns(t *testing.T) {
	t.Parallel()
	torchrun := need.Peer(t, "torch", "torchrun")
	// These differ from one run to the next, or are not the launcher's doing.
	always := []string{"TORCHELASTIC_ERROR_FILE", "HOME", "TMPDIR"}
	for name, c := range map[string]struct {
		nodes    []string
		volatile []string
	}{
		"standalone": {
			[]string{"--standalone --nproc-per-node 2 --virtual-local-rank"},
			[]string{"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"},
		},
		"static": {[]string{
			"--nnodes 2 --master-addr a --role trainer --max-restarts 3 --nproc-per-node 2",
			"--nnodes 2 --master-addr a --role trainer --max-restarts 3 --node-rank 1",
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := netns.New(t, len(c.nodes)).Hosts
			variables := func(launcher ...string) []string {
				var ps []*process
				for i, flags := range c.nodes {
					const script = `env | while read -r line; do echo "$RANK $0 $line"; done`
					ps = append(ps, start(t, hosts[i], slices.Concat(launcher, strings.Fields(flags), []string{"--no-python", "sh", "-c", script, "${local_rank}"})...))
				}
				var lines []string
				for _, p := range ps {
					for _, line := range p.exits(0).lines() {
						left, value, _ := strings.Cut(line, "=")
						if name := strings.Fields(left)[2]; value != "" && slices.Contains(slices.Concat(always, c.volatile), name) {
							line = left + " is set"
						}
						lines = append(lines, line)
					}
				}
				return lines
			}
			theirs, ours := variables(torchrun), variables(allsum, "run")
			ours = slices.DeleteFunc(ours, func(line string) bool {
				isHook := strings.Contains(line, " PYTHONPATH=") && strings.Contains(line, "/allsum-hook-")
				return isHook || strings.HasSuffix(line, " ALLSUM_RUN=1")
			})
			if diff := cmp.Diff(theirs, ours); diff != "" || len(ours) == 0 {
				t.Errorf("-torchrun +allsum:\n%s", diff)
			}
		})
	}
}

// Rank 0 waits in a call while the job is suspended, for longer than --hang-seconds.
func TestSuspensionIsNoStall(t *testing.T) {
	t.Parallel()
	script := write(t, t.TempDir()+"/t.py", `
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    print("pid", os.getpid())
    while not os.path.exists(__file__ + ".resumed"):
        time.sleep(0.05)
    time.sleep(2.5)
dist.all_reduce(torch.ones(1))
`)
	p := start(t, netns.New(t, 1).Hosts[0], "PYTHON_EXEC="+need.Peer(t, "torch", "python"), allsum, "run",
		"--nproc-per-node=2", "--stall-seconds=10", "--hang-seconds=10", script)
	p.pids("pid", 1)
	time.Sleep(500 * time.Millisecond)
	suspend(10*time.Second, p.cmd.Process.Pid)
	write(t, script+".resumed", "")
	if p.exits(0); strings.Contains(p.stderr.String(), "allsum run:") {
		t.Error("the launcher has something to report")
	}
}

// Both nodes reach a by a Service's address, which no host has.
func TestEndpointThatIsAServicesAddress(t *testing.T) {
	t.Parallel()
	for name, launcher := range map[string][]string{"allsum": {allsum, "run"}, "torchrun": {need.Peer(t, "torch", "torchrun")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := netns.New(t, 2).Hosts
			for _, h := range hosts {
				translate(h, "10.77.0.100", hosts[0].IP)
			}
			node := func(i int, conf string) *process {
				flags := "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.77.0.100 --rdzv-conf " + conf + " --no-python true"
				return start(t, hosts[i], slices.Concat(launcher, strings.Fields(flags))...)
			}
			if p := node(0, "join_timeout=1,read_timeout=1").exits(1); name == "allsum" {
				p.exits(1, "give --rdzv-conf is_host=1 to the one node that it leads to")
			}
			allExit(0, []*process{node(0, "is_host=1"), node(1, "join_timeout=170")})
		})
	}
}
