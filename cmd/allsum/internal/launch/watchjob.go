package launch

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// This file has the coordinator's part in watching a job.

func (c *coordinator) startWatching() {
	var nodes []watch.Node
	firstRank := 0
	for _, p := range c.members {
		nodes = append(nodes, watch.Node{Host: p.Host, FirstRank: firstRank, Ranks: p.Procs})
		firstRank += p.Procs
	}
	c.watcher.StartAttempt(nodes, time.Now())
}

// watchDue returns a channel that receives when stepWatcher must be called, or nil.
func (c *coordinator) watchDue() <-chan time.Time {
	if !c.programRuns() || c.watcher.Due().IsZero() {
		return nil
	}
	return time.After(time.Until(c.watcher.Due()))
}

// stepWatcher does what the watcher asks for.
func (c *coordinator) stepWatcher() {
	if !c.programRuns() {
		c.answerObservers(nil)
		return
	}
	step := c.watcher.Step(time.Now())
	for _, text := range step.Notices {
		c.announce(text)
	}
	if step.Observed != nil {
		c.answerObservers(step.Observed)
	}
	if step.Hung != nil {
		c.fail(hung(step.Hung))
	}
	if step.Request != nil {
		for _, p := range c.members {
			if p.busy {
				p.send(message{Look: step.Request})
			}
		}
	}
}

func hung(cause *report.Finding) *Failure {
	f := newFailure(fault.Reason(cause.ID), "", cause.Summary)
	f.Code = Hung
	f.Culprits = slices.Clip(cause.Ranks)
	f.Hosts = cause.Hosts
	return f
}

// endWatching has the watcher judge the attempt. It returns the words for its failure, if it has one.
func (c *coordinator) endWatching() string {
	how := watch.Broken
	switch f := c.failure; {
	case f == nil:
		how = watch.Succeeded
	case f.Code == Hung:
		how = watch.Hung
	case f.Reason == fault.Died:
		how = watch.RankFailed
	case f.Reason == fault.Canceled:
		how = watch.Interrupted
	}
	cause, notices := c.watcher.EndAttempt(how, time.Now())
	for _, text := range notices {
		c.announce(text)
	}
	c.watched = c.watcher.Result()
	switch {
	case cause != nil && c.watched.Python:
		return report.Plain(cause.Summary)
	case c.failure != nil:
		return c.failure.Text
	}
	return ""
}
