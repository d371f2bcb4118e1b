package env

import (
	"fmt"
	"slices"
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
	if !v.has("SLURM_PROCID") || hasInheritedStep(v) {
		return false
	}
	step := slurmStepID(v)
	if step == "" {
		return v.has("SLURM_STEP_NUM_TASKS") || v.has("SLURM_STEP_NODELIST")
	}
	n, err := strconv.ParseUint(step, 10, 32)
	return err == nil && n < firstReserved
}

// hasInheritedStep reports whether this is a batch script that was submitted from a step
// of another job, such as a shell of srun --pty. sbatch passes on that step's variables.
// They show as false if they put no task on this node, or more than one.
func hasInheritedStep(v vars) bool {
	aloneOnNode := v.get("SLURM_PROCID") == "0" && v.get("SLURM_GTIDS") == "0"
	if !aloneOnNode || v.get("ENVIRONMENT") != "BATCH" || !v.has("SLURMD_NODENAME") {
		return false
	}
	hosts, err := slurmHosts(v)
	if err != nil {
		return false
	}
	node := slices.Index(hosts, v.get("SLURMD_NODENAME"))
	tasks, _, _ := slurmTasks(v, Job{Size: MaxSize}, node) // readSlurm reports a bad list
	return node < 0 || tasks > 1
}

func readSlurm(v vars) (Job, error) {
	size := v.firstSet("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
	job, err := launcherVars{launcher: "Slurm", rank: "SLURM_PROCID", size: size, localRank: "SLURM_LOCALID"}.readRanks(v)
	if err != nil {
		return Job{}, err
	}
	job.ID = slurmJobID(v)
	if job.ID != "" {
		job.ID += "." + slurmStepID(v)
	}
	hosts, hostsErr := slurmHosts(v) // a job on one host, or with MASTER_ADDR, can do without them
	node, err := slurmNodeIndex(v, hosts)
	if err != nil {
		return Job{}, err
	}
	var tasksBefore int
	job.LocalSize, tasksBefore, err = slurmTasks(v, job, node)
	if err != nil {
		return Job{}, err
	}

	job.Task = Task{Command: "srun", NodeRank: job.Rank, InPTY: v.has("SLURM_PTY_PORT")}
	host := defaultHost // loopback for a job on one host, whose name may not resolve
	switch {
	case job.oneHost():
	case hostsErr != nil && !v.has("MASTER_ADDR"):
		return Job{}, hostsErr
	case hostsErr != nil:
	case !v.has("MASTER_ADDR") || v.get("MASTER_ADDR") == hosts[0]: // scripts take the first node for rank 0's
		host = hosts[0]
		job.Task.Search = FirstNode
		if job.LocalSize > 0 {
			job.Task.NodeRank = tasksBefore + job.LocalRank
		}
	}
	job.Addr, err = storeAddr(v, host, jobPort(v, job.ID))
	return job, err
}

// slurmHosts returns the step's nodes. The job's node list would be wrong: a step may
// use only some of those nodes.
func slurmHosts(v vars) ([]string, error) {
	const name = "SLURM_STEP_NODELIST"
	if !v.has(name) {
		return nil, fmt.Errorf("neither %s nor MASTER_ADDR is set: set MASTER_ADDR to the host of rank 0", name)
	}
	hosts, err := ExpandHosts(v(name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.quote(name), err)
	}
	if _, ok := parseHost(hosts[0]); !ok {
		return nil, fmt.Errorf("%s: %q is not a host name", v.quote(name), hosts[0])
	}
	return hosts, nil
}

// slurmNodeIndex returns this node's place among the step's, or -1 if that is not given.
// SLURM_NODEID is the second choice: in a heterogeneous job it counts component by
// component, while the lists of nodes and of tasks are sorted by name.
func slurmNodeIndex(v vars, hosts []string) (int, error) {
	index := slices.Index(hosts, v.get("SLURMD_NODENAME"))
	if index >= 0 || !v.has("SLURM_NODEID") {
		return index, nil
	}
	return v.number("SLURM_NODEID", 0, MaxSize-1)
}

// slurmTasks returns a node's entry in a list such as "2(x3),1", which means 2, 2, 2, 1,
// and the sum of the entries before it. Both are 0 if that is not given.
func slurmTasks(v vars, job Job, node int) (here, before int, err error) {
	const listName = "SLURM_STEP_TASKS_PER_NODE"
	if !v.has(listName) || node < 0 {
		return 0, 0, nil
	}
	for item := range strings.SplitSeq(v.get(listName), ",") {
		tasks, nodes, ok := parseTasks(item)
		if !ok {
			return 0, 0, fmt.Errorf("%s: want task counts such as 2(x3),1", v.quote(listName))
		}
		before += tasks * min(nodes, node)
		switch {
		case node >= nodes:
			node -= nodes
		case tasks <= job.LocalRank || tasks > job.Size-before:
			return 0, 0, fmt.Errorf("%s: %d tasks on this node do not fit local rank %d in a step of %d",
				v.quote(listName), tasks, job.LocalRank, job.Size)
		default:
			return tasks, before, nil
		}
	}
	return 0, 0, fmt.Errorf("%s has no entry for %s", v.quote(listName), v.quote("SLURM_NODEID"))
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
	return tasks, nodes, closed && errTasks == nil && errNodes == nil && tasks >= 0 && tasks <= MaxSize && nodes > 0
}
