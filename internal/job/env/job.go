// Package env reads what launchers tell a process about its job: their
// variables, addresses and host lists. It uses neither the network nor the
// process's own environment.
package env

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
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

	Task Task // zero unless srun or an MPI launcher started this process
}

// Read finds the job in the variables that getenv returns; empty counts as
// unset. Errors quote the variable at fault and its value.
//
// One launcher may run under another, whose variables it inherits. So all values
// come from a single launcher. It is the first of these whose variables are set: RANK
// and WORLD_SIZE, Open MPI, MVAPICH, MPICH, and a Slurm step. Only MASTER_ADDR,
// MASTER_PORT and ALLSUM_JOB_ID count under any launcher.
func Read(getenv func(string) string) (Job, error) { return readWith(readLauncher, getenv) }

// ReadTask is like Read, but looks only at srun and the MPI launchers. It is for a
// process that starts ranks, to which RANK and WORLD_SIZE mean nothing.
func ReadTask(getenv func(string) string) (Job, error) { return readWith(readScheduler, getenv) }

func readWith(reader func(vars) (Job, error), v vars) (Job, error) {
	job, err := reader(v)
	if err != nil {
		return Job{}, err
	}
	job.ID = cmp.Or(v.get("ALLSUM_JOB_ID"), job.ID)
	return job, nil
}

func readLauncher(v vars) (Job, error) {
	if v.has(torch.rank) && v.has(torch.size) {
		return readTorch(v)
	}
	job, err := readScheduler(v)
	if err != nil {
		return Job{}, err
	}
	// Job scripts often export only one of RANK and WORLD_SIZE. That is harmless if
	// another launcher has described the job, unless RANK contradicts it.
	if job.Launcher == "" && v.has(torch.size) {
		return Job{}, torch.incomplete(v)
	}
	if v.has(torch.rank) {
		rank, err := v.number(torch.rank, 0, MaxSize-1)
		if err != nil || job.Launcher == "" || rank != job.Rank {
			return Job{}, torch.incomplete(v)
		}
	}
	return job, nil
}

// readScheduler reads the launchers that know nothing of a store.
func readScheduler(v vars) (Job, error) {
	switch {
	case v.has(openMPI.rank):
		return readOpenMPI(v)
	case v.has(mvapich.rank):
		return readPMI(v, mvapich, "mpirun_rsh ... MASTER_ADDR=HOST PROGRAM")
	case v.has(mpich.rank) && (v.has(mpich.localRank) || !inSlurmStep(v)):
		// Without a local rank, the PMI variables in a step are those of srun --mpi=pmi2.
		return readPMI(v, mpich, "mpiexec -genv MASTER_ADDR HOST")
	case inSlurmStep(v):
		return readSlurm(v)
	}
	addr, err := storeAddr(v, defaultHost, defaultPort)
	return Job{Size: 1, LocalSize: 1, Addr: addr}, err
}

// launcherVars holds the names of one launcher's variables.
type launcherVars struct {
	launcher                         string
	rank, size, localRank, localSize string
}

