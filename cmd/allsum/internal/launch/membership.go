package launch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// This file has the coordinator's rules on which nodes make up a job.

// refusal says why a node may not join, or returns nil. The job goes on without it.
func (c *coordinator) refusal(p *participant) *Failure {
	switch {
	case c.attempts > 0:
		return refused(p.Host, fmt.Sprintf("job %q is already running on its %d nodes", c.job.ID, c.job.Nodes))
	case p.Problem == nil && (p.Procs < 1 || p.Procs > MaxRanksPerNode):
		return refused(p.Host, fmt.Sprintf("a node has 1 to %d ranks, not %d", MaxRanksPerNode, p.Procs))
	}
	return nil
}

func refused(host, why string) *Failure {
	return failf(NoJoin, host, "the master turned %s away: %s", host, why)
}

// conflict compares a new node with the master, and with those that came before.
// A conflict ends the job.
func (c *coordinator) conflict(p *participant) *Failure {
	differs := func(flag string, theirs, ours int) *Failure {
		return failf(NoJoin, p.Host, "%s has %s %d, but the master %s has %d", p, flag, theirs, c.host, ours)
	}
	switch {
	case p.Nodes != c.job.Nodes:
		return differs("--nnodes", p.Nodes, c.job.Nodes)
	case p.MaxRestarts != c.job.MaxRestarts:
		return differs("--max-restarts", p.MaxRestarts, c.job.MaxRestarts)
	case (p.Node == OnArrival) != (c.job.NodeRank == OnArrival):
		return failf(NoJoin, p.Host, "%s and the master %s differ in --rdzv-backend", p, c.host)
	case p.Node == OnArrival:
		return nil
	case p.Node < 0 || p.Node >= c.job.Nodes:
		return failf(NoJoin, p.Host, "%s has --node-rank %d, of %d nodes", p, p.Node, c.job.Nodes)
	}
	for _, other := range c.participants {
		if other.Node == p.Node {
			f := failf(NoJoin, p.Host, "%s and %s both have --node-rank %d", other, p, p.Node)
			f.Hosts = append(f.Hosts, other.Host)
			return f
		}
	}
	return nil
}

// missing describes the nodes that have not arrived. It also returns their numbers,
// if they have any.
func (c *coordinator) missing() (who string, nodes []int) {
	const maxNamed = 8
	const maxListed = 1000 // keeps the message within its limit
	present := map[int]bool{}
	var hosts []string
	for _, p := range c.participants {
		present[p.Node] = true
		hosts = append(hosts, p.Host)
	}
	if len(hosts) > maxNamed {
		hosts = append(hosts[:maxNamed], "...")
	}
	arrived := fmt.Sprintf("%d of %d have reached port %d on %s (%s)",
		len(c.participants), c.job.Nodes, c.port.number(), c.host, strings.Join(hosts, ", "))
	if c.job.NodeRank == OnArrival {
		return "more nodes: " + arrived, nil
	}
	for node := range c.job.Nodes {
		if !present[node] && len(nodes) < maxListed {
			nodes = append(nodes, node)
		}
	}
	return "node " + lists.Ranks(nodes) + ": " + arrived, nodes
}

// numberNodes puts the participants in node order. The master is node 0, so that
// MASTER_ADDR is rank 0's host.
func (c *coordinator) numberNodes() {
	key := func(p *participant) int {
		if p.Master {
			return OnArrival - 1 // before all others
		}
		return p.Node
	}
	slices.SortStableFunc(c.participants, func(a, b *participant) int { return key(a) - key(b) })
	for i, p := range c.participants {
		p.Node = i
	}
}
