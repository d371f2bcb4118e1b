package launch

import (
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// A RunningJob is what a job's coordinator says of it.
type RunningJob struct {
	ID    string
	Store string // as host:port
	Token string // its ALLSUM_TOKEN
	Error string // why the coordinator did not answer

	Ranks     []RankProcess // none while the nodes meet, or the ranks are being stopped
	Python    bool          // some rank has imported torch
	Diagnosis judge.Diagnosis
	NotSeen   []string
}

// A RankProcess is one rank of a RunningJob.
type RankProcess struct {
	Rank  int
	Host  string
	PID   int
	State blame.State
}

// answerObservers tells all who wait how the job is doing. Without a diagnosis, it has no ranks.
func (c *coordinator) answerObservers(d *judge.Diagnosis) {
	if len(c.observers) == 0 {
		return
	}
	job := &RunningJob{ID: c.job.ID}
	if d != nil {
		var ranks []judge.Rank
		ranks, job.Python = c.watcher.Ranks()
		for i, r := range ranks {
			job.Ranks = append(job.Ranks, RankProcess{i, r.Host, r.PID, stateOf(r, d.Graph.Ranks[i].State)})
		}
		job.Diagnosis = *d
		job.NotSeen = c.watcher.NotSeen()
	}
	for _, answer := range c.observers {
		answer <- job
	}
	c.observers = nil
}

// stateOf returns a rank's state by its calls, or if those are not seen, by its process.
func stateOf(r judge.Rank, byCalls blame.State) blame.State {
	switch {
	case r.Exit != nil:
		return blame.Gone
	case r.Recorded:
		return byCalls
	case r.Condition == judge.Suspended || r.Condition == judge.Unreachable:
		return blame.Silent
	}
	return blame.Running
}

// serveObserver answers a connection that has asked how the job is doing.
func (c *coordinator) serveObserver(conn *connection) {
	answer := make(chan *RunningJob, 1)
	select {
	case c.observe <- answer:
	case <-c.stopped:
		return
	}
	select {
	case job := <-answer:
		conn.send(message{Job: job})
	case <-c.stopped:
	}
}
