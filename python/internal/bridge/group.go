package bridge

import (
	"errors"
	"time"

	"github.com/allsum-go/allsum/internal/engine"
)

// A group is one of PyTorch's process groups.
type group struct {
	*engine.Group
	job *job
	// issuing is a lock. Python's threads may use one group at the same time, and the engine refuses that.
	issuing chan struct{}
}

// A job is what a joined group shares with its subgroups.
type job struct {
	joined *engine.Group
	global globalRanks
	arrays arrays
}

// groupInfo describes a new group.
type groupInfo struct {
	Handle    int64  `json:"handle"`
	ID        uint64 `json:"id"` // in the monitor's status
	SharesGPU bool   `json:"shares_gpu"`
	WhyNoIPC  string `json:"why_no_ipc"`
}

func (j *job) addGroup(g *engine.Group) groupInfo {
	info := groupInfo{Handle: groups.add(&group{g, j, make(chan struct{}, 1)}), ID: g.ID(), SharesGPU: g.SharesGPU()}
	if why := whyNoIPC.Swap(nil); why != nil {
		info.WhyNoIPC = *why
	}
	return info
}

func (g *group) result(err error) Reply {
	if err != nil {
		return g.job.global.fail(err)
	}
	return Reply{}
}

// lock waits for its turn to issue calls. If it is interrupted, nothing has been issued, so the job goes on.
func (g *group) lock(r *Request) error {
	select {
	case g.issuing <- struct{}{}:
		return nil
	default:
	}
	for {
		select {
		case g.issuing <- struct{}{}:
			return nil
		case <-time.After(engine.InterruptInterval):
			if err := r.interrupted(); err != nil {
				return err
			}
		}
	}
}

func (g *group) unlock() { <-g.issuing }

func (r *Request) interrupted() error {
	if r.Interrupt == nil {
		return nil
	}
	return r.Interrupt()
}

type subgroupSettings struct {
	Ranks   []int
	Timeout time.Duration
	Site    int64
}

func (g *group) subgroup(r *Request, s subgroupSettings) Reply {
	if r.InSignalHandler {
		return fail(errInHandler)
	}
	if err := g.lock(r); err != nil {
		return fail(err)
	}
	defer g.unlock()
	sub, err := g.Subgroup(r.context(s.Timeout, s.Site), s.Ranks)
	if err != nil {
		return g.result(err)
	}
	return reply(g.job.addGroup(sub))
}

// close waits until the other ranks have accepted this one's calls. An interrupt ends the job.
func (g *group) close(r *Request) Reply {
	if r.InSignalHandler { // Close would wait for the call that the handler has interrupted
		g.Abort(errors.New("a signal handler has destroyed the group during a call"))
		return Reply{}
	}
	closed := make(chan error, 1)
	go func() { closed <- g.Close() }()
	for {
		select {
		case err := <-closed:
			groups.remove(r.Handle)
			if g.Group == g.job.joined {
				g.job.arrays.freeAll()
			}
			if errors.Is(err, ErrSignal) { // the program has had that as an exception
				err = nil
			}
			return g.result(err)
		case <-time.After(engine.InterruptInterval):
			if err := r.interrupted(); err != nil {
				g.Abort(err)
			}
		}
	}
}
