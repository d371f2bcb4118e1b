package discovery

import (
	"cmp"
	"fmt"
	"net"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// advise gives a failed rendezvous a fix for this launcher. The usual ones are for
// ranks that the user starts and addresses by hand.
func (f *Finder) advise(failure *fault.Fault) *fault.Fault {
	task := f.job.Task
	host, _, _ := net.SplitHostPort(f.job.Addr)
	advised := *failure
	var fix string
	switch {
	case failure.Reason == fault.Unresolved && task.Search == env.FirstNode:
		fix = fmt.Sprintf("%s is Slurm's name for a node, and scontrol did not give its address here: "+
			"set MASTER_ADDR to the address of rank 0's host, which `scontrol show node` gives as NodeAddr", host)
	case failure.Reason == fault.Refused && task.Search == env.AtAddr && f.job.LocalSize != f.job.Size:
		fix = fmt.Sprintf("set MASTER_ADDR or --master-addr to the host on which %s starts rank 0; if %s is that host, read rank 0's output", task.Command, host)
	case failure.Reason == fault.Refused || failure.Reason == fault.MissingRank:
		fix = f.fixMissingTask()
	}
	advised.Fix = cmp.Or(failure.Fix, fix)

	// Where the ranks are not in the order of the nodes, it need not be rank 0 that is missing.
	if failure.Reason == fault.Refused && failure.Alone && task.NodeRank != f.job.Rank && task.NodeRank != 0 {
		missing := "the first task on " + host
		if f.job.Rank != 0 {
			missing = "rank 0 or " + missing
		}
		advised.Culprits = nil
		advised.Text = fmt.Sprintf("waiting for the store: nothing listens at the master port, so %s is not running", missing)
	}
	return &advised
}

func (f *Finder) fixMissingTask() string {
	fix := fmt.Sprintf("read the standard error of the missing tasks, which may have ended with an error; every task of %s must run this program", f.job.Task.Command)
	if f.job.Task.InPTY {
		fix += ". In the shell of `srun --pty`, type `allsum check --standalone` for this host, or `srun --overlap allsum check` for all tasks"
	}
	return fix
}
