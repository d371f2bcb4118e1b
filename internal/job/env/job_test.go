package env

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// read reads NAME=value words, of which the later win.
func read(words string) (Job, error) {
	vars := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		vars[name] = value
	}
	return Read(func(name string) string { return vars[name] })
}

const (
	batchVars = " SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_NTASKS=16 SLURM_JOB_NODELIST=n[01-08] "
	srunVars  = batchVars + "SLURM_STEP_ID=3 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_NUM_TASKS=7 " +
		"SLURM_STEP_TASKS_PER_NODE=2(x3),1 SLURM_STEP_NODELIST=n[04,01-03] "
	submittedVars = " ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_GTIDS=0 "
	torchrunVars  = " RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1234 " +
		"TORCHELASTIC_RUN_ID=run TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RESTART_COUNT=2 "
	openMPIVars = " OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=prte@1 "
	mpichVars   = " PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4 "
	mvapichVars = " MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_LOCAL_SIZE=2 "
)

// A place is a Job without its Task.
type place struct {
	launcher                         string
	rank, size, localRank, localSize int
	addr                             string
	externalStore                    bool
	id                               string
}

// The derived ports are spelled out: ranks of different builds must agree on them.
var goodJobs = []struct {
	name, vars string
	want       place
}{
	{"nothing", "RANK= WORLD_SIZE=", place{"", 0, 1, 0, 1, "127.0.0.1:29500", false, ""}},
	{"only a master", "MASTER_ADDR=tcp://a:1 LOCAL_RANK=3", place{"", 0, 1, 0, 1, "a:1", false, ""}},
	{"by hand", "RANK=1 WORLD_SIZE=2", place{"RANK and WORLD_SIZE", 1, 2, 0, 0, "127.0.0.1:29500", false, ""}},
	{"by hand in an allocation", batchVars + "RANK=1 WORLD_SIZE=2", place{"RANK and WORLD_SIZE", 1, 2, 0, 0, "127.0.0.1:29500", false, ""}},
	{"by hand with an id", "RANK=1 WORLD_SIZE=2 ALLSUM_JOB_ID=x", place{"RANK and WORLD_SIZE", 1, 2, 0, 0, "127.0.0.1:29500", false, "x"}},
	{"torchrun", torchrunVars, place{"torchrun", 3, 4, 1, 2, "a:1234", true, "run"}},
	{"torchrun without id or store", torchrunVars + "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=true", place{"torchrun", 3, 4, 1, 2, "a:1234", false, ""}},
	{"torchrun in srun", srunVars + torchrunVars, place{"torchrun", 3, 4, 1, 2, "a:1234", true, "run"}},
	{"allsum run", torchrunVars + "ALLSUM_RUN=1 ALLSUM_JOB_ID=x", place{"allsum run", 3, 4, 1, 2, "a:1234", true, "x"}},
	{"Open MPI", openMPIVars + "TORCHELASTIC_USE_AGENT_STORE=True", place{"Open MPI", 2, 4, 2, 4, "127.0.0.1:24922", false, "prte@1"}},
	{"Open MPI on srun's daemons", srunVars + openMPIVars + "OMPI_COMM_WORLD_SIZE=8 MASTER_ADDR=a", place{"Open MPI", 2, 8, 2, 4, "a:24922", false, "prte@1"}},
	{"Open MPI on the batch host", batchVars + openMPIVars + "OMPI_COMM_WORLD_SIZE=8 MASTER_ADDR=a", place{"Open MPI", 2, 8, 2, 4, "a:24922", false, "prte@1"}},
	{"MPICH", mpichVars, place{"MPICH", 3, 4, 3, 4, "127.0.0.1:29500", false, ""}},
	{"MPICH on srun's daemons", srunVars + mpichVars, place{"MPICH", 3, 4, 3, 4, "127.0.0.1:26040", false, "slurm-77"}},
	{"bare PMI", "PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=a:1", place{"MPICH", 1, 2, 0, 0, "a:1", false, ""}},
	{"MVAPICH", mvapichVars + "PMI_RANK=1 PMI_SIZE=2 MASTER_PORT=1", place{"MVAPICH", 1, 2, 1, 2, "127.0.0.1:1", false, ""}},
	{"srun", srunVars, place{"Slurm", 5, 7, 1, 2, "n04:22029", false, "slurm-77.3"}},
	{"srun, the next step", srunVars + "SLURM_STEP_ID=4", place{"Slurm", 5, 7, 1, 2, "n04:21014", false, "slurm-77.4"}},
	{"srun with PMI", srunVars + "PMI_RANK=5 PMI_SIZE=7", place{"Slurm", 5, 7, 1, 2, "n04:22029", false, "slurm-77.3"}},
	{"srun with a master", srunVars + "MASTER_ADDR=a MASTER_PORT=1 SLURM_NODEID=3 SLURM_LOCALID=0", place{"Slurm", 5, 7, 0, 1, "a:1", false, "slurm-77.3"}},
	{"srun with a stray size", srunVars + "WORLD_SIZE=16 MASTER_PORT=1", place{"Slurm", 5, 7, 1, 2, "n04:1", false, "slurm-77.3"}},
	{"srun with its rank copied", srunVars + "RANK=5 MASTER_PORT=1", place{"Slurm", 5, 7, 1, 2, "n04:1", false, "slurm-77.3"}},
	{"srun on one node", srunVars + "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=7 MASTER_PORT=1", place{"Slurm", 5, 7, 1, 7, "127.0.0.1:1", false, "slurm-77.3"}},
	{"batch script", batchVars, place{"", 0, 1, 0, 1, "127.0.0.1:29500", false, ""}},
	{"batch script from a step elsewhere", srunVars + submittedVars + "SLURMD_NODENAME=n08", place{"", 0, 1, 0, 1, "127.0.0.1:29500", false, ""}},
	{"batch script from a step here", srunVars + submittedVars + "SLURMD_NODENAME=n04", place{"", 0, 1, 0, 1, "127.0.0.1:29500", false, ""}},
	{"a batch script's task", srunVars + submittedVars + "SLURMD_NODENAME=n03", place{"Slurm", 0, 7, 0, 1, "n04:22029", false, "slurm-77.3"}},
	{"salloc's shell", batchVars + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=16", place{"", 0, 1, 0, 1, "127.0.0.1:29500", false, ""}},
}

func TestRead(t *testing.T) {
	for _, c := range goodJobs {
		j, err := read(c.vars)
		got := place{j.Launcher, j.Rank, j.Size, j.LocalRank, j.LocalSize, j.Addr, j.ExternalStore, j.ID}
		if got != c.want || err != nil {
			t.Errorf("%s:\n got %+v, %v\nwant %+v", c.name, got, err, c.want)
		}
	}
}

func TestHowATaskFindsRank0(t *testing.T) {
	for _, c := range []struct {
		name, vars string
		search     Search
		nodeRank   int
	}{
		{"srun", srunVars, FirstNode, 5},
		{"rank 0 on the third node", srunVars + "SLURM_PROCID=0 SLURM_LOCALID=0", FirstNode, 4},
		{"a heterogeneous job", srunVars + "SLURM_NODEID=3 SLURMD_NODENAME=n04", FirstNode, 1},
		{"the first node as the master", srunVars + "SLURM_PROCID=1 MASTER_ADDR=n04", FirstNode, 5},
		{"another master", srunVars + "SLURM_PROCID=1 MASTER_ADDR=a", AtAddr, 1},
		{"Open MPI", openMPIVars + "OMPI_COMM_WORLD_SIZE=8 PMI_FD=5", PMIx, 2},
		{"Open MPI on one host", openMPIVars, AtAddr, 2},
		{"MPICH", mpichVars + "PMI_SIZE=8 PMI_FD=5", PMI, 3},
		{"MPICH with a master", mpichVars + "PMI_SIZE=8 PMI_FD=5 MASTER_ADDR=a", AtAddr, 3},
	} {
		if job, err := read(c.vars); err != nil || job.Task.Search != c.search || job.Task.NodeRank != c.nodeRank {
			t.Errorf("%s: got %+v, %v", c.name, job.Task, err)
		}
	}
}

func TestReadErrors(t *testing.T) {
	for _, c := range []struct{ vars, want string }{
		{"RANK=0", "RANK=0 is set, but WORLD_SIZE is not"},
		{"WORLD_SIZE=2", "WORLD_SIZE=2 is set, but RANK is not"},
		{srunVars + "RANK=1", "RANK=1 is set"},
		{"RANK=4 WORLD_SIZE=4", "RANK=4 with WORLD_SIZE=4"},
		{"RANK=-1 WORLD_SIZE=4", "RANK=-1:"},
		{"RANK=\x1b[0m WORLD_SIZE=4", `RANK="\x1b[0m":`},
		{"RANK=0 WORLD_SIZE=0", "WORLD_SIZE=0:"},
		{"RANK=0 WORLD_SIZE=1048577", "WORLD_SIZE=1048577:"},
		{"MASTER_PORT=70000", "MASTER_PORT=70000:"},
		{"MASTER_ADDR=a:1 MASTER_PORT=2", `MASTER_PORT=2: contradicts the port in "a:1"`},
		{torchrunVars + "MASTER_ADDR=a,b", "MASTER_ADDR=a,b:"},
		{torchrunVars + "LOCAL_RANK=2", "LOCAL_RANK=2 with LOCAL_WORLD_SIZE=2"},
		{torchrunVars + "LOCAL_WORLD_SIZE=8", "LOCAL_WORLD_SIZE=8 is more than WORLD_SIZE=4"},
		{openMPIVars + "OMPI_COMM_WORLD_SIZE=8 PMIX_NAMESPACE=", "mpirun -x MASTER_ADDR="},
		{openMPIVars + "OMPI_COMM_WORLD_SIZE=", "OMPI_COMM_WORLD_RANK=2 is set"},
		{srunVars + mpichVars + "PMI_SIZE=8", "mpiexec -genv MASTER_ADDR"},
		{mpichVars + "PMI_FD=x", "PMI_FD=x:"},
		{srunVars + "SLURM_STEP_NODELIST=n[1-", "SLURM_STEP_NODELIST=n[1-:"},
		{srunVars + "SLURM_STEP_NODELIST=a/b", "SLURM_STEP_NODELIST=a/b:"},
		{srunVars + "SLURM_STEP_NODELIST=", "set MASTER_ADDR"},
		{srunVars + "SLURM_STEP_TASKS_PER_NODE=2(x3", "SLURM_STEP_TASKS_PER_NODE=2(x3:"},
		{srunVars + "SLURM_NODEID=3", "do not fit local rank 1"},
		{srunVars + "SLURM_NODEID=4", "no entry for SLURM_NODEID=4"},
	} {
		if _, err := read(c.vars); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s:\n got %v\nwant %s", c.vars, err, c.want)
		}
	}
}

