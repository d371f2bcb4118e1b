package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
)

// commandLine sets the leading NAME=value words as the only launcher variables,
// and returns the other words.
func commandLine(t *testing.T, line string) []string {
	t.Helper()
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		for _, prefix := range []string{"PET_", "LWS_", "MASTER_", "JOB_", "TORCH", "ALLSUM_SSH", "LOCAL_RANK", "SLURM_", "PMI_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
			}
		}
	}
	words := strings.Fields(line)
	for len(words) > 0 && words[0][0] != '-' && strings.Contains(words[0], "=") {
		name, value, _ := strings.Cut(words[0], "=")
		t.Setenv(name, value)
		words = words[1:]
	}
	return words
}

func parseRun(t *testing.T, line string) (launch.Job, *runFlags) {
	t.Helper()
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	set.SetNormalizeFunc(cli.Normalize)
	set.SetInterspersed(false)
	flags := addRunFlags(set)
	if err := set.Parse(commandLine(t, line)); err != nil {
		t.Fatal(err)
	}
	job, err := flags.job(set.Args())
	if err != nil {
		t.Fatal(err)
	}
	return job, flags
}

func TestLaunchLayout(t *testing.T) {
	one, auto := launch.Procs{N: 1}, launch.Procs{GPUs: true, CPUs: true}
	static := func(nodes, rank int, addr string, port int) launch.Layout {
		return launch.Layout{Procs: one, Nodes: nodes, NodeRank: rank, MasterAddr: addr, MasterPort: port}
	}
	elastic := func(l launch.Layout, e launch.Elastic) launch.Layout {
		l.Elastic = e
		return l
	}
	listed := func(names string, least, most int) launch.Layout {
		l := launch.Layout{Procs: one, Nodes: most, Elastic: launch.Elastic{MinNodes: least}}
		for name := range strings.FieldsSeq(names) {
			l.Hosts = append(l.Hosts, hostfile.Host{Name: name})
		}
		return l
	}
	for line, want := range map[string]launch.Layout{
		"--hosts a,b,c --nnodes 2":                  listed("a b", 0, 0),
		"--hosts a,b,c --nnodes 2:2":                listed("a b c", 2, 2),
		"--hosts a,b,c --nnodes 1:8":                listed("a b c", 1, 3),
		"--hosts a,b,c --spares 1":                  listed("a b c", 2, 2),
		"--hosts a,b,c --nnodes 1 --spares 1":       listed("a b", 1, 1),
		"--hosts a,me@b.x,c --nnodes 2 --exclude b": listed("a c", 0, 0),
		"PET_NNODES=2:4 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=a --rdzv-conf last_call_timeout=5,read_timeout=9,store_type=tcp": elastic(
			static(4, launch.OnArrival, "a", 29400), launch.Elastic{MinNodes: 2, LastCall: 5 * time.Second, Rejoin: 9 * time.Second}),
		"JOB_COMPLETION_INDEX=2 MASTER_ADDR=m --nnodes 2 --spares 1": elastic(static(2, 2, "m", 29500), launch.Elastic{MinNodes: 2, Launchers: 3}),
		"PMI_RANK=4 PMI_SIZE=5 MASTER_ADDR=m --spares 1":             elastic(static(4, 4, "m", 29500), launch.Elastic{MinNodes: 4, Launchers: 5, Closed: true}),
		"PMI_RANK=4 PMI_SIZE=5 MASTER_ADDR=m --nnodes 2:3":           elastic(static(3, 4, "m", 29500), launch.Elastic{MinNodes: 2, Launchers: 5, Closed: true}),

		"":                                   static(1, 0, "", 0),
		"--master_port=1234":                 static(1, 0, "", 1234),
		"--nnodes 2:2 --node_rank 1":         static(2, 1, "", 29500),
		"--nnode 2 --master-addr tcp://a:7":  static(2, 0, "a", 7),
		"--nnodes 2 --master-addr [fd00::1]": static(2, 0, "fd00::1", 29500),
		"--nnodes 2 --rdzv-endpoint a:7 --master-addr b --master-port 8": static(2, 0, "a", 7),
		"MASTER_PORT=8 --nnodes 2 --master-addr a:7":                     static(2, 0, "a", 7),
		"MASTER_ADDR=a MASTER_PORT=8":                                    static(1, 0, "", 0),
		"PET_NNODES=4 PET_NODE_RANK=3 --nnodes 2 --node-rank 1":          static(2, 1, "", 29500),
		"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a":               elastic(static(2, launch.OnArrival, "a", 29400), launch.Elastic{MinNodes: 2}),
		"--rdzv-backend c10d --rdzv-endpoint localhost:0":                static(1, launch.OnArrival, "", 0),
		"PET_NNODES=2 PET_MASTER_PORT=7 --standalone --nproc auto":       {Procs: auto},
		"--nnodes 2 --rdzv_backend c10d --rdzv_endpoint a:7 --rdzv_id x --local-addr b --rdzv-conf is_host=0,join_timeout=1.5": {
			Procs: one, Nodes: 2, NodeRank: launch.OnArrival, MasterAddr: "a", MasterPort: 7, ID: "x", Advertise: "b",
			Serve: launch.Never, JoinTimeout: 1500 * time.Millisecond, Elastic: launch.Elastic{MinNodes: 2},
		},

		// Indexed Job and JobSet, LeaderWorkerSet, Kubeflow's Trainer and PyTorchJob.
		"JOB_COMPLETION_INDEX=2 MASTER_ADDR=j-0.j --nnodes 3":                                             static(3, 2, "j-0.j", 29500),
		"JOB_COMPLETION_INDEX=2":                                                                          static(1, 0, "", 0),
		"LWS_GROUP_SIZE=4 LWS_WORKER_INDEX=3 LWS_LEADER_ADDRESS=l.s":                                      static(4, 3, "l.s", 29500),
		"PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=t-0.t PET_MASTER_PORT=29501 JOB_COMPLETION_INDEX=0": static(2, 1, "t-0.t", 29501),
		"PET_NNODES=2 PET_NODE_RANK=1 MASTER_ADDR=m MASTER_PORT=tcp://10.77.0.1:23456":                    static(2, 1, "m", 23456),

		// mpiexec passes on the variables of its own pod.
		"LWS_WORKER_INDEX=0 LWS_LEADER_ADDRESS=l.s PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=m --nnodes 2": static(2, 1, "m", 29500),

		"PET_NNODES=9 PET_NPROC_PER_NODE=auto --hosts a:2,b[1-2] --nnodes 2 --bind-to numa": {
			Procs: auto, Hosts: []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b1"}}, Bind: procgroup.BindNUMA,
		},
		"ALLSUM_SSH=rsh --hosts a:2 --nproc gpu --master-port 7": {
			Procs: launch.Procs{GPUs: true}, Hosts: []hostfile.Host{{Name: "a"}}, MasterPort: 7, SSH: []string{"rsh"},
		},
	} {
		job, _ := parseRun(t, line+" program")
		if diff := cmp.Diff(want, job.Layout); diff != "" {
			t.Errorf("%s: -want +got:\n%s", line, diff)
		}
	}
}

