package env

import (
	"fmt"
	"math"
)

func readOpenMPI(v vars) (Job, error) {
	// The id is not Slurm's step: mpirun starts its daemons in a step, but the ranks
	// of its own host outside it.
	id := v.get("PMIX_NAMESPACE")
	task := Task{Command: "mpirun", MasterUsage: "mpirun -x MASTER_ADDR=HOST"}
	if id != "" {
		task.Search = PMIx
	}
	return readMPI(v, openMPI, id, task)
}

// readPMI reads MPICH, or a launcher that derives from it.
func readPMI(v vars, l launcherVars, masterUsage string) (Job, error) {
	fd, err := v.number("PMI_FD", 0, math.MaxInt32)
	if err != nil {
		return Job{}, err
	}
	task := Task{Command: "mpiexec", MasterUsage: masterUsage, PMIFD: fd, AnyPort: !v.has("MASTER_PORT")}
	if v.has("PMI_FD") {
		task.Search = PMI
	}
	return readMPI(v, l, slurmJobID(v), task)
}

// readMPI reads an MPI launcher. The task's Search is the one that the launcher offers.
func readMPI(v vars, l launcherVars, id string, task Task) (Job, error) {
	job, err := l.readRanks(v)
	if err != nil {
		return Job{}, err
	}
	switch {
	case v.has("MASTER_ADDR") || job.oneHost():
		task.Search = AtAddr
	case task.Search == AtAddr:
		return Job{}, fmt.Errorf("MASTER_ADDR is not set, and not all ranks of %s are known to be on this host: "+
			"%s does not tell where rank 0 is, so name its host, as in %q", v.quote(l.size), l.launcher, task.MasterUsage)
	}
	task.NodeRank = job.Rank
	job.Task = task
	job.ID = id
	job.Addr, err = storeAddr(v, defaultHost, jobPort(v, id))
	return job, err
}