func TestDerivedPortsAreSpreadBelowOthers(t *testing.T) {
	ports := map[string]bool{}
	for step := range 100 {
		job, _ := read(srunVars + "SLURM_STEP_ID=" + strconv.Itoa(step))
		if job.Addr < "n04:20000" || job.Addr >= "n04:29000" {
			t.Fatalf("step %d meets at %q", step, job.Addr)
		}
		ports[job.Addr] = true
	}
	if len(ports) < 95 {
		t.Errorf("100 steps share %d ports", len(ports))
	}
}

func TestRealLaunchers(t *testing.T) {
	const show = `echo $(env | grep -E '^(OMPI_COMM|PMIX_NAMESPACE|PMI_|MPI_|RANK|WORLD|LOCAL_|MASTER_|TORCHELASTIC_)')`
	for _, c := range []struct{ launcher, env, program, flags string }{
		{"Open MPI", "ompi", "mpirun", "--allow-run-as-root --oversubscribe -n 2"},
		{"MPICH", "mpich", "mpiexec", "-n 2"},
		{"torchrun", "torch", "torchrun", "--standalone --nproc-per-node 2 --no-python"},
	} {
		t.Run(c.launcher, func(t *testing.T) {
			t.Parallel()
			args := append([]string{need.Peer(t, c.env, c.program)}, strings.Fields(c.flags)...)
			out := netns.New(t, 1).Hosts[0].Run(append(args, "sh", "-c", show)...)
			var jobs [2]Job
			for line := range strings.Lines(out) {
				job, err := read(line)
				if err != nil || job.Launcher != c.launcher || job.Size != 2 || job.LocalSize != 2 || job.LocalRank != job.Rank {
					t.Fatalf("%s gives %+v, %v", line, job, err)
				}
				jobs[job.Rank] = job
			}
			if jobs[0].Addr == "" || jobs[0].Addr != jobs[1].Addr || jobs[0].ID != jobs[1].ID {
				t.Errorf("the ranks disagree: %+v", jobs)
			}
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range goodJobs {
		f.Add(c.vars)
	}
	f.Fuzz(func(t *testing.T, vars string) {
		job, err := read(vars)
		if err != nil {
			return
		}
		_, _, err = net.SplitHostPort(job.Addr)
		if err != nil || job.Rank < 0 || job.Rank >= job.Size || job.Size > MaxSize ||
			job.Task.NodeRank < 0 || job.Task.NodeRank >= job.Size ||
			job.LocalRank < 0 || job.LocalSize > job.Size || job.LocalSize != 0 && job.LocalRank >= job.LocalSize {
			t.Fatalf("accepted %+v", job)
		}
	})
}

func FuzzReadSettings(f *testing.F) {
	f.Add("29600-29699", "1.5", "tcp")
	f.Add("7:8", "2m", "1")
	f.Fuzz(func(t *testing.T, ports, duration, word string) {
		for name, value := range map[string]string{"ALLSUM_PORTS": ports, "ALLSUM_SILENCE": duration, "ALLSUM_TRANSPORT": word, "ALLSUM_CALL_SITES": word} {
			s, err := ReadSettings(func(asked string) string { return map[string]string{name: value}[asked] })
			if err != nil && !strings.HasPrefix(err.Error(), name+"="+strconv.Quote(value)) || s.FirstPort > s.LastPort {
				t.Errorf("%s=%q gives %+v, %v", name, value, s, err)
			}
		}
	})
}
