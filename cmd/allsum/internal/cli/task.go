package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/pmix"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/discovery"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// readTask returns this process's place among the tasks of srun or mpirun. Without
// those, the job has one rank. The layout's master stands for MASTER_ADDR and MASTER_PORT.
func readTask(l launch.Layout) (env.Job, error) {
	if inInteractiveStep() {
		return env.Job{Size: 1}, nil
	}
	return env.ReadTask(func(name string) string {
		switch {
		case name == "MASTER_ADDR":
			return l.MasterAddr
		case name == "MASTER_PORT" && l.MasterPort == 0:
			return ""
		case name == "MASTER_PORT":
			return strconv.Itoa(l.MasterPort)
		}
		return os.Getenv(name)
	})
}

// ofPod drops a setting of Kubernetes in a task of srun or mpirun. There it may be
// that of the pod in which the launcher ran.
func ofPod(s Setting) Setting {
	if job, err := env.ReadTask(os.Getenv); err == nil && job.Size > 1 {
		return Setting{}
	}
	return s
}

// placeTask takes the node rank and the master from srun or mpirun, where the user gave none.
func (f *Launch) placeTask(l *launch.Layout) {
	numbered := l.NodeRank == launch.OnArrival || f.nodeRank().Given()
	if f.Err != nil || numbered && l.MasterAddr != "" {
		return
	}
	job, err := readTask(*l)
	switch {
	case err != nil:
		f.Err = UsageError{err}
		return
	case job.Size == 1:
		return
	case l.MinNodes > 0 && job.Size >= l.MinNodes: // each task is a node or a spare, and no other can come
		l.Launchers = job.Size
		l.Closed = true
		if !numbered {
			l.NodeRank = job.Task.NodeRank
		}
	case numbered && job.Size != l.Nodes:
		return
	case job.Size != l.Nodes:
		f.Reject(f.nodeCount(), "%s has started %d tasks, and each would be a node: start %d, one on each host",
			job.Task.Command, job.Size, l.Nodes)
		return
	case !numbered:
		l.NodeRank = job.Task.NodeRank
	}
	if l.MasterAddr == "" {
		f.Err = f.findMaster(l, job)
	}
}

// findMaster fills in the master's address and port, and the job's id.
func (f *Launch) findMaster(l *launch.Layout, job env.Job) error {
	finder, err := discovery.New(job, pmix.Opener())
	if err != nil {
		return UsageError{err}
	}
	filter := os.Getenv("ALLSUM_INTERFACE")
	if f.Flags.Changed("interface") {
		filter = f.Flag("interface").Value
	}
	ctx, cancel := awake.WithTimeout(context.Background(), cmp.Or(l.JoinTimeout, 2*time.Minute))
	defer cancel()
	addr, failure := finder.Find(ctx, filter)
	switch {
	case failure != nil && failure.Code == fault.CodeBadConfig:
		return UsageError{failure}
	case failure != nil:
		return fmt.Errorf("%s; %s", failure.Sentence(), failure.Fix)
	}
	host, port, _ := net.SplitHostPort(addr)
	l.MasterAddr = host
	l.MasterPort, _ = strconv.Atoi(port)
	l.ID = cmp.Or(l.ID, job.ID)
	return nil
}

// warnOfSeparateJobs is for a launcher that was given no number of nodes.
func (f *Launch) warnOfSeparateJobs() {
	job, err := env.Read(os.Getenv)
	if err != nil || job.Task.Command == "" || job.Size == 1 || inInteractiveStep() {
		return
	}
	f.SeparateJobs = fmt.Sprintf("%s has started %d tasks, and each runs a separate job", job.Task.Command, job.Size)
	if job.Rank == 0 {
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s: add --nnodes %d for one job, or --standalone if you mean that", f.SeparateJobs, job.Size))
	}
}

// WarnIfBound warns if a task's ranks will share fewer CPUs than they are. Launchers
// bind a task as if it were one process, and its ranks inherit that.
func (f *Place) WarnIfBound(l launch.Layout) {
	unbind := map[string]string{"mpirun": "mpirun --bind-to none", "mpiexec": "mpiexec -bind-to none", "srun": "srun --cpus-per-task"}
	if f.tasks.Given() && l.NodeRank == 0 && runtime.NumCPU() < l.Procs.N {
		f.Warnings = append(f.Warnings, fmt.Sprintf("this task may use fewer CPUs (%d) than it has ranks (%d), which slows small sizes: see %s",
			runtime.NumCPU(), l.Procs.N, unbind[f.tasks.Source]))
	}
}

// inInteractiveStep reports whether this command was typed into the shell of srun --pty.
// That shell is task 0, and the step's other tasks do not run what is typed. It differs
// from a script in that it has a terminal, and gives each command a process group.
func inInteractiveStep() bool {
	job, err := env.ReadTask(os.Getenv)
	if err != nil || !job.Task.InPTY || job.Rank != 0 || Variable("RANK").Given() { // RANK is from a launcher inside the shell
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	terminal.Close()
	task, _ := strconv.Atoi(os.Getenv("SLURM_TASK_PID")) // 0 stands for this process
	group, err := syscall.Getpgid(task)
	return err == nil && group != syscall.Getpgrp()
}
