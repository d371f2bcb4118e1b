package allsum

import (
	"context"

	"github.com/allsum-go/allsum/internal/engine"
)

// A Group is a set of ranks that make collective calls together.
//
// One goroutine at a time issues calls to a group, by Do, Start, Split and Subgroup; a
// second gets [ErrArgument]. Everything else is safe from any goroutine, Post too, and
// different groups can be used side by side.
//
// The nil group, which Split may return, has no ranks. Its Rank is -1, its calls return
// ErrArgument, and its Abort and Close do nothing.
type Group engine.Group

func (g *Group) engine() *engine.Group { return (*engine.Group)(g) }

// Join waits for all ranks of a job, and returns their group, connected. The
// context matters only until then.
//
// An error wraps [ErrConfig], or is an [*Error] that names the ranks that did not
// come, came twice, or have other settings than the rest.
func Join(ctx context.Context, cfg Config) (*Group, error) {
	g, err := engine.Join(ctx, engine.Config(cfg), engine.Options{})
	return (*Group)(g), err
}

// Rank returns this rank's number in the group.
func (g *Group) Rank() int {
	if g == nil {
		return -1
	}
	return g.engine().Rank()
}

// Size returns the number of ranks.
func (g *Group) Size() int {
	if g == nil {
		return 0
	}
	return g.engine().Size()
}

// LocalRank returns this rank's number among the group's ranks on its host. In
// a joined group that is Config.LocalRank, unless two ranks there gave the same.
func (g *Group) LocalRank() int {
	if g == nil {
		return -1
	}
	return g.engine().LocalRank()
}

// Host returns the number of a rank's host, or -1 if there is no such rank.
// Hosts are numbered from 0, in the order of their lowest ranks. Ranks are on
// one host if they can hand each other memory; names do not matter.
func (g *Group) Host(rank int) int {
	if g == nil {
		return -1
	}
	return g.engine().Host(rank)
}

// Transports names what has carried this rank's data so far: "shm", "tcp", and
// what NCCL took, such as "nccl/p2p" or "nccl/ib", or "cuda-ipc" if the ranks share
// a GPU and do without NCCL.
func (g *Group) Transports() []string {
	if g == nil {
		return nil
	}
	return g.engine().Transports()
}

// Err returns nil while the group can be used, and then what calls return: the
// verdict, or [ErrClosed].
func (g *Group) Err() error {
	if g == nil {
		return engine.ErrNilGroup
	}
	return g.engine().Err()
}

// Do runs calls, after any that were started before, and returns when their
// results are ready. Collectives run in order; sends and receives run at the
// same time as the collectives and as each other. Once Do returns, nothing
// touches their buffers.
//
// On a GPU the sends and receives go first; docs/gpu.md lists how NCCL differs.
//
// If ctx ends before the calls do, the job ends.
func (g *Group) Do(ctx context.Context, calls ...Call) error {
	if g == nil {
		return engine.ErrNilGroup
	}
	return g.engine().Do(ctx, calls)
}

// Start is like [Group.Do], but does not wait. Calls run in the order in which
// they were issued, on a goroutine of the group's. Their buffers must
// be left alone until the Work is done.
//
// So a Recv that is started holds up a Send that is issued after it. Use [Group.Post] for those.
func (g *Group) Start(ctx context.Context, calls ...Call) Work {
	if g == nil {
		return Work{engine.Refused(engine.ErrNilGroup)}
	}
	return Work{g.engine().Start(ctx, calls)}
}

// Post begins sends and receives, and does not wait. They hold up no other call, none
// holds them up, and they progress whether or not the program waits for them. Their
// buffers must be left alone until the Work is done.
//
// Their timeout begins with the first Wait, Done or Source, or with Close. So a receive
// can be posted long before its message is sent. If ctx ends before they do, the job ends.
//
// Arrays on a GPU can be posted only if the ranks share that GPU. A Send of one first
// waits for this rank's kernels.
func (g *Group) Post(ctx context.Context, calls ...Call) Work {
	if g == nil {
		return Work{engine.Refused(engine.ErrNilGroup)}
	}
	return Work{g.engine().Post(ctx, calls)}
}

// A Work stands for calls that were started or posted. Its methods are safe from any
// goroutine, and can be repeated.
type Work struct{ work engine.Work }

// Wait waits until the calls are done, and returns what Do would have.
func (w Work) Wait() error { return w.work.Wait() }

// Done returns a channel that is closed once Wait would not block. For posted calls it starts
// their timeout, which begins again whenever this rank makes a call. So a loop that
// makes calls can poll the channel for as long as it likes.
func (w Work) Done() <-chan struct{} { return w.work.Done() }

// Source waits as Wait does, and returns the rank whose message the first [Recv] among the
// calls has got. That is news only for [AnyRank]. It is -1 if there is no Recv, or the calls failed.
func (w Work) Source() int { return w.work.Source() }

// Split is a collective that divides the group. The ranks that give the same
// color form a new group, ordered by key and then by their ranks here. A rank
// that gives a negative color gets a nil group.
//
// The new group is part of the same job, so a failure in either ends both.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	if g == nil {
		return nil, engine.ErrNilGroup
	}
	split, err := g.engine().Split(ctx, color, key)
	return (*Group)(split), err
}

// Abort ends the job on every rank, with this one as the culprit, unless it has
// already ended. It returns once the others have been told, so the process may
// then exit. The group must still be closed. A split group that is closed can still abort the job.
func (g *Group) Abort(cause error) {
	if g != nil {
		g.engine().Abort(cause)
	}
}

// Close waits for this rank's calls, posted ones too, and until the ranks that it sent to have
// accepted them; only NCCL may wait for those to close too. After a failure it
// waits for no other rank. It returns the verdict, if there is one, and can be
// repeated.
//
// Closing the joined group closes all groups of the job, and leaves it. A
// process that exits before that is taken for dead.
func (g *Group) Close() error {
	if g == nil {
		return nil
	}
	return g.engine().Close()
}
