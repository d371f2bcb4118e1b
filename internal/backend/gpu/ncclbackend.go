package gpu

import (
	"slices"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// maxQueued is how many operations the caller's own thread may queue in
// one Run. NCCL's queue and the driver's hold many more, and block when full.
const maxQueued = 128

// An ncclBackend runs one group's calls. Those on the GPU go through NCCL. The group's
// CPU backend runs the others, and compares the signatures of all calls between ranks.
type ncclBackend struct {
	worker

	sorted    []coll.Call // a Run's sends and receives, and then its collectives
	hostCalls []coll.Call // what the next runHost runs
	fuseCount [1]int      // see proposeFusing
	connected connections
	queued    int // operations since the stream was last done

	mu        sync.Mutex // guards the two fields below, which other goroutines use too
	comm      nccl.Comm
	commTaken bool // comm has been given to Destroy or Abort
}

func onGPU(c coll.Call) bool         { return c.OnGPU }
func isP2P(c *coll.Call) bool        { return c.Kind.PointToPoint() }
func isCollective(c *coll.Call) bool { return !c.Kind.PointToPoint() }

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
	if countLeading(calls, isCollective) == len(calls) {
		return b.issueFused(w, calls)
	}
	if slices.ContainsFunc(calls, func(c coll.Call) bool { return !c.OnGPU }) {
		// A peer's send or receive may depend on any of the calls on host memory. So
		// the CPU backend needs them all at once, with no agreement on fusing first.
		return b.issueUnfused(w, calls)
	}
	b.sorted = appendMatching(b.sorted[:0], calls, isP2P)
	p2p := len(b.sorted)
	b.sorted = appendMatching(b.sorted, calls, isCollective)
	defer clear(b.sorted) // so as not to keep the caller's buffers alive
	if err := b.issueUnfused(w, b.sorted[:p2p]); err != nil {
		return err
	}
	return b.issueFused(w, b.sorted[p2p:])
}

func appendMatching(list, calls []coll.Call, match func(*coll.Call) bool) []coll.Call {
	for i := range calls {
		if match(&calls[i]) {
			list = append(list, calls[i])
		}
	}
	return list
}

// issueFused issues collectives in as few launches as the ranks agree on.
func (b *ncclBackend) issueFused(w coll.Watchdog, calls []coll.Call) error {
	for len(calls) > 0 {
		n := fusable(calls)
		if n <= 1 {
			if err := b.issueUnfused(w, calls[:1]); err != nil {
				return err
			}
			calls = calls[1:]
			continue
		}
		b.proposeFusing(&calls[0], n)
		if err := b.runHost(w); err != nil {
			return err
		}
		n = b.fuseCount[0]
		b.hostCalls = append(b.hostCalls, calls[1:n]...)
		b.plan.reset()
		for i := range n {
			b.plan.addCollective(&calls[i])
		}
		b.plan.endLaunch()
		if err := b.execute(w, false); err != nil {
			return err
		}
		calls = calls[n:]
	}
	return nil
}

// issueUnfused issues one launch for all sends and receives, and then one for
// each collective.
func (b *ncclBackend) issueUnfused(w coll.Watchdog, calls []coll.Call) error {
	b.plan.reset()
	b.plan.addP2P(calls)
	b.plan.endLaunch()
	hasP2P := false
	for i := range calls {
		c := &calls[i]
		hasP2P = hasP2P || isP2P(c)
		if !c.OnGPU || isP2P(c) {
			b.hostCalls = append(b.hostCalls, *c)
			continue
		}
		b.proposeFusing(c, 1)
		b.plan.addCollective(c)
		b.plan.endLaunch()
	}
	return b.execute(w, hasP2P)
}

// execute launches the plan and runs hostCalls.
func (b *ncclBackend) execute(w coll.Watchdog, hasP2P bool) error {
	b.queued += len(b.plan.ops) + len(b.plan.copies)
	if b.queued <= maxQueued && b.connected.hasAll(&b.plan) && !b.driverMayBlock() {
		if err := b.dev.runBound(func() error { return b.launch(b.comm.Launch) }); err != nil {
			return err
		}
		return b.runHost(w)
	}
	// NCCL may block until the peers connect, and is hard to interrupt there. So
	// collectives are launched only once the CPU backend has shown that every rank made
	// the same call. A send cannot wait for that: a peer may need its data to get there.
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

// runHost has the CPU backend run hostCalls, and empties that list.
func (b *ncclBackend) runHost(w coll.Watchdog) error {
	calls := b.hostCalls
	if len(calls) == 0 {
		return nil
	}
	b.hostCalls = calls[:0]
	defer clear(calls) // so as not to keep the caller's buffers alive
	// These may not be the first calls of the Run, so the watchdog must be told.
	if first := countLeading(calls, isP2P); first < len(calls) {
		w.Next(calls[first].Digest)
	}
	return b.host.Run(w, calls)
}

// launch puts the plan on the stream. LaunchGroup is Comm.Launch or Comm.Connect.
func (b *ncclBackend) launch(launchGroup func([]nccl.Op, driver.Stream) error) error {
	var last launch
	for _, l := range b.plan.launches {
		if l.copiesEnd > last.copiesEnd {
			if err := b.launchCopies(b.plan.copies[last.copiesEnd:l.copiesEnd]); err != nil {
				return err
			}
		}
		if b.aborted.Load() {
			return coll.ErrAborted
		}
		if ops := b.plan.ops[last.opsEnd:l.opsEnd]; len(ops) > 0 {
			if err := launchGroup(ops, b.stream); err != nil {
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

// Collectives that are fused into one NCCL group cost only one launch. But nothing in
// a group is ordered, and NCCL hangs or mixes up data unless all ranks make the same
// groups. Only a rank itself knows which of its buffers overlap, and which calls it
// was given together. So the ranks agree on every launch: each proposes how many calls
// it could fuse, and all take the minimum.
//
// The agreement is an all-reduce in the CPU backend with the first call's digest, so
// it also compares that call. A rank that proposes 1 knows the result, and launches
// without waiting for it.

// maxFusedInRun bounds the calls in a launch, and so the search for overlaps.
const maxFusedInRun = 256

// fusable returns how many of the first calls could share a launch:
// collectives on the GPU, of which none writes what another uses.
// Calls holds no sends or receives.
func fusable(calls []coll.Call) int {
	calls = calls[:min(len(calls), maxFusedInRun)]
	for n := range calls {
		c := &calls[n]
		if !c.OnGPU {
			return n
		}
		for i := range n {
			if conflict(c, &calls[i]) {
				return n
			}
		}
	}
	return len(calls)
}

// conflict reports whether one call writes what the other uses.
func conflict(a, b *coll.Call) bool {
	return a.Dst.Overlaps(&b.Dst) || a.Dst.Overlaps(&b.Src) || a.Src.Overlaps(&b.Dst)
}

// proposeFusing adds to hostCalls the agreement on a launch that begins with c, in
// which this rank could fuse n calls. After runHost, fuseCount holds the result.
func (b *ncclBackend) proposeFusing(c *coll.Call, n int) {
	b.fuseCount[0] = n
	b.hostCalls = append(b.hostCalls, hostAllReduce(b.fuseCount[:], elem.Min, c.Digest))
	if c.Kind == coll.AllToAllV { // the digest cannot cover counts that differ from rank to rank
		b.hostCalls = append(b.hostCalls, *c)
	}
}
