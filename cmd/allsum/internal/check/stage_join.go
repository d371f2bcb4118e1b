package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
)

// stageJoin is the name of the stage that forms the group. A launcher reports its
// own failures under this stage too.
const stageJoin = "join"

// runJoin forms the group. As soon as the rendezvous has told where the ranks are,
// it starts the work that needs no group: probing the network, and collecting facts.
func runJoin(ctx context.Context, c *checker) (string, error) {
	joinCtx, cancelJoin := context.WithCancel(ctx)
	defer cancelJoin()
	onRendezvous := func(job *rendezvous.Job) {
		c.cfg.Addr = cmp.Or(job.StoreAddr, c.cfg.Addr) // under srun and mpirun it was a guess, and the GPU children cannot ask
		c.report.setHosts(job.Ranks)
		if len(c.report.Hosts) > 1 {
			c.probe = startNetworkProbe(c, job, cancelJoin)
		}
		if c.report.host(c.cfg.Rank).Ranks[0] == c.cfg.Rank { // the first rank of a host acts for the host
			c.startCollectingFacts(ctx, c.probe)
		}
	}
	g, err := engine.Join(joinCtx, engine.Config(c.cfg), engine.Options{OnRendezvous: onRendezvous})
	c.group = (*allsum.Group)(g)
	return fmt.Sprintf("%s in %.2f s", report.Count(c.cfg.Size, "rank"), time.Since(c.began).Seconds()), err
}

// setHosts lists the hosts in the report, in the order in which a group numbers them.
func (b *reportBuilder) setHosts(ranks []rendezvous.RankInfo) {
	b.hostOf = make([]int, len(ranks))
	taken := map[string]bool{}
	_, groups := lists.GroupIndexes(ranks, func(info rendezvous.RankInfo) uint64 { return info.Host })
	for host, members := range groups {
		name := cmp.Or(ranks[members[0]].Name, "host")
		if taken[name] {
			name = fmt.Sprintf("%s#%d", name, host) // containers can share a name
		}
		taken[name] = true
		b.Hosts = append(b.Hosts, report.Host{Name: name, Ranks: members})
		for _, rank := range members {
			b.hostOf[rank] = host
		}
	}
}