func TestOnlyFlagsAskForRanksUnderALauncher(t *testing.T) {
	for line, want := range map[string]bool{
		"": false, "PET_NNODES=2 LOCAL_RANK=0 --master-addr a --master-port 7": false, "--nproc_per_node 1": true, "--hosts a": true, "--standalone": true,
		"PET_NNODES=2": true, // a PyTorchJob's pod
	} {
		set := pflag.NewFlagSet("check", pflag.ContinueOnError)
		set.SetNormalizeFunc(cli.Normalize)
		flags := addCheckFlags(set)
		if err := set.Parse(commandLine(t, "RANK=0 WORLD_SIZE=2 MASTER_ADDR=b MASTER_PORT=7 "+line)); err != nil {
			t.Fatal(err)
		}
		if _, startedBy, err := flags.Config(); err != nil || (startedBy == "") != want {
			t.Errorf("%q: started by %q, %v", line, startedBy, err)
		}
	}
}

func TestRunFlags(t *testing.T) {
	job, flags := parseRun(t, "PET_TEE=0:1,1:2 TORCH_ELASTIC_SHUTDOWN_TIMEOUT=5 -r 3 --max_restarts 2 --local_ranks_filter 0,2 --log_dir d "+
		"--signals-to-handle SIGUSR1,term -x A=b --monitor-interval 5 --standalone --master-port 7 t.py --nproc 4 -m")
	want := launch.Job{
		Layout:  launch.Layout{Procs: launch.Procs{N: 1}},
		Program: "t.py", Args: []string{"--nproc", "4", "-m"}, Python: launch.PythonScript, Env: []string{"A=b"},
		Watch:       watch.Options{Stall: time.Minute},
		MaxRestarts: 2, StopTimeout: 5 * time.Second, Signals: []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM},
		Logs: launch.Logs{
			Dir: "d", Shown: []int{0, 2}, Redirects: launch.Streams{All: launch.Stdout | launch.Stderr},
			Tee: launch.Streams{PerRank: map[int]launch.Stream{0: launch.Stdout, 1: launch.Stderr}},
		},
	}
	if diff := cmp.Diff(want, job); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if diff := cmp.Diff([]string{"--master-port has no effect with --standalone"}, flags.Warnings); diff != "" {
		t.Errorf("warnings: -want +got:\n%s", diff)
	}
	for line, want := range map[string]launch.Python{
		"t": launch.NoPython, "--no_python t.py": launch.NoPython, "PET_NO_PYTHON=1 t.py": launch.NoPython,
		"-m t": launch.PythonModule, "--run-path t": launch.PythonScript,
	} {
		if job, _ := parseRun(t, line); job.Python != want {
			t.Errorf("%s: Python = %d, want %d", line, job.Python, want)
		}
	}
}

