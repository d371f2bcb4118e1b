package gpu

import (
	"slices"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

// maxQueued is how many operations the caller's own thread may queue in
// one Run. NCCL's queue and the driver's hold many more, and block when full.
const maxQueued = 128

// A ncclBackend runs one group's calls: on the GPU through NCCL, and the rest,
// with the comparison of all signatures, through the host's backend.
type ncclBackend struct {
	worker
	host coll.Backend

	plan      plan
	sorted    []coll.Call // a Run's sends and receives, and then its collectives
	hostCalls []coll.Call
	fuseCount int32
	connected shapeSet
	queued    int // operations since the stream was last done
	ended     bool

	mu        sync.Mutex // for commErr, and for a job that outlives Connect
	comm      nccl.Comm
	commTaken bool // comm has been given to Destroy or Abort
}

func onGPU(c coll.Call) bool  { return c.OnGPU }
func onHost(c coll.Call) bool { return !c.OnGPU }
func isP2P(c coll.Call) bool  { return c.Kind.PointToPoint() }

func (b *ncclBackend) Run(w coll.Watchdog, calls []coll.Call) error {
	if !slices.ContainsFunc(calls, onGPU) {
		return b.host.Run(w, calls)
	}
	b.blockFrees()
	if err := b.dev.runBound(b.orderAfterKernels); err != nil {
		return err
	}
	if err := b.issue(w, calls); err != nil {
		return err
	}
	if err := b.awaitStream(w, b.commErr); err != nil {
		return err
	}
	b.queued = 0
	b.allowFrees()
	return nil
}

// issue launches calls, and compares them with the peers'.
func (b *ncclBackend) issue(w coll.Watchdog, calls []coll.Call) error {
	switch {
	case !slices.ContainsFunc(calls, isP2P):
		return b.issueFused(w, calls)
	case slices.ContainsFunc(calls, onHost):
		// A peer may finish a send or a receive only after any of the host's
		// calls, so the host needs them all at once, and no vote can come first.
		return b.issueUnfused(w, calls)
	}
	b.sorted = b.sorted[:0]
	defer func() { clear(b.sorted) }()
	for i := range calls {
		if isP2P(calls[i]) {
			b.sorted = append(b.sorted, calls[i])
		}
	}
	pairs := len(b.sorted)
	for i := range calls {
		if !isP2P(calls[i]) {
			b.sorted = append(b.sorted, calls[i])
		}
	}
	if err := b.issueUnfused(w, b.sorted[:pairs]); err != nil {
		return err
	}
	return b.issueFused(w, b.sorted[pairs:])
}

// issueFused issues collectives in as few launches as the ranks agree on.
func (b *ncclBackend) issueFused(w coll.Watchdog, calls []coll.Call) error {
	for n := 0; len(calls) > 0; calls = calls[n:] {
		if n = max(fusable(calls), 1); n == 1 {
			if err := b.issueUnfused(w, calls[:1]); err != nil {
				return err
			}
			continue
		}
		b.fuseCount = int32(n)
		b.hostCalls = appendFuseAgreement(b.hostCalls, &calls[0], &b.fuseCount)
		if err := b.runHost(w); err != nil {
			return err
		}
		n = int(b.fuseCount)
		b.hostCalls = append(b.hostCalls, calls[1:n]...)
		b.plan.reset()
		for i := range n {
			b.plan.addCollective(&calls[i])
		}
		b.plan.endLaunch()
		if err := b.execute(w, false); err != nil {
			return err
		}
	}
	return nil
}

// issueUnfused issues one launch for all sends and receives, and then one for
// each collective.
func (b *ncclBackend) issueUnfused(w coll.Watchdog, calls []coll.Call) error {
	b.plan.reset()
	b.plan.addP2P(calls)
	b.plan.endLaunch()
	b.fuseCount = 1
	hasP2P := false
	for i := range calls {
		c := &calls[i]
		hasP2P = hasP2P || c.Kind.PointToPoint()
		if !c.OnGPU || c.Kind.PointToPoint() {
			b.hostCalls = append(b.hostCalls, *c)
			continue
		}
		b.hostCalls = appendFuseAgreement(b.hostCalls, c, &b.fuseCount)
		b.plan.addCollective(c)
		b.plan.endLaunch()
	}
	return b.execute(w, hasP2P)
}

// execute launches the plan and runs the host's calls.
func (b *ncclBackend) execute(w coll.Watchdog, hasP2P bool) error {
	b.queued += len(b.plan.ops) + len(b.plan.copies)
	if b.queued <= maxQueued && b.connected.hasAll(&b.plan) {
		if err := b.dev.runBound(func() error { return b.launch(b.comm.Launch) }); err != nil {
			return err
		}
		return b.runHost(w)
	}
	// NCCL may now block until peers connect, and is hard to get out of there.
	// So collectives wait for the host to show that every rank has come, with
	// the same call. A send cannot: a peer may need its data before it answers.
	connect := func() error { return b.launch(b.comm.Connect) }
	if hasP2P {
		b.startTask(connect)
	}
	if err := b.runHost(w); err != nil {
		return err
	}
	if !hasP2P {
		b.startTask(connect)
	}
	if err := b.awaitTask(w); err != nil {
		return err
	}
	b.connected.add(&b.plan)
	return nil
}

// runHost runs the calls collected for the host, and forgets them.
func (b *ncclBackend) runHost(w coll.Watchdog) error {
	calls := b.hostCalls
	if len(calls) == 0 {
		return nil
	}
	b.hostCalls = calls[:0]
	defer clear(calls) // so as not to keep the caller's slices alive
	// This may be only a part of the Run.
	if i := slices.IndexFunc(calls, func(c coll.Call) bool { return !isP2P(c) }); i >= 0 {
		w.Next(calls[i].Digest)
	}
	return b.host.Run(w, calls)
}

// launch puts the plan on the stream, each NCCL group through the given method.
func (b *ncclBackend) launch(group func([]nccl.Op, driver.Stream) error) error {
	var last launch
	for _, l := range b.plan.launches {
		for _, c := range b.plan.copies[last.copiesEnd:l.copiesEnd] {
			if err := b.dev.GPU.Copy(c.dst, c.src, c.size, b.stream); err != nil {
				return err
			}
		}
		if b.aborted.Load() {
			return coll.ErrAborted
		}
		if ops := b.plan.ops[last.opsEnd:l.opsEnd]; len(ops) > 0 {
			if err := group(ops, b.stream); err != nil {
				return err
			}
		}
		last = l
	}
	return nil
}

func (b *ncclBackend) Transports() []string {
	return slices.Concat(b.host.Transports(), b.comm.Transports())
}
