package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
)

// rdmaHelper is the child process in which a host's first rank uses libibverbs, since a
// faulty device can make that crash or hang.
var rdmaHelper = &subproc.Helper[rdma.Request, rdma.Response]{Name: "check-rdma"}

type rdmaAgent = subproc.Child[rdma.Request, rdma.Response]

func serveRDMARequests(parent *subproc.Parent[rdma.Request, rdma.Response]) error {
	leaveSignalsToParent()
	var agent rdma.Agent
	for {
		request, _ := parent.Receive() // the process exits if the parent has gone
		if err := parent.Send(agent.Do(request)); err != nil {
			return err
		}
	}
}

const (
	// agentTimeout is how long an agent may take for a step. It gives up on a completion long before.
	agentTimeout     = 30 * time.Second
	maxAgentResponse = 1 << 20
)

// An agentOrder is what rank 0 sends to a rank, for each step.
type agentOrder struct {
	rdma.Request
	Wait time.Duration `json:",omitempty"` // for the agent, at most
	Last bool          `json:",omitempty"` // there are no more steps
}

// An agentReport is what the rank sends back.
type agentReport struct {
	rdma.Response
	Late bool `json:",omitempty"` // the stage's time ran out, so the agent need not have hung
}

// withAgents calls lead on rank 0, with the function that asks the hosts' agents. The other ranks
// serve its requests meanwhile. All ranks call it together.
func (c *checker) withAgents(ctx context.Context, deadline time.Time, lead func(rdma.AskFunc) error) error {
	if c.cfg.Rank != 0 {
		for {
			if _, last, err := c.takeAgentStep(ctx, nil); last || err != nil {
				return err
			}
		}
	}
	timeLeft := countdown(deadline)
	err := lead(func(requests []rdma.Request) ([]rdma.Response, error) {
		return c.askAgents(ctx, requests, min(timeLeft(), agentTimeout))
	})
	if err != nil {
		return err
	}
	orders := make([]agentOrder, c.group.Size())
	for rank := range orders {
		orders[rank].Last = true
	}
	_, _, err = c.takeAgentStep(ctx, orders)
	return err
}

// askAgents is rank 0's side of a step.
func (c *checker) askAgents(ctx context.Context, requests []rdma.Request, wait time.Duration) (responses []rdma.Response, err error) {
	if wait <= 0 {
		return nil, rdma.ErrOutOfTime
	}
	orders := make([]agentOrder, c.group.Size())
	for i, host := range c.report.Hosts {
		orders[host.Ranks[0]] = agentOrder{Request: requests[i], Wait: wait}
	}
	reports, _, err := c.takeAgentStep(ctx, orders)
	if err != nil {
		return nil, err
	}
	for _, host := range c.report.Hosts {
		report := reports[host.Ranks[0]]
		responses = append(responses, report.Response)
		if report.Late {
			err = fmt.Errorf("%w while waiting for %s", rdma.ErrOutOfTime, host.Name)
		}
	}
	return responses, err
}

// takeAgentStep gives each rank its order, and rank 0 their reports.
func (c *checker) takeAgentStep(ctx context.Context, orders []agentOrder) (reports []agentReport, last bool, err error) {
	order, err := scatter(ctx, c.group, orders)
	if err != nil || order.Last {
		return nil, order.Last, err
	}
	var mine agentReport
	if order.Step != "" {
		if mine, err = c.askOwnAgent(ctx, order); err != nil {
			return nil, false, err
		}
	}
	reports, err = gather(ctx, c.group, mine)
	return reports, false, err
}

func (c *checker) askOwnAgent(ctx context.Context, order agentOrder) (report agentReport, err error) {
	if c.rdmaAgent == nil {
		if c.rdmaAgent, err = rdmaHelper.Start(subproc.Options{MaxResponse: maxAgentResponse}); err != nil {
			return report, err
		}
	}
	c.rdmaAgent.Send(order.Request)
	response, missing, err := awaitResponse(ctx, c.group, c.rdmaAgent, time.Now().Add(order.Wait))
	report.Response = response
	if missing == nil {
		return report, err
	}
	c.rdmaAgent.Kill(time.Second)
	report.Late = errors.Is(missing, errHung) && order.Wait < agentTimeout
	if !report.Late {
		report.Lost = describeMissing(missing, fmt.Sprintf("in the step %q", order.Step), maxAgentResponse)
	}
	return report, nil
}

// endRDMAAgent ends this host's agent, if it has one. The next request starts another.
func (c *checker) endRDMAAgent() {
	if c.rdmaAgent != nil {
		c.rdmaAgent.Kill(time.Second)
		c.rdmaAgent = nil
	}
}