func TestRunRefuses(t *testing.T) {
	for line, quoted := range map[string]string{
		"--nnodes 4:1":                    `--nnodes "4:1": MIN is more than MAX`,
		"PET_NNODES=1:x":                  `PET_NNODES="x"`,
		"--hosts a,b --spares 2":          `--spares "2": --hosts names only 2`,
		"--hosts a --exclude a":           "besides those of --exclude",
		"--exclude a[1-":                  `--exclude "a[1-"`,
		"--preflight=quick":               `--preflight "quick"`,
		"--rdzv-backend etcd-v2":          `"etcd-v2": this backend is not supported`,
		"--nnodes 2 --node-rank 2":        `--node-rank "2"`,
		"--nproc-per-node 0":              `--nproc-per-node "0"`,
		"--nproc-per-node xpu":            `"xpu"`,
		"--nproc-per-node=":               `--nproc-per-node ""`,
		"--master-port 70000":             `--master-port "70000"`,
		"--nnodes 2 --master-port 0":      `--master-port "0"`,
		"--standalone --nnodes 2":         `--nnodes "2"`,
		"--rdzv-conf store_type=file":     `store_type "file"`,
		"--rdzv-conf timeout=soon":        `"soon"`,
		"--numa-binding core":             "--numa-binding",
		"PET_EVENT_LOG_HANDLER=console":   "PET_EVENT_LOG_HANDLER",
		"--max-restarts -1":               `"-1"`,
		"--tee 4":                         `--tee "4"`,
		"--local-ranks-filter 0,x":        `"x"`,
		"--signals-to-handle SIGKILL":     `"SIGKILL"`,
		"--shutdown-timeout NaN":          `"NaN"`,
		"--bind-to socket":                `"socket"`,
		"-m --no-python":                  "--no-python",
		"-x PET_UNSET_":                   `"PET_UNSET_"`,
		"--hosts=-v":                      `"-v"`,
		"--hosts localhost --node-rank 0": `--node-rank "0"`,
		"--hosts localhost --nnodes 2":    `--nnodes "2"`,
		"--hostfile absent":               `--hostfile "absent"`,
		"--hang-seconds 0":                `--hang-seconds "0"`,
		"--no-watch --stall-seconds 5":    "--no-watch",
		"--out job.txt":                   `--out "job.txt"`,
		"--npro 2":                        "--npro",
	} {
		code, output := invoke(t, append(append([]string{"run"}, commandLine(t, line)...), "program")...)
		if code != exitUsage || !strings.Contains(output, quoted) {
			t.Errorf("%s: exit %d, %q; want %d and %s", line, code, output, exitUsage, quoted)
		}
	}
}
