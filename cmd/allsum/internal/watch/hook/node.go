// Package hook sees into the Python ranks of one node. It puts a sitecustomize module on
// their PYTHONPATH, which connects back once a rank imports torch. The Python code is in
// the directory python; connection.py says what it writes.
package hook

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/wire"
)

// A Node watches the ranks of one node, in one attempt. Only Used may be called during Look.
type Node struct {
	dir             string
	dirFile         *os.File
	server          *wire.Server
	firstRank, size int
	whyUnhooked     string // for a rank without the hook; empty before Install

	mu        sync.Mutex
	connected []*process // since the last Look
	used      bool

	ranks               []watched // by local rank
	startedAt, lookedAt time.Time
	searchAt            time.Time // for ranks that use PyTorch without the hook
	sentGroups          map[string]bool
}

// NewNode prepares for the local ranks of a job of that size, which start at firstRank.
// Without Install, it sees only the state of their processes.
func NewNode(firstRank, ranks, size int) *Node {
	now := time.Now()
	return &Node{
		firstRank: firstRank, size: size, ranks: make([]watched, ranks),
		startedAt: now, lookedAt: now, sentGroups: map[string]bool{},
	}
}

// Used reports whether any rank has imported torch.
func (n *Node) Used() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.used
}

// Close frees all. Ranks that still run go on without the hook.
func (n *Node) Close() {
	if n.server != nil {
		n.server.Close()
	}
	n.adopt()
	for _, r := range n.ranks {
		for _, p := range r.processes {
			p.close()
		}
	}
	n.dirFile.Close()
	_ = os.RemoveAll(n.dir) // harmless without a name
}

// adopt gives the processes that have connected to their ranks.
func (n *Node) adopt() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.connected {
		if local := p.rank - n.firstRank; local >= 0 && local < len(n.ranks) {
			n.ranks[local].processes = append(n.ranks[local].processes, p)
		} else {
			p.close()
		}
	}
	n.connected = nil
}

// Look answers a request. It takes what the launcher knows of each local rank.
func (n *Node) Look(request Request, started []Started) *Reply {
	reply := &Reply{Request: request, Received: time.Now(), Idle: make([]time.Duration, len(n.ranks))}
	elapsed := awake.Since(n.lookedAt) // no rank is idle while the whole job is suspended
	n.lookedAt = time.Now()
	n.adopt()
	if request.Depth >= Calls {
		reply.Ranks = make([]Snapshot, len(started))
	}
	var looking sync.WaitGroup
	for local := range started {
		looking.Go(func() {
			r := &n.ranks[local]
			reply.Idle[local] = r.poll(elapsed, request.Depth)
			if request.Depth >= Calls {
				reply.Ranks[local] = n.snapshot(local, started[local], request.Depth)
			}
		})
	}
	looking.Wait()

	if n.whyUnhooked != "" && reply.Received.After(n.searchAt) {
		n.searchAt = reply.Received.Add(reply.Received.Sub(n.startedAt) / 10) // ever less often
		n.searchForUnhooked(started)
	}
	if request.Depth >= Calls {
		n.addNewGroups(reply)
	}
	for local := range n.ranks {
		r := &n.ranks[local]
		reply.Python = reply.Python || r.main() != nil
		if why := n.whyNotSeen(local); why != "" && !r.reported {
			r.reported = true
			reply.NotSeen = append(reply.NotSeen, NotSeen{n.firstRank + local, why})
		}
	}
	reply.Sent = time.Now()
	return reply
}

func (n *Node) addNewGroups(reply *Reply) {
	reply.Groups = map[string]judge.Group{}
	for local := range n.ranks {
		if p := n.ranks[local].main(); p != nil && n.numbersAgree(p) {
			for key, g := range p.calls.groups {
				if g.Title != "" && !n.sentGroups[key] {
					n.sentGroups[key] = true
					reply.Groups[key] = g.Group
				}
			}
		}
	}
}

// searchForUnhooked finds the ranks that have a process group of PyTorch's, but no hook.
func (n *Node) searchForUnhooked(started []Started) {
	unhooked := map[int]*watched{} // by process group
	for local, s := range started {
		if r := &n.ranks[local]; !r.reported && s.Exit == nil && (r.main() == nil || r.main().world == nil) {
			unhooked[s.PID] = r
		}
	}
	if len(unhooked) == 0 {
		return
	}
	for _, found := range procinfo.All() {
		r := unhooked[found.Group]
		if r == nil || slices.ContainsFunc(r.processes, func(p *process) bool { return p.pid == found.PID }) {
			continue
		}
		isTorchs := func(name string) bool {
			return strings.HasPrefix(name, "pt_nccl") || strings.HasPrefix(name, "pt_gloo")
		}
		r.unhooked = r.unhooked || slices.ContainsFunc(procinfo.ThreadNames(found.PID), isTorchs)
	}
}

// numbersAgree reports whether PyTorch numbers the ranks as the launcher does.
func (n *Node) numbersAgree(p *process) bool {
	return p.world == nil || *p.world.Rank == p.rank && p.world.Size == n.size
}

func (n *Node) whyNotSeen(local int) string {
	r := &n.ranks[local]
	switch p := r.main(); {
	case r.unhooked:
		return n.whyUnhooked
	case p == nil:
		return ""
	case !n.numbersAgree(p):
		return "init_process_group got a rank or a world size other than RANK and WORLD_SIZE"
	default:
		return p.problem
	}
}
