package launch

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/lists"
)

// A user signal is one by which a person or a scheduler tells the ranks something, such as
// to save their state. It goes from any launcher through the coordinator to all nodes.

var allUserSignals = []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU}

// userSignals returns those that do not end the job.
func (j Job) userSignals() []syscall.Signal {
	endsJob := func(sig syscall.Signal) bool { return slices.Contains(j.Signals, sig) }
	return slices.DeleteFunc(slices.Clone(allUserSignals), endsJob)
}

// sameSignalTime is the time within which one signal on several nodes counts once.
// Slurm sends it to the launchers of all nodes.
const sameSignalTime = 2 * time.Second

// A passedSignal says when the coordinator last passed on a signal, and for whom.
type passedSignal struct {
	from *participant
	at   time.Time
}

func (c *coordinator) onUserSignal(from *participant, sig syscall.Signal) {
	if last := c.passedSignals[sig]; last.from != from && time.Since(last.at) < sameSignalTime {
		return
	}
	c.passedSignals[sig] = passedSignal{from, time.Now()}
	c.tellMembers(message{Signal: sig})
}

// noteOwnUserSignals records, in a job of Slurm's, when the agent itself gets a user signal.
// Slurm has then sent it to every process of the step, and the ranks must not get it twice.
func (n *node) noteOwnUserSignals() {
	if os.Getenv("SLURM_JOB_ID") == "" {
		return
	}
	n.fromSlurm = map[syscall.Signal]*atomic.Pointer[time.Time]{}
	for _, sig := range n.Job.userSignals() {
		last := new(atomic.Pointer[time.Time])
		last.Store(new(time.Time))
		n.fromSlurm[sig] = last
		signals := make(chan os.Signal, 1)
		notify(signals, sig)
		go func() {
			for range signals {
				last.Store(new(time.Now()))
			}
		}()
	}
}

// sentBySlurm reports whether Slurm is giving the ranks a signal that has just arrived.
func (n *node) sentBySlurm(sig syscall.Signal) bool {
	last := n.fromSlurm[sig]
	if last == nil {
		return false
	}
	time.Sleep(sameSignalTime / 2) // it may reach this node later than another
	return time.Since(*last.Load()) < sameSignalTime
}

// passSignal sends a user signal to the ranks that catch it, in the background. It would kill the others.
func (n *node) passSignal(ranks []*rank, sig syscall.Signal) {
	if !slices.Contains(allUserSignals, sig) { // it came over the network
		return
	}
	rankOf := map[int]int{} // by process id
	for _, r := range ranks {
		rankOf[r.PID] = r.Rank
	}
	go func() {
		if n.sentBySlurm(sig) {
			return
		}
		var missed []int
		tree := procgroup.ReadTree()
		for _, child := range tree[os.Getpid()] {
			if rank, ok := rankOf[child.PID]; ok && !tree.SignalHandlers(child.PID, sig) {
				missed = append(missed, rank)
			}
		}
		if len(missed) > 0 {
			n.launcher.notice(fmt.Sprintf("%s was not passed to %s on %s: no handler for it was found",
				signalName(sig), lists.Ranks(lists.Distinct(missed)), n.Host))
		}
	}()
}
