package env

import (
	"fmt"
	"strconv"
	"strings"
)

func slurmStepID(e env) string { return e.get(e.firstSet("SLURM_STEP_ID", "SLURM_STEPID")) }

// slurmJobID returns an id for the allocation, or "" outside one.
func slurmJobID(e env) string {
	id := e.get(e.firstSet("SLURM_JOB_ID", "SLURM_JOBID"))
	if id == "" {
		return ""
	}
	return "slurm-" + id
}

// inSlurmStep reports whether srun started this process as one of its tasks. A
// batch script and salloc's shell have a rank and a task count too, but are
// single processes: they have no step, or one with a reserved number.
func inSlurmStep(e env) bool {
	const firstReserved = 0xfffffff0
	if !e.has("SLURM_PROCID") {
		return false
	}
	step := slurmStepID(e)
	if step == "" {
		return e.has("SLURM_STEP_NUM_TASKS") || e.has("SLURM_STEP_NODELIST")
	}
	n, err := strconv.ParseUint(step, 10, 32)
	return err == nil && n < firstReserved
}

func readSlurm(e env) (Job, error) {
	job, err := family{
		launcher:  "Slurm",
		rank:      "SLURM_PROCID",
		size:      e.firstSet("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
		localRank: "SLURM_LOCALID",
	}.place(e)
	if err != nil {
		return Job{}, err
	}
	if job.LocalSize, err = slurmLocalSize(e, job); err != nil {
		return Job{}, err
	}
	if job.ID = slurmJobID(e); job.ID != "" {
		job.ID += "." + slurmStepID(e)
	}
	host := defaultHost // on one host, also because a node's name need not resolve
	if !e.has("MASTER_ADDR") && !job.oneHost() {
		if host, err = slurmFirstHost(e); err != nil {
			return Job{}, err
		}
	}
	job.Addr, err = master(e, host, jobPort(e, job.ID))
	return job, err
}

// slurmFirstHost returns the step's first node. The job's list will not do: a
// step may use only some of its nodes.
func slurmFirstHost(e env) (string, error) {
	const name = "SLURM_STEP_NODELIST"
	if !e.has(name) {
		return "", fmt.Errorf("neither %s nor MASTER_ADDR is set: set MASTER_ADDR to the host of rank 0", name)
	}
	hosts, err := ExpandHosts(e(name))
	if err != nil {
		return "", fmt.Errorf("%s: %w", e.quote(name), err)
	}
	if _, ok := parseHost(hosts[0]); !ok {
		return "", fmt.Errorf("%s: %q is not a host name", e.quote(name), hosts[0])
	}
	return hosts[0], nil
}

// slurmLocalSize returns this node's entry in a list such as "2(x3),1", which
// means 2, 2, 2, 1; or 0 if that is not given.
func slurmLocalSize(e env, job Job) (int, error) {
	const listName, nodeName = "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"
	if !e.has(listName) || !e.has(nodeName) {
		return 0, nil
	}
	node, err := e.number(nodeName, 0, MaxSize-1)
	if err != nil {
		return 0, err
	}
	for item := range strings.SplitSeq(e.get(listName), ",") {
		tasks, nodes, ok := parseTasks(item)
		switch {
		case !ok:
			return 0, fmt.Errorf("%s: want task counts such as 2(x3),1", e.quote(listName))
		case node >= nodes:
			node -= nodes
		case tasks <= job.LocalRank || tasks > job.Size:
			return 0, fmt.Errorf("%s: %d tasks on this node do not fit local rank %d in a step of %d",
				e.quote(listName), tasks, job.LocalRank, job.Size)
		default:
			return tasks, nil
		}
	}
	return 0, fmt.Errorf("%s has no entry for %s", e.quote(listName), e.quote(nodeName))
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
