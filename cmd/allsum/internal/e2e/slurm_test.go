package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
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
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
NodeName=b,c CPUs=4
PartitionName=all Nodes=ALL Default=YES
`

// newSlurm starts a controller on host a, and nodes b and c. It returns a, and the
// variable that points Slurm's commands at them.
func newSlurm(t *testing.T) (login *netns.Host, conf string) {
	t.Helper()
	munged, slurmctld, slurmd := need.Program(t, "munged"), need.Program(t, "slurmctld"), need.Program(t, "slurmd")
	if os.Geteuid() != 0 {
		need.Missing(t, "root, for slurmd")
	}
	hosts, dir := netns.New(t, 3).Hosts, t.TempDir()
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
	eventually(t, "two idle nodes", func() bool {
		return start(t, hosts[0], conf, "sinfo", "-h", "-o", "%t %D").exits(0).stdout.String() == "idle 2\n"
	})
	return hosts[0], conf
}

func TestCheckUnderSlurm(t *testing.T) {
	t.Parallel()
	login, conf := newSlurm(t)
	for flags, layout := range map[string]string{
		"-N 2 -n 3":                          "b[0 1] c[2]",
		"-N 2 --ntasks-per-node 2 -m cyclic": "b[0 2] c[1 3]",
		"-N 2 -n 2 --mpi=pmi2":               "b[0] c[1]",
		"-w c -n 2":                          "c[0 1]",
	} {
		t.Run(flags, func(t *testing.T) {
			under(t, login, "srun", flags, conf).exits(0).checkReport().passes("Slurm", layout)
		})
	}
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
	t.Run("mpirun in a batch script", func(t *testing.T) {
		mpirun := need.Peer(t, "ompi", "mpirun") + " --allow-run-as-root --bind-to none -x MASTER_ADDR=b"
		parseCheckReport(t, sbatch(t, "-N", "2", "--ntasks-per-node", "2", "--wrap", mpirun+" allsum check --json 2>/dev/null"+quick)).
			passes("Open MPI", "b[0 1] c[2 3]")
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