var (
	torch   = launcherVars{"RANK and WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"}
	openMPI = launcherVars{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"}
	mvapich = launcherVars{"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"}
	mpich   = launcherVars{"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}
)

// incomplete returns the error for a rank without a size, or the reverse.
func (l launcherVars) incomplete(v vars) error {
	set, unset := l.rank, l.size
	if !v.has(set) {
		set, unset = unset, set
	}
	return fmt.Errorf("%s is set, but %s is not", v.quote(set), unset)
}

// readRanks returns a job with only its launcher, ranks and sizes.
func (l launcherVars) readRanks(v vars) (job Job, err error) {
	if !v.has(l.rank) || !v.has(l.size) {
		return Job{}, l.incomplete(v)
	}
	job.Launcher = l.launcher
	if job.Rank, job.Size, err = rankAndSize(v, l.rank, l.size); err != nil {
		return Job{}, err
	}
	if job.LocalRank, job.LocalSize, err = rankAndSize(v, l.localRank, l.localSize); err != nil {
		return Job{}, err
	}
	if job.LocalSize > job.Size {
		return Job{}, fmt.Errorf("%s is more than %s", v.quote(l.localSize), v.quote(l.size))
	}
	return job, nil
}

// rankAndSize reads two variables, either of which may be unset.
func rankAndSize(v vars, rankName, sizeName string) (rank, size int, err error) {
	if size, err = v.number(sizeName, 1, MaxSize); err != nil {
		return 0, 0, err
	}
	if rank, err = v.number(rankName, 0, MaxSize-1); err != nil {
		return 0, 0, err
	}
	if size > 0 && rank >= size {
		return 0, 0, fmt.Errorf("%s with %s: ranks count from 0 to %d", v.quote(rankName), v.quote(sizeName), size-1)
	}
	return rank, size, nil
}

// oneHost reports whether all ranks are known to be on this host.
func (j Job) oneHost() bool { return j.Size == 1 || j.LocalSize == j.Size }

func readTorch(v vars) (Job, error) {
	job, err := torch.readRanks(v)
	if err != nil {
		return Job{}, err
	}
	runID := v.get("TORCHELASTIC_RUN_ID")
	switch {
	case v.get("ALLSUM_RUN") == "1":
		job.Launcher = "allsum run"
	case runID != "" || v.has("TORCHELASTIC_USE_AGENT_STORE"):
		job.Launcher = "torchrun"
	}
	if runID != "none" { // torchrun's default
		job.ID = runID
	}
	job.ExternalStore = v("TORCHELASTIC_USE_AGENT_STORE") == "True"
	job.Addr, err = storeAddr(v, defaultHost, defaultPort)
	return job, err
}

// storeAddr returns the store's address. The host and the port are the defaults
// for MASTER_ADDR and MASTER_PORT.
func storeAddr(v vars, host string, port int) (string, error) {
	addr, err := joinAddr(cmp.Or(v.get("MASTER_ADDR"), host), v("MASTER_PORT"), port)
	bad, ok := errors.AsType[*AddrError](err)
	if !ok {
		return addr, err
	}
	name := "MASTER_ADDR"
	if bad.InPort {
		name = "MASTER_PORT"
	}
	return "", fmt.Errorf("%s: %s", v.quote(name), bad.Reason)
}

// jobPort derives a port from the launcher's id and the user's, so that jobs
// that share a host are unlikely to share a port.
func jobPort(v vars, launcherID string) int {
	id := launcherID + v.get("ALLSUM_JOB_ID")
	if id == "" {
		return defaultPort
	}
	return PortFor(id)
}

// PortFor derives a port from an id. It is below torchrun's ports (29400, 29500),
// Kubernetes' node ports (30000 and up) and Linux's ephemeral ones (32768 and up).
func PortFor(id string) int {
	const first, count = 20000, 9000
	return first + int(crc32.ChecksumIEEE([]byte(id))%count)
}

// vars looks up environment variables. A blank value counts as unset.
type vars func(string) string

func (v vars) get(name string) string { return strings.TrimSpace(v(name)) }
func (v vars) has(name string) bool   { return v.get(name) != "" }

// firstSet returns the first of the names that is set, or else the first.
func (v vars) firstSet(names ...string) string {
	for _, name := range names {
		if v.has(name) {
			return name
		}
	}
	return names[0]
}

// quote returns NAME=value, with the value in quotes unless it is short and plain.
func (v vars) quote(name string) string {
	const longest = 200
	value := v(name)
	if len(value) > longest {
		return fmt.Sprintf("%s=%.*q...", name, longest, value)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
		value = strconv.Quote(value)
	}
	return name + "=" + value
}

// number returns a variable's value, from least to most, or 0 if it is unset.
func (v vars) number(name string, least, most int) (int, error) {
	if !v.has(name) {
		return 0, nil
	}
	n, err := strconv.Atoi(v.get(name))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s: want a whole number from %d to %d", v.quote(name), least, most)
	}
	return n, nil
}
