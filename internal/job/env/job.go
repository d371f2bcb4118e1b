// Package env reads what launchers tell a process about its job: their
// variables, addresses and host lists. It uses neither the network nor the
// process's own environment.
package env

import (
	"cmp"
	"fmt"
	"hash/crc32"
)

// MaxSize is the most ranks in a job, and the most hosts in a list.
const MaxSize = 1 << 20

// A Job is one process's place in a job.
type Job struct {
	// Launcher is a short name for people, such as "torchrun" or "Slurm".
	// It is empty if no launcher's variables are set; the job then has one rank.
	Launcher string

	Rank, Size int
	LocalRank  int // among the ranks of this host; 0 if not given
	LocalSize  int // 0 if not known

	Addr          string // the store's host:port
	ExternalStore bool   // the launcher serves the store, and not rank 0

	// ID is the same on all ranks of the job, also across restarts. It may be empty.
	ID string
}

// Read finds the job in the variables that getenv returns; empty counts as
// unset. Errors quote the variable at fault and its value.
//
// Launchers nest, and the outer one's variables are inherited. So all values
// come from one family, the first that is set of: RANK and WORLD_SIZE, Open MPI,
// MVAPICH, MPICH, and a Slurm step. Only MASTER_ADDR, MASTER_PORT and
// ALLSUM_JOB_ID count under any launcher.
func Read(getenv func(string) string) (Job, error) {
	e := env(getenv)
	job, err := readLauncher(e)
	if err != nil {
		return Job{}, err
	}
	job.ID = cmp.Or(e.get("ALLSUM_JOB_ID"), job.ID)
	return job, nil
}

func readLauncher(e env) (Job, error) {
	if e.has(torch.rank) && e.has(torch.size) {
		return readTorch(e)
	}
	job, err := readScheduler(e)
	if err != nil {
		return Job{}, err
	}
	// Job scripts often export half of the pair. That is harmless where a launcher
	// has told the rest, unless RANK says something else.
	if job.Launcher == "" && e.has(torch.size) {
		return Job{}, torch.incomplete(e)
	}
	if e.has(torch.rank) {
		if rank, err := e.number(torch.rank, 0, MaxSize-1); err != nil || job.Launcher == "" || rank != job.Rank {
			return Job{}, torch.incomplete(e)
		}
	}
	return job, nil
}

// readScheduler reads the launchers that know nothing of a store.
func readScheduler(e env) (Job, error) {
	switch {
	case e.has(openMPI.rank):
		// Not Slurm's step: mpirun starts its daemons in one, but its own host's ranks outside it.
		return readMPI(e, openMPI, e.get("PMIX_NAMESPACE"), "mpirun -x MASTER_ADDR=HOST")
	case e.has(mvapich.rank):
		return readMPI(e, mvapich, slurmJobID(e), "mpirun_rsh ... MASTER_ADDR=HOST PROGRAM")
	case e.has(mpich.rank) && (e.has(mpich.localRank) || !inSlurmStep(e)):
		// Without a local rank, the PMI variables in a step are those of srun --mpi=pmi2.
		return readMPI(e, mpich, slurmJobID(e), "mpiexec -genv MASTER_ADDR HOST")
	case inSlurmStep(e):
		return readSlurm(e)
	}
	addr, err := master(e, defaultHost, defaultPort)
	return Job{Size: 1, LocalSize: 1, Addr: addr}, err
}

// A family is the names of one launcher's variables.
type family struct {
	launcher                         string
	rank, size, localRank, localSize string
}

