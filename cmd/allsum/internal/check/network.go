package check

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// Once the group has failed, the survey is still awaited, since it may tell why:
// until it has had surveyTime, but at most for overtime past the check's deadline.
const surveyTime, overtime = 15 * time.Second, 2500 * time.Millisecond

// errBlocked ends a check whose survey has all that is to be said.
var errBlocked = errors.New("the hosts cannot reach each other")

// errSurveyLate is one that all ranks learn together, so none need abort.
var errSurveyLate error = &fault.Fault{Reason: fault.Timeout, Text: "the paths between the hosts were still being tried"}

// net awaits the survey. Failed is why the group did not form, if it did not. The
// context has no deadline.
func (c *run) net(ctx context.Context, failed error) (string, error) {
	s, deadline := c.survey, c.began.Add(c.Timeout)
	if failed == nil {
		failed = c.keepCompany(ctx, deadline)
	}
	patience := max(surveyTime-time.Since(s.began), overtime)
	if f, ok := errors.AsType[*fault.Fault](failed); ok && (f.Reason == fault.Canceled || f.Reason == fault.Aborted) {
		patience = overtime // by a signal, or by a rank that has read the conclusion
	}
	if !s.await(ctx, min(patience, time.Until(deadline)+overtime)) {
		return "", failed
	}
	for i, h := range s.seen.Hosts {
		c.report.Hosts[i].Facts = h.Facts
	}
	if c.report.add(s.conclusion.Findings); s.conclusion.Blocked {
		return s.conclusion.Detail, errBlocked
	}
	return s.conclusion.Detail, cmp.Or(failed, s.err)
}

// keepCompany keeps the group in calls until all ranks have the survey's
// conclusion. So if one freezes or dies meanwhile, the group names it.
func (c *run) keepCompany(ctx context.Context, deadline time.Time) error {
	const late, waiting, done = 0, 1, 2
	for {
		state := []uint8{waiting}
		switch ended := c.survey.await(ctx, 50*time.Millisecond); {
		case ended && (c.survey.err != nil || c.survey.conclusion.Blocked):
			return nil
		case ended:
			state[0] = done
		case time.Now().After(deadline):
			state[0] = late
		}
		limited, cancel := context.WithTimeout(ctx, max(time.Until(deadline), time.Second))
		err := c.group.Do(limited, allsum.AllReduce(state, allsum.Min))
		if cancel(); err != nil || state[0] == done {
			return err
		}
		if state[0] == late {
			return errSurveyLate
		}
	}
}
