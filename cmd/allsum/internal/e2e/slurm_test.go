package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// slurmConf needs no cgroups, and keeps all state under each host's own /run.
const slurmConf = `ClusterName=test
SlurmctldHost=a
SlurmUser=root
AuthType=auth/munge
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
NodeName=a0 NodeHostname=d NodeAddr=10.77.0.4 CPUs=4
NodeName=b,c CPUs=4
PartitionName=two Nodes=b,c Default=YES
PartitionName=three Nodes=ALL
`

// newSlurm starts a controller on host a, and nodes b and c. The partition "three"
// also has host d, as node a0. It returns a, and the variable that points Slurm's commands at them.
func newSlurm(t *testing.T) (login *netns.Host, conf string) {
	t.Helper()
	hosts := netns.New(t, 4).Hosts
	return hosts[0], startSlurm(t, hosts)
}

func startSlurm(t *testing.T, hosts []*netns.Host) (conf string) {
	t.Helper()
	munged, slurmctld, slurmd := need.Program(t, "munged"), need.Program(t, "slurmctld"), need.Program(t, "slurmd")
	if os.Geteuid() != 0 {
		need.Missing(t, "root, for slurmd")
	}
	dir := t.TempDir()
	key := write(t, dir+"/key", rand.Text()+rand.Text())
	conf = "SLURM_CONF=" + write(t, dir+"/slurm.conf", slurmConf)
	write(t, dir+"/cgroup.conf", "CgroupPlugin=cgroup/v1\n") // which, unlike v2, touches nothing until it is used
	for i, h := range hosts {
		h.Run("mkdir", "-p", "/run/munge", "/run/slurm/state", "/run/slurm/spool")
		start(t, h, munged, "--foreground", "--force", "--key-file", key, "--seed-file", "/run/munge/seed").says("thread")
		if i == 0 {
			start(t, h, conf, slurmctld, "-D").says("Running as primary")
		} else {
			start(t, h, conf, slurmd, "-D").says("slurmd started")
		}
	}
	eventually(t, "idle nodes", func() bool {
		return start(t, hosts[0], conf, "sinfo", "-h", "-p", "three", "-o", "%t %D").exits(0).stdout.String() == "idle 3\n"
	})
	return conf
}

func TestSlurmJobLeavesOutASlowNode(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 4).Hosts
	conf, dir := startSlurm(t, hosts), t.TempDir()
	// The rates are so low that a busy machine keeps to them.
	hosts[1].Shape(fullRate / 10)
	hosts[2].Shape(fullRate)
	hosts[3].Shape(fullRate)
	path := "PATH=" + filepath.Dir(allsum) + ":" + os.Getenv("PATH")
	start(t, hosts[0], noGPU, conf, path, "sbatch", "--wait", "-p", "three", "--nodes=3", "--gpus-per-node=0", "--chdir", dir, "--output", dir+"/out",
		absolute(t, "../../../../deploy/elastic.sbatch"), "--nproc-per-node", "1", "sh", "-c", `echo ran $RANK on $(hostname)`).exits(0)
	out := read(t, dir+"/out")
	for _, want := range []string{"left out b: the preflight found link.slow-host", "ran 0 on d", "ran 1 on c"} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}