var (
	torch   = family{"RANK and WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"}
	openMPI = family{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"}
	mvapich = family{"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"}
	mpich   = family{"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}
)

// incomplete returns the error for a rank without a size, or the reverse.
func (f family) incomplete(e env) error {
	set, unset := f.rank, f.size
	if !e.has(set) {
		set, unset = unset, set
	}
	return fmt.Errorf("%s is set, but %s is not", e.quote(set), unset)
}

// place returns a job with its launcher, ranks and sizes.
func (f family) place(e env) (job Job, err error) {
	if !e.has(f.rank) || !e.has(f.size) {
		return Job{}, f.incomplete(e)
	}
	job.Launcher = f.launcher
	if job.Rank, job.Size, err = rankAndSize(e, f.rank, f.size); err != nil {
		return Job{}, err
	}
	if job.LocalRank, job.LocalSize, err = rankAndSize(e, f.localRank, f.localSize); err != nil {
		return Job{}, err
	}
	if job.LocalSize > job.Size {
		return Job{}, fmt.Errorf("%s is more than %s", e.quote(f.localSize), e.quote(f.size))
	}
	return job, nil
}

// rankAndSize reads two variables, either of which may be unset.
func rankAndSize(e env, rankName, sizeName string) (rank, size int, err error) {
	if size, err = e.number(sizeName, 1, MaxSize); err != nil {
		return 0, 0, err
	}
	if rank, err = e.number(rankName, 0, MaxSize-1); err != nil {
		return 0, 0, err
	}
	if size > 0 && rank >= size {
		return 0, 0, fmt.Errorf("%s with %s: ranks count from 0 to %d", e.quote(rankName), e.quote(sizeName), size-1)
	}
	return rank, size, nil
}

// oneHost reports whether all ranks are known to be on this host.
func (j Job) oneHost() bool { return j.Size == 1 || j.LocalSize == j.Size }

func readTorch(e env) (Job, error) {
	job, err := torch.place(e)
	if err != nil {
		return Job{}, err
	}
	runID := e.get("TORCHELASTIC_RUN_ID")
	switch {
	case e.get("ALLSUM_RUN") == "1":
		job.Launcher = "allsum run"
	case runID != "" || e.has("TORCHELASTIC_USE_AGENT_STORE"):
		job.Launcher = "torchrun"
	}
	if runID != "none" { // torchrun's default
		job.ID = runID
	}
	job.ExternalStore = e("TORCHELASTIC_USE_AGENT_STORE") == "True"
	job.Addr, err = master(e, defaultHost, defaultPort)
	return job, err
}

// readMPI reads a launcher that does not say where rank 0 is.
func readMPI(e env, f family, id, example string) (Job, error) {
	job, err := f.place(e)
	if err != nil {
		return Job{}, err
	}
	if !e.has("MASTER_ADDR") && !job.oneHost() {
		return Job{}, fmt.Errorf("MASTER_ADDR is not set, and not all ranks of %s are known to be on this host: "+
			"%s does not tell where rank 0 is, so name its host, as in %q", e.quote(f.size), f.launcher, example)
	}
	job.ID = id
	job.Addr, err = master(e, defaultHost, jobPort(e, id))
	return job, err
}

// master returns the store's address. The arguments stand in for what
// MASTER_ADDR and MASTER_PORT leave open.
func master(e env, host string, port int) (string, error) {
	addr, err := joinAddr(cmp.Or(e.get("MASTER_ADDR"), host), e("MASTER_PORT"), port)
	if err == nil {
		return addr, nil
	}
	name := "MASTER_ADDR"
	if err.InPort {
		name = "MASTER_PORT"
	}
	return "", fmt.Errorf("%s: %s", e.quote(name), err.Reason)
}

// jobPort derives a port from the launcher's id and the user's, so that jobs
// that share a host are unlikely to share a port. It is below torchrun's ports
// (29400, 29500), Kubernetes' node ports (30000 and up) and Linux's ephemeral
// ones (32768 and up).
func jobPort(e env, launcherID string) int {
	const first, count = 20000, 9000
	id := launcherID + e.get("ALLSUM_JOB_ID")
	if id == "" {
		return defaultPort
	}
	return first + int(crc32.ChecksumIEEE([]byte(id))%count)
}
