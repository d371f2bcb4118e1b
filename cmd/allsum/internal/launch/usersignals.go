package launch

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/lists"
)

// A user signal is one by which a person or a scheduler tells the ranks something, such as
// to save their state. It goes from any launcher through the coordinator to all nodes.

// userSignals returns SIGUSR1 and SIGUSR2, except those that end the job.
func (j Job) userSignals() []syscall.Signal {
	endsJob := func(sig syscall.Signal) bool { return slices.Contains(j.Signals, sig) }
	return slices.DeleteFunc([]syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2}, endsJob)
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
	c.broadcast(message{Signal: sig})
}

// passSignal sends a user signal to the ranks that catch it. It would kill the others.
func (n *node) passSignal(ranks []*rank, sig syscall.Signal) {
	if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 { // it came over the network
		return
	}
	var missed []int
	tree := procgroup.ReadTree()
	for _, r := range ranks {
		if r.exitedAt.IsZero() && !tree.SignalHandlers(r.PID, sig) {
			missed = append(missed, r.Rank)
		}
	}
	if len(missed) > 0 {
		n.launcher.noticeLater(fmt.Sprintf("%s was not passed to %s on %s: no handler for it was found",
			signalName(sig), lists.Ranks(missed), n.Host))
	}
}