func TestCheckUnderSlurm(t *testing.T) {
	t.Parallel()
	login, conf := newSlurm(t)
	for flags, layout := range map[string]string{
		"-N 2 -n 3":                           "b[0 1] c[2]",
		"-N 2 --ntasks-per-node 2 -m cyclic":  "b[0 2] c[1 3]",
		"-N 2 -n 2 --mpi=pmi2":                "b[0] c[1]",
		"-w c -n 2":                           "c[0 1]",
		"-N 2 --ntasks-per-node 3 -m plane=2": "b[0 1 4 5] c[2 3]",
		"-w c,b -n 2":                         "b[0] c[1]",
		"-p three -N 3":                       "d[0] b[1] c[2]",
	} {
		t.Run(flags, func(t *testing.T) {
			under(t, login, "srun", flags, conf).exits(0).checkReport().passes("Slurm", layout)
		})
	}
	shell := func(t *testing.T, line string) *process {
		t.Helper()
		line = strings.ReplaceAll(line, "CHECK", "allsum check --json"+quick)
		return start(t, login, noGPU, conf, "PATH="+filepath.Dir(allsum)+":"+os.Getenv("PATH"), "sh", "-c", line)
	}
	dir := t.TempDir()
	arbitrary := "SLURM_HOSTFILE=" + write(t, dir+"/hosts", "c\nc\na0\na0\nb\nb\n") + " srun -p three -n 6 -m arbitrary "
	for name, c := range map[string]struct{ line, layout string }{
		"arbitrary":                     {arbitrary + "CHECK", "c[0 1] d[2 3] b[4 5]"},
		"the first node as MASTER_ADDR": {"MASTER_ADDR=b srun -n 2 -m arbitrary -w c,b CHECK", "c[0] b[1]"},
		"part of an allocation":         {"salloc -Q -p three -N 3 srun --relative 1 -N 2 CHECK", "b[0] c[1]"},
		"heterogeneous":                 {"salloc -Q -N 2 -n 8 srun -w c -N 1 -n 3 CHECK : -w b -N 1 -n 1 CHECK", "c[0 1 2] b[3]"},
		"heterogeneous job":             {"srun -w c -N 1 -n 3 CHECK : -w b -N 1 -n 1 CHECK", "c[0 1 2] b[3]"},
		"multi-prog":                    {"srun -N 2 -n 3 --multi-prog " + write(t, dir+"/programs", "0 allsum check --json"+quick+"\n1-2 allsum check"+quick+"\n"), "b[0 1] c[2]"},
	} {
		t.Run(name, func(t *testing.T) { shell(t, c.line).exits(0).checkReport().passes("Slurm", c.layout) })
	}
	t.Run("a task is missing", func(t *testing.T) {
		p := shell(t, arbitrary+`sh -c '[ $SLURM_PROCID = 5 ] || exec CHECK --timeout-seconds 3'`)
		if f := p.exits(1).checkReport().fails("join.missing-rank", 5); !strings.Contains(f.Fix, "every task of srun") {
			t.Errorf("got %+v", f)
		}
	})
	t.Run("no scontrol", func(t *testing.T) {
		p := shell(t, "srun -p three -w a0,b env PATH="+filepath.Dir(allsum)+" allsum check --timeout-seconds 1")
		p.exits(1).shows("join.unresolved", "NodeAddr")
	})
	t.Run("nccl-tests", func(t *testing.T) {
		shell(t, "srun -N 2 --mpi=pmi2 "+allReducePerf(t)+" -g 2").exits(0).hasDevices("b0 b1 c0 c1")
		shell(t, "srun -n 3 -m arbitrary -w c,b,b "+allReducePerf(t)+" -g 2").exits(0).hasDevices("b0 b1 b2 b3 c0 c1")
		shell(t, "srun -n 3 -m arbitrary -w c,b,b "+allReducePerf(t)).exits(0).hasDevices("c0 b0 b1")
	})
	t.Run("arbitrary, with GPUs", func(t *testing.T) {
		shell(t, "srun -p three -n 2 -m arbitrary -w c,a0 "+withGPUs(t)+"CHECK --backend nccl").exits(0).matches(`"backend":"nccl","world_size":2`)
	})
	t.Run("allsum run", func(t *testing.T) {
		const program = " sh -c 'echo $RANK of $WORLD_SIZE on $(hostname)'"
		shell(t, "srun -p three -N 3 allsum run --nnodes 3"+program).exits(0).prints("0 of 3 on d", "1 of 3 on b", "2 of 3 on c")
		for _, flags := range []string{"-N 2 allsum run --master-addr b", "-N 2 allsum run --rdzv-backend c10d", "-n 2 -m arbitrary -w c,b allsum run"} {
			shell(t, "srun "+flags+" --nnodes 2"+program).exits(0).prints("0 of 2 on b", "1 of 2 on c")
		}
		shell(t, "srun -N 2 allsum run"+program).exits(0, "each runs a separate job", "--nnodes 2").prints("0 of 1 on b", "0 of 1 on c")
		shell(t, "srun -N 2 -n 4 allsum run --nnodes 2"+program).exits(64, "srun has started 4 tasks")
	})
	t.Run("separate checks", func(t *testing.T) {
		p := shell(t, "srun -N 2 CHECK --nproc-per-node 2 --strict").exits(1)
		if reports := p.lines(); len(reports) != 2 || strings.Count(p.stdout.String(), `"job.separate-tasks"`) != 2 {
			t.Errorf("got %q", reports)
		}
		if p := shell(t, "srun -N 2 CHECK --nproc-per-node 2 --standalone").exits(0); strings.Contains(p.stdout.String(), "job.separate-tasks") {
			t.Errorf("got %q", p.lines())
		}
	})
	t.Run("a task refuses a flag", func(t *testing.T) {
		p := shell(t, `srun -N 2 sh -c 'ALLSUM_INTERFACE=eth$SLURM_PROCID exec CHECK --timeout-seconds 2'`).exits(64, "allsum check on c: ", `interface "eth1"`)
		if f := p.checkReport().fails("join.missing-rank", 1); !strings.Contains(f.Fix, "standard error") || strings.Contains(p.stderr.String(), "--help") {
			t.Errorf("got %+v, and %s", f, p.stderr.String())
		}
	})
	t.Run("srun --pty", func(t *testing.T) {
		inTerminal := func(command, typed string) *process {
			keys := `{ echo '` + typed + `'; until [ -e ` + dir + `/done ]; do sleep 0.1; done; rm ` + dir + `/done; }`
			return shell(t, keys+" | "+need.Program(t, "script")+" -qec 'srun -w b --ntasks=2 --pty "+command+"; touch "+dir+"/done' /dev/null")
		}
		inTerminal("bash --norc", "CHECK; srun --overlap CHECK; exit").exits(0).
			matches(`"status":"passed".*in the shell of srun --pty`, `"status":"passed".*"started_by":"Slurm"`)
		inTerminal("CHECK", "").exits(0).matches(`"status":"passed".*"started_by":"Slurm"`)
		script := write(t, dir+"/first", "#!/bin/sh\n[ $SLURM_PROCID != 0 ] || allsum check --json --timeout-seconds 1")
		inTerminal(script, "").exits(0).matches(`join.missing-rank.*allsum check --standalone`)
	})
	t.Run("salloc's shell is no rank", func(t *testing.T) {
		shell(t, "salloc -Q -N 2 CHECK").exits(0).matches("no launcher's variables")
	})
	t.Run("torchrun inside srun", func(t *testing.T) {
		script := write(t, t.TempDir()+"/node", "#!/bin/sh\nexec "+need.Peer(t, "torch", "torchrun")+
			` --no-python --nnodes 2 --node-rank $SLURM_NODEID --master-addr b --nproc-per-node 2 "$@"`)
		under(t, login, "srun", "-N 2 "+script, conf).exits(0).checkReport().passes("torchrun", "b[0 1] c[2 3]")
	})
	t.Run("mpirun inside srun", func(t *testing.T) {
		flags := "-w c -n 1 " + need.Peer(t, "mpich", "mpiexec") + " -launcher fork -n 3"
		under(t, login, "srun", flags, conf).exits(0).checkReport().passes("MPICH", "c[0 1 2]")
	})

	sbatch := func(t *testing.T, args ...string) string {
		t.Helper()
		out, path := t.TempDir()+"/out", "PATH="+filepath.Dir(allsum)+":"+os.Getenv("PATH")
		p := start(t, login, append([]string{noGPU, conf, path, "sbatch", "--output", out}, args...)...).exits(0)
		// Faster than sbatch --wait, which asks every few seconds.
		job := strings.TrimPrefix(strings.TrimSpace(p.stdout.String()), "Submitted batch job ")
		var state string
		eventually(t, "the end of the batch job", func() bool {
			state = start(t, login, conf, "squeue", "-h", "-t", "all", "-j", job, "-o", "%T").exits(0).stdout.String()
			return state == "COMPLETED\n" || state == "FAILED\n"
		})
		if state != "COMPLETED\n" {
			t.Fatalf("the job failed:\n%s", read(t, out))
		}
		return read(t, out)
	}
	t.Run("a batch script is no rank", func(t *testing.T) {
		v := parseCheckReport(t, sbatch(t, "-w", "b", "-n", "4", "--wrap", "allsum check --json 2>/dev/null"+quick))
		if v.ExitCode() != 0 || !strings.Contains(v.StartedBy, "no launcher's variables") {
			t.Errorf("got %+v", v.Report)
		}
	})
	t.Run("nor is one that was submitted from a step", func(t *testing.T) {
		step := shell(t, "srun -w c env").exits(0).stdout.String()
		vars := regexp.MustCompile(`(?m)^SLURM_STEP.*`).FindAllString(step, -1)
		out := sbatch(t, "-w", "b", "--export=ALL,"+strings.Join(vars, ","), "--wrap", "allsum check --json 2>/dev/null"+quick)
		if v := parseCheckReport(t, out); !strings.Contains(v.StartedBy, "no launcher's variables") {
			t.Errorf("got %+v", v.Report)
		}
	})
	t.Run("mpirun in a batch script", func(t *testing.T) {
		mpirun := need.Peer(t, "ompi", "mpirun") + " --allow-run-as-root --bind-to none"
		parseCheckReport(t, sbatch(t, "-N", "2", "--ntasks-per-node", "2", "--wrap", mpirun+" allsum check --json 2>/dev/null"+quick)).
			passes("Open MPI", "b[0 1] c[2 3]")
	})
	t.Run("deploy/accept.sbatch", func(t *testing.T) {
		dir := t.TempDir()
		sbatch(t, "--chdir", dir, absolute(t, "../../../../deploy/accept.sbatch"), "--duration", "1ms", "--links=false", "--gpu-health=false", "--tensor-elements", "16")
		reports, _ := filepath.Glob(dir + "/accept-*.json")
		if len(reports) != 1 || parseCheckReport(t, read(t, reports[0])).BurnIn.Rounds != 1 {
			t.Errorf("the reports are %q, want one of one round", reports)
		}
	})
	t.Run("a task is a spare", func(t *testing.T) {
		const program = ` sh -c 'echo $RANK of $WORLD_SIZE on $(hostname)'`
		shell(t, "srun -p three -N 3 allsum run --spares 1 --max-restarts 1"+program).exits(0, "spare: c").prints("0 of 2 on d", "1 of 2 on b")
	})
	t.Run("deploy/allsum.sbatch", func(t *testing.T) {
		out := sbatch(t, absolute(t, "../../../../deploy/allsum.sbatch"), "sh", "-c", `echo ran $GROUP_RANK $(hostname)`)
		for _, want := range []string{"PASS  all collectives are right, across 2 hosts", "ran 0 b", "ran 1 c"} {
			if !strings.Contains(out, want) {
				t.Errorf("the output lacks %q:\n%s", want, out)
			}
		}
	})
}
