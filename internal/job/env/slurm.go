package env

import (
	"fmt"
	"strconv"
	"strings"
)

func slurmStepID(v vars) string { return v.get(v.firstSet("SLURM_STEP_ID", "SLURM_STEPID")) }

// slurmJobID returns an id for the allocation, or "" outside one.
func slurmJobID(v vars) string {
	id := v.get(v.firstSet("SLURM_JOB_ID", "SLURM_JOBID"))
	if id == "" {
		return ""
	}
	return "slurm-" + id
}

// inSlurmStep reports whether srun started this process as one of its tasks. A
// batch script and salloc's shell have a rank and a task count too, but are
// single processes: they have no step, or one with a reserved number.
func inSlurmStep(v vars) bool {
	const firstReserved = 0xfffffff0
	if !v.has("SLURM_PROCID") {
		return false
	}
	step := slurmStepID(v)
	if step == "" {
		return v.has("SLURM_STEP_NUM_TASKS") || v.has("SLURM_STEP_NODELIST")
	}
	n, err := strconv.ParseUint(step, 10, 32)
	return err == nil && n < firstReserved
}

func readSlurm(v vars) (Job, error) {
	size := v.firstSet("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
	job, err := launcherVars{launcher: "Slurm", rank: "SLURM_PROCID", size: size, localRank: "SLURM_LOCALID"}.readRanks(v)
	if err != nil {
		return Job{}, err
	}
	if job.LocalSize, err = slurmLocalSize(v, job); err != nil {
		return Job{}, err
	}
	job.ID = slurmJobID(v)
	if job.ID != "" {
		job.ID += "." + slurmStepID(v)
	}
	host := defaultHost // loopback for a job on one host, whose name may not resolve
	if !v.has("MASTER_ADDR") && !job.oneHost() {
		if host, err = slurmFirstHost(v); err != nil {
			return Job{}, err
		}
	}
	job.Addr, err = storeAddr(v, host, jobPort(v, job.ID))
	return job, err
}

// slurmFirstHost returns the step's first node. The job's node list would be wrong:
// a step may use only some of those nodes.
func slurmFirstHost(v vars) (string, error) {
	const name = "SLURM_STEP_NODELIST"
	if !v.has(name) {
		return "", fmt.Errorf("neither %s nor MASTER_ADDR is set: set MASTER_ADDR to the host of rank 0", name)
	}
	hosts, err := ExpandHosts(v(name))
	if err != nil {
		return "", fmt.Errorf("%s: %w", v.quote(name), err)
	}
	if _, ok := parseHost(hosts[0]); !ok {
		return "", fmt.Errorf("%s: %q is not a host name", v.quote(name), hosts[0])
	}
	return hosts[0], nil
}

// slurmLocalSize returns this node's entry in a list such as "2(x3),1", which
// means 2, 2, 2, 1; or 0 if that is not given.
func slurmLocalSize(v vars, job Job) (int, error) {
	const listName, nodeName = "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"
	if !v.has(listName) || !v.has(nodeName) {
		return 0, nil
	}
	node, err := v.number(nodeName, 0, MaxSize-1)
	if err != nil {
		return 0, err
	}
	for item := range strings.SplitSeq(v.get(listName), ",") {
		tasks, nodes, ok := parseTasks(item)
		switch {
		case !ok:
			return 0, fmt.Errorf("%s: want task counts such as 2(x3),1", v.quote(listName))
		case node >= nodes:
			node -= nodes
		case tasks <= job.LocalRank || tasks > job.Size:
			return 0, fmt.Errorf("%s: %d tasks on this node do not fit local rank %d in a step of %d",
				v.quote(listName), tasks, job.LocalRank, job.Size)
		default:
			return tasks, nil
		}
	}
	return 0, fmt.Errorf("%s has no entry for %s", v.quote(listName), v.quote(nodeName))
}

// parseTasks parses "2" or "2(x3)".
func parseTasks(item string) (tasks, nodes int, ok bool) {
	count, repeat, repeated := strings.Cut(item, "(x")
	if !repeated {
		repeat = "1)"
	}
	repeat, closed := strings.CutSuffix(repeat, ")")
	tasks, errTasks := strconv.Atoi(count)
	nodes, errNodes := strconv.Atoi(repeat)
	return tasks, nodes, closed && errTasks == nil && errNodes == nil && tasks >= 0 && nodes > 0
}
