package faulttest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func scenarioJob(name string, size int, env ...string) *jobtest.Job {
	job := newJob("scenario", size, env...)
	job.Args = []string{name}
	return job
}

func runScenarios(t *testing.T, scenarios []scenario, env ...string) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, s := range scenarios {
			parallel(t, s.name, func(t *testing.T) {
				outcomes := ends(t, scenarioJob(s.name, s.size, append(slices.Clone(env), transport)...).StartAll(t)...)
				s.want.shared(t, except(outcomes, s.mayLeave...)...)
			})
		}
	})
}

func TestMismatch(t *testing.T)     { runScenarios(t, mismatches) }
func TestEarlyClose(t *testing.T)   { runScenarios(t, earlyCloses) }
func TestSelfReported(t *testing.T) { runScenarios(t, selfReported) }
func TestTimeout(t *testing.T)      { runScenarios(t, timeouts, shortTimeout) }

func TestLateRankIsLoggedAndIsNoFault(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		all := newJob("pause", 4, transport).StartAll(t)
		for _, r := range except(all, 2) {
			r.Resume()
		}
		for _, r := range except(all, 2) {
			logs(t, r, "waiting for rank 2")
		}
		all[2].Resume()
		succeed(t, all...)
	})
}

func TestRankZeroFinishesEarly(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		all := newJob("continueWithoutRankZero", 5, transport).StartAll(t)
		succeed(t, all[0])
		for _, r := range all[1:] {
			r.Resume()
		}
		succeed(t, all[1:]...)
		for _, r := range all {
			if log := r.Stderr(); strings.Contains(strings.ToLower(log), "rank 0") {
				t.Errorf("logged: %s", log)
			}
		}
	})
}

// continueWithoutRankZero has all ranks but 0 go on among themselves, once the test says so.
func continueWithoutRankZero(ctx context.Context, g *allsum.Group, _ []string) error {
	rest, err := g.Split(ctx, min(g.Rank(), 1)-1, 0)
	if rest == nil {
		return err
	}
	jobtest.Pause()
	return sequence(sumLong, ring, broadcastFrom(1))(ctx, rest)
}

// A rank may be closing while its last message is still on the wire.
func TestSlowLinkIsNotAnEarlyClose(t *testing.T) {
	t.Parallel()
	job := newJob("sendThenBroadcast", 2)
	job.Hosts = jobtest.PlaceRanks(t, 0, 1)
	job.Hosts[0].Run("sh", "-c", "echo 4096 4194304 4194304 >/proc/sys/net/ipv4/tcp_wmem")
	job.Hosts[0].Shape(4)
	succeed(t, job.StartAll(t)...)
}

func sendThenBroadcast(ctx context.Context, g *allsum.Group, _ []string) error {
	return sequence(send(300_000, 1).but(recv(300_000, 0), 1), broadcastFrom(0))(ctx, g)
}
